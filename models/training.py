"""Train a head on cached features, or a head and its backbone on views, and calibrate it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data.errors import MvpipeError
from ..data.files import hash_bytes, hash_json
from .batches import BatchReader
from .calibration import fit_temperature
from .classifier import Classifier
from .determinism import seed_torch
from .encoding import EncodedArray
from .loop import ProgressCallback, Trainer, require_finite
from .network import HeadNetwork, build_head
from .novelty import NoveltyDetector, pool_views
from .objective import Objective
from .registry import HEADS, get_head_source, hash_head_code, load_head
from .sampling import sample_balanced
from .settings import TrainingSettings

STATISTICS_SHAPE_COUNT = 512
REFERENCE_SHAPE_COUNT = 2048
UNLABELLED_SHAPE_COUNT = 1024
MAX_ACTIVATION_BYTES = 16 << 30


def fit(
    inputs: Any,
    labels: np.ndarray,
    train_rows: np.ndarray,
    validation_rows: np.ndarray,
    *,
    head: str,
    settings: Mapping[str, Any],
    classes: list[str],
    cameras: np.ndarray,
    seed: int = 0,
    device: str = "cpu",
    encoder: nn.Module | None = None,
    checkpoint: Path | None = None,
    progress: ProgressCallback | None = None,
) -> Classifier:
    """Train on `train_rows`. `validation_rows` are scored, and determine only the temperature.

    `inputs` holds (shapes, V, D) features, or uint8 views for an `encoder` (see `encoding`), which
    is trained in place. `settings` is from `resolve_settings`. A run with a `checkpoint` directory
    resumes from it, and keeps its temporary files there. Rows whose label is -1 are unlabelled, and
    affect only the threshold of `unsure`.
    """
    arrays = [np.asarray(array, np.int64) for array in (labels, train_rows, validation_rows)]
    labels, train_rows, validation_rows = arrays
    if len(train_rows) == 0:
        raise MvpipeError("There are no training shapes. Use a dataset with labels.")
    if tuple(inputs.shape[:2]) != (len(labels), len(cameras)):
        raise MvpipeError(
            f"The inputs hold {inputs.shape[0]} shapes of {inputs.shape[1]} views, but there are "
            f"{len(labels)} labels and {len(cameras)} cameras. The counts must match."
        )
    if not np.isin(labels[np.r_[train_rows, validation_rows]], range(len(classes))).all():
        raise MvpipeError("A training or validation shape has no class. Label it, or exclude it.")
    config = TrainingSettings.from_mapping(settings)
    target, seed = torch.device(device), seed % 2**63
    head_class = load_head(head)
    source = None if head in HEADS else get_head_source(head_class)
    width: Any = inputs.shape[2] if encoder is None else encoder.width
    module = build_head(head_class, width, len(classes), cameras, settings, seed)
    network = HeadNetwork(module, width, cameras, settings).to(target)

    def create_trainer(reader: BatchReader, encoder: Any, config: TrainingSettings) -> Trainer:
        reader.preload_to_device()
        if encoder is None and config.standardise:
            sample = sample_balanced(train_rows, labels, STATISTICS_SHAPE_COUNT)
            network.fix_statistics(torch.cat(list(reader.iter_blocks(sample))))
        with seed_torch(seed):
            objective = Objective(network, encoder, len(classes), config, target)
        is_capturable = encoder is None or getattr(encoder, "is_capturable", False)
        use_cuda_graph = target.type == "cuda" and head in HEADS and is_capturable
        return Trainer(objective, reader, labels, train_rows, validation_rows, seed, use_cuda_graph)

    run_hash = ""
    if checkpoint is not None:
        checkpoint = Path(checkpoint)
        checkpoint.mkdir(parents=True, exist_ok=True)
        digests = [hash_bytes(array.tobytes()) for array in (*arrays, network.cameras)]
        sizes = [int(size) for size in (*inputs.shape, width, len(classes), seed)]
        run_hash = hash_json([hash_head_code(head), dict(settings), target.type, sizes, digests])

    reader, features = BatchReader(inputs, target), None
    if encoder is not None:
        _move_encoder(encoder, target)
        if target.type == "cpu" and not config.augment:
            rows = np.r_[train_rows, validation_rows]
            reader, encoder = _cache_frozen_prefix(reader, encoder, rows, checkpoint)
    history = create_trainer(reader, encoder, config).run_epochs(checkpoint, run_hash, progress)
    if encoder is not None:
        features = EncodedArray(reader, encoder, checkpoint)
        reader = BatchReader(features, target)
        if config.head_epochs and 0 < config.views_per_step < len(cameras):
            features.compute_rows(np.arange(len(labels)))
            # Adapt the head from subsets of views to the whole rig.
            batch_size = TrainingSettings.batch_size
            head_config = replace(config, epochs=config.head_epochs, batch_size=batch_size)
            for entry in create_trainer(reader, None, head_config).run_epochs():
                history.append(entry | {"epoch": len(history) + 1})

    sample = sample_balanced(train_rows, labels, max(REFERENCE_SHAPE_COUNT, len(classes)))
    logits, descriptors, pooled = _run_inference(network, reader, sample)
    require_finite(config.epochs - 1, logits, descriptors)
    novelty = NoveltyDetector(*pooled.shape, len(classes))
    novelty.fit_reference(pooled, torch.from_numpy(labels[sample]))
    if len(
        unlabelled := sample_balanced(np.flatnonzero(labels < 0), labels, UNLABELLED_SHAPE_COUNT)
    ):
        logits, _, pooled = _run_inference(network, reader, unlabelled)
        novelty.refine_threshold(pooled, logits)
    temperature = 1.0
    if len(validation_rows):
        logits = _run_inference(network, reader, validation_rows)[0]
        temperature = fit_temperature(logits, torch.from_numpy(labels[validation_rows]))
    return Classifier(
        head=head if source is None else head_class.__name__,
        classes=[str(name) for name in classes],
        settings=dict(settings),
        history=history,
        temperature=temperature,
        network=network,
        novelty=novelty.to(target),
        centre=descriptors.mean(0).to(target) * (config.centre and len(train_rows) > 1),
        source=source,
        features=features,
    )


def _move_encoder(encoder: nn.Module, device: torch.device) -> None:
    for module in encoder.to(device).modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)


def _cache_frozen_prefix(
    reader: BatchReader, encoder: Any, rows: np.ndarray, directory: Path | None
) -> tuple[BatchReader, nn.Module]:
    """Return a reader of the frozen layers' activations and the other layers, or the arguments."""
    if not (modules := hasattr(encoder, "split_frozen_prefix") and encoder.split_frozen_prefix()):
        return reader, encoder
    prefix, suffix = modules
    activations = EncodedArray(reader, prefix, directory)
    if math.prod(activations.shape) * activations.dtype.itemsize > MAX_ACTIVATION_BYTES:
        return reader, encoder
    activations.compute_rows(rows)  # in advance, since rounding depends on the order of access
    return BatchReader(activations, reader.device), suffix


@torch.no_grad()
def _run_inference(network: HeadNetwork, reader: BatchReader, rows: np.ndarray) -> list[Tensor]:
    """Return logits, descriptors and the features pooled over views, on the CPU."""
    if isinstance(reader.inputs, EncodedArray):
        reader.inputs.compute_rows(rows)
    outputs = [(*network(block)[:2], pool_views(block)) for block in reader.iter_blocks(rows)]
    return [torch.cat(blocks).cpu() for blocks in zip(*outputs, strict=True)]
