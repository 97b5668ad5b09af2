"""Post-training quantisation from fp32 to int8, with NNCF."""

import logging

import numpy as np
import rich

from .devices import has_vnni
from .openvino_engine import CORE, get_cpu_config, ov
from .patching import patch_attribute
from .spec import EngineSpec
from .telemetry import block_openvino_telemetry

with block_openvino_telemetry():
    import nncf
    import openvino.opset13 as op
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet
    from openvino.utils.node_factory import NodeFactory

ATTENTION_OP = "ScaledDotProductAttention"


def _get_single_threaded_core() -> ov.Core:
    """Replace NNCF's multi-threaded Core, so that the core count cannot affect the ranges."""
    CORE.set_property("CPU", get_cpu_config(1))
    return CORE


def quantize_model(model: ov.Model, spec: EngineSpec, views: np.ndarray) -> ov.Model:
    """Quantise `model`, with activation ranges calibrated on `views`."""
    batches = list(views.reshape(-1, spec.batch_size, *spec.view_shape))
    # Without VNNI, pairs of products are summed in 16 bits, which 8-bit weights can overflow.
    parameters = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.DISABLE if has_vnni() else nncf.OverflowFix.ENABLE,
        disable_bias_correction=True,  # slow, and does not improve fidelity
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
    )
    is_transformer = any(node.get_type_name() == ATTENTION_OP for node in model.get_ops())
    if is_transformer:
        # Only linear layers are quantised. Their inputs have outliers that must not be clipped,
        # so SmoothQuant moves part of the activation range into the weights.
        parameters.smooth_quant_alphas = nncf.AdvancedSmoothQuantParameters(matmul=0.7)
        ignored_scope = nncf.Scope(
            names=_find_outlier_layers(model), types=[ATTENTION_OP, "Convolution"], validate=False
        )
    else:
        ignored_scope = nncf.Scope(names=_find_input_convolutions(model))
    with (
        block_openvino_telemetry(),
        patch_attribute(ov, "Core", _get_single_threaded_core),
        patch_attribute(logging.getLogger("nncf"), "disabled", True),
        # NNCF imports this module, which warns if there is no CUDA runtime.
        patch_attribute(logging.getLogger("torch.utils.cpp_extension"), "disabled", True),
        patch_attribute(rich.get_console(), "quiet", True),  # NNCF draws progress bars on stdout
    ):
        model = nncf.quantize(
            model,
            nncf.Dataset(batches),
            subset_size=len(batches),
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
            ignored_scope=ignored_scope,
            advanced_parameters=parameters,
        )
    if is_transformer and not has_vnni():
        _rewrite_as_convolutions(model)
    return model


def _find_input_convolutions(model: ov.Model) -> list[str]:
    """Return the names of the stem and, in a ResNet, of the first convolution of the first block.

    They stay in fp32. In int8, they turn the smooth shading of a large flat face into bands, to
    which later layers respond as if they were edges.
    """
    convolutions = [n for n in model.get_ordered_ops() if n.get_type_name() == "Convolution"]
    after_pooling = [
        node
        for node in convolutions[1:5]
        if node.input_value(0).get_node().get_type_name() == "MaxPool"
    ]
    after_pooling.sort(key=lambda node: node.output(0).shape[1])  # the shortcut is the wider one
    return [node.get_friendly_name() for node in convolutions[:1] + after_pooling[:1]]


def _find_outlier_layers(model: ov.Model) -> list[str]:
    """Return the names of a transformer's first block, and of the last layer of each of its MLPs.

    They stay in fp32: on thin or sparse shapes, no single int8 scale covers their inputs.
    """
    layers = [node for node in model.get_ordered_ops() if _is_linear_layer(node)]
    mlp_outputs = [  # the only linear layers that reduce the width
        index
        for index, node in enumerate(layers)
        if node.output(0).shape[-1] < node.input_value(0).shape[-1]
    ]
    indices = [*range(min(mlp_outputs, default=0)), *mlp_outputs]
    return [layers[index].get_friendly_name() for index in indices]


def _is_linear_layer(node: ov.Node) -> bool:
    if node.get_type_name() != "MatMul" or not node.get_attributes()["transpose_b"]:
        return False
    return [len(source.shape) for source in node.input_values()] == [3, 2]


def _rewrite_as_convolutions(model: ov.Model) -> None:
    """Rewrite linear layers as 1×1 convolutions, the only fast int8 kernel without VNNI.

    Call this after quantisation: NNCF does not smooth a convolution that follows a transpose.
    """
    for node in filter(_is_linear_layer, model.get_ordered_ops()):
        tokens, weights = node.input_values()
        image = op.transpose(op.unsqueeze(tokens, [0]), [0, 3, 1, 2])
        image = op.convolution(image, _reshape_to_kernel(weights), [1, 1], [0, 0], [0, 0], [1, 1])
        node.output(0).replace(op.squeeze(op.transpose(image, [0, 2, 3, 1]), [0]).output(0))


def _reshape_to_kernel(weights: ov.Output) -> ov.Output:
    """Copy the subgraph of `weights`, appending two unit axes to its int8 values and scales."""
    node = weights.get_node()
    if isinstance(node, ov.op.Constant):
        return op.constant(np.array(node.data)[..., None, None]).output(0)
    inputs = [_reshape_to_kernel(source) for source in node.input_values()]
    copy = NodeFactory("opset13").create(node.get_type_name(), inputs, node.get_attributes())
    return copy.output(0)
