"""Running a built-in head on OpenVINO, since importing torch is half of a cold `predict`."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.files import atomic_write, get_cache_directory, hash_file, hash_json, remove_path
from ...data.store.artifact import Artifact
from ...data.store.metadata_cache import load_cache, save_cache
from ...features.openvino_engine import compile_model, ov
from ...features.telemetry import block_openvino_telemetry
from ...models.metadata import read_model_metadata
from ...models.registry import hash_head_code

if TYPE_CHECKING:
    from ...models.classifier import Classifier

type HeadOutputs = tuple[np.ndarray, np.ndarray, np.ndarray]  # descriptors, probabilities, unsure

TOLERANCE = 1e-5  # of a descriptor's elements and of probabilities, against torch
TIE_MARGIN = 1e-3


class CompiledHead:
    """The head is converted once per model, and stored in the cache."""

    def __init__(self, model: Artifact, load_classifier: Callable[[], "Classifier"]) -> None:
        files = [model.get_file(name) for name in ("head.json", "head.safetensors")]
        code_hash = hash_head_code(read_model_metadata(model.path)["head"])
        key = [*map(hash_file, [*files, Path(__file__)]), code_hash, ov.__version__]
        directory = get_cache_directory() / "heads" / hash_json(key)
        if not _is_intact(directory):
            converted = _convert_head(load_classifier())
            with suppress(OSError, RuntimeError):  # with a read-only cache, torch runs the head
                _save_model(converted, directory)
        # Always load the file: the model in memory can round differently.
        is_usable = (directory / "head.xml").is_file() and _is_intact(directory)
        self._request = is_usable and compile_model(directory / "head.xml").create_infer_request()

    def try_apply(self, features: np.ndarray) -> HeadOutputs | None:
        """Apply the head to (n, V, D) `features`. Return None if torch must decide the label."""
        if not self._request:
            return None
        outputs = descriptors, probabilities, _ = _run_model(self._request, features)
        is_tie = (probabilities > probabilities.max(1, keepdims=True) - TIE_MARGIN).sum(1) != 1
        return None if is_tie.any() or not np.isfinite(descriptors).all() else outputs


def _run_model(request: Any, features: np.ndarray) -> Any:
    rows = [request.infer(row[None].astype(np.float32)).to_tuple() for row in features]
    return tuple(map(np.concatenate, zip(*rows, strict=True)))


def _convert_head(classifier: "Classifier") -> Any:
    """Return None if the head cannot be converted, or if its outputs differ from torch's."""
    import torch

    class Head(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network, self.novelty = classifier.network, classifier.novelty

        def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, ...]:
            probabilities, descriptors, unsure, *_ = classifier.compute_outputs(features)
            return descriptors, probabilities, unsure

    centre = classifier.novelty.centre.numpy()
    noise = np.random.default_rng(0).normal(size=(8, len(classifier.network.cameras), len(centre)))
    samples = (centre * (1 + 0.5 * noise)).astype(np.float32)
    example = torch.from_numpy(samples[:1])
    # The exporter and the converter have no common exception type.
    with suppress(Exception), block_openvino_telemetry(), warnings.catch_warnings(action="ignore"):
        program = torch.export.export(Head(), (example,))
        unsupported: Any = {torch.ops.aten.mT.default: lambda tensor: tensor.transpose(-2, -1)}
        model = ov.convert_model(program.run_decompositions(unsupported), input=[example.shape])
        actual = _run_model(compile_model(model).create_infer_request(), samples)
        outputs = classifier.apply(samples)
        expected = outputs.descriptors, outputs.probabilities, outputs.unsure
        if all(np.allclose(a, e, 0, TOLERANCE) for a, e in zip(actual, expected, strict=True)):
            return model
    return None


def _save_model(model: Any, directory: Path) -> None:
    """If `model` is None, write an empty entry, so that the conversion is not tried again."""
    remove_path(directory)
    with atomic_write(directory) as temporary:
        temporary.mkdir()
        if model:
            ov.save_model(model, temporary / "head.xml", compress_to_fp16=False)
        save_cache(temporary / "checksums", _compute_checksums(temporary))


def _is_intact(directory: Path) -> bool:
    return _compute_checksums(directory) == load_cache(directory / "checksums")


def _compute_checksums(directory: Path) -> dict[str, Any]:
    return {"files": {path.name: hash_file(path) for path in directory.glob("head.*")}}
