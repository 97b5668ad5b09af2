"""Apply, save and load a trained head."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..data.errors import MvpipeError
from ..data.files import atomic_write, hash_bytes
from .batches import BatchReader
from .checkpoint import copy_state_to_cpu
from .encoding import EncodedArray, iter_features
from .head import Head
from .metadata import FORMAT_VERSION, read_model_metadata, translate_model_errors
from .network import HeadNetwork, build_head
from .novelty import Format1NoveltyDetector, NoveltyDetector
from .registry import HEADS, HeadSource, get_head_source, load_head, load_head_from_file

TIE_TOLERANCE = 1e-3  # in logits; far above the rounding differences between batch sizes


class Predictions(NamedTuple):
    probabilities: np.ndarray  # (n, classes)
    descriptors: np.ndarray  # (n, d), of unit length
    attention: np.ndarray | None  # (n, V)
    unsure: np.ndarray  # (n,) booleans: the training shapes give the prediction little support


@dataclass
class Classifier:
    head: str  # a key of HEADS, or the name of the class in `source`
    classes: list[str]
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    temperature: float
    network: HeadNetwork = field(repr=False)
    novelty: NoveltyDetector | Format1NoveltyDetector = field(repr=False)
    centre: Tensor = field(repr=False)  # subtracted from the head's descriptors
    source: HeadSource | None = field(repr=False)  # None for a built-in head
    # After `fit` with an encoder: its features of the same inputs, for `apply`. Not saved.
    features: EncodedArray | None = field(default=None, repr=False)

    @torch.no_grad()
    def apply(
        self, inputs: Any, rows: np.ndarray | None = None, encoder: nn.Module | None = None
    ) -> Predictions:
        """Predict `rows` of `inputs`: (shapes, V, D) features, or uint8 views for `encoder`."""
        expected = (len(self.network.cameras), self.network.feature_count)
        actual = tuple(inputs.shape[1:]) if encoder is None else (inputs.shape[1], encoder.width)
        if actual != expected:
            raise MvpipeError(
                f"The model expects {expected[0]} views of {expected[1]} features, but the inputs "
                f"have shape {actual}. Use the rig and the backbone that it was trained with."
            )
        rows = np.arange(inputs.shape[0]) if rows is None else np.asarray(rows, np.int64)
        if isinstance(inputs, EncodedArray):
            inputs.compute_rows(rows)
        parameters = self.network.parameters() if encoder is None else encoder.parameters()
        reader = BatchReader(inputs, next(parameters, self.centre).device)
        # Preallocated: many small outputs between the large blocks would fragment the heap.
        templates = self._predict_batch(self.centre.new_zeros(1, *expected))
        outputs = [np.empty((len(rows), *array.shape[1:]), array.dtype) for array in templates]
        for index, features in enumerate(iter_features(reader, rows, encoder)):
            for output, array in zip(outputs, self._predict_batch(features), strict=True):
                output[index * reader.block_size :][: len(array)] = array
        probabilities, descriptors, unsure, *attention = outputs

        # Rounding depends on the batch size, so near ties are recomputed in batches of one.
        maxima = probabilities.max(1, keepdims=True)
        for index in np.flatnonzero((probabilities > maxima * (1 - TIE_TOLERANCE)).sum(1) > 1):
            (features,) = iter_features(reader, rows[[index]], encoder)
            (probabilities[index],), _, (unsure[index],), *_ = self._predict_batch(features)
        return Predictions(probabilities, descriptors, attention[0] if attention else None, unsure)

    def compute_outputs(self, features: Tensor) -> list[Tensor]:
        """Return probabilities, descriptors, `unsure` and any attention. It can be exported."""
        output = self.network(features)
        descriptors = normalize(output.descriptor - self.centre)
        if share := self.settings["class_share"]:
            roots = output.logits.softmax(1).sqrt()  # also of unit length
            descriptors = torch.cat([(1 - share) ** 0.5 * descriptors, share**0.5 * roots], 1)
        tensors = [
            (output.logits / self.temperature).softmax(1),
            normalize(descriptors),
            self.novelty(features.float(), output.logits),
            output.attention,
        ]
        return [tensor for tensor in tensors if tensor is not None]

    def _predict_batch(self, features: Tensor) -> list[np.ndarray]:
        arrays = [t.cpu().numpy() for t in self.compute_outputs(features.to(self.centre.device))]
        if not all(np.isfinite(array).all() for array in arrays[:2]):
            raise MvpipeError("The model returned NaN for a shape. Extract its features again.")
        return arrays

    def save(self, directory: Path) -> None:
        modules = nn.ModuleDict({"network": self.network, "novelty": self.novelty})
        tensors = copy_state_to_cpu(modules)
        tensors |= {"centre": self.centre.cpu(), "novelty.known": tensors["novelty.known"].half()}
        files = {"head.safetensors": save(tensors)}
        if self.source:
            files["head.py"] = self.source.code
        metadata = {
            "format": FORMAT_VERSION if isinstance(self.novelty, NoveltyDetector) else 1,
            "head": self.head,
            "package": self.source.package if self.source else None,
            "checksums": {name: hash_bytes(data) for name, data in files.items()},
            "features": self.network.feature_count,
            "cameras": self.network.cameras.tolist(),
            "classes": self.classes,
            "settings": self.settings,
            "temperature": self.temperature,
            "history": self.history,
        }
        files["head.json"] = json.dumps(metadata, indent=1, sort_keys=True).encode()
        for name, data in files.items():
            with atomic_write(Path(directory) / name) as temporary:
                temporary.write_bytes(data)

    @classmethod
    def load(cls, directory: Path, device: str = "cpu", trust_code: bool = False) -> Self:
        """Load the model in `directory`. A custom head's code is executed only if `trust_code`."""
        directory = Path(directory)
        metadata = read_model_metadata(directory)
        with translate_model_errors(directory):
            head_class, source = _load_head_class(directory, metadata, trust_code)
            tensors = load(_read_verified_file(directory / "head.safetensors", metadata))
            feature_count, classes = metadata["features"], metadata["classes"]
            cameras, settings = metadata["cameras"], metadata["settings"]
            head = build_head(head_class, feature_count, len(classes), cameras, settings)
            network = HeadNetwork(head, feature_count, cameras, settings)
            name, history, temperature = (metadata[k] for k in ("head", "history", "temperature"))
        sizes = tensors["novelty.known"].shape
        is_format1 = metadata["format"] == 1
        novelty = (
            Format1NoveltyDetector(*sizes) if is_format1 else NoveltyDetector(*sizes, len(classes))
        )
        centre = tensors.pop("centre").to(device)
        modules = nn.ModuleDict({"network": network, "novelty": novelty})
        modules.to(device).eval().load_state_dict(tensors)
        return cls(name, classes, settings, history, temperature, network, novelty, centre, source)


def _load_head_class(
    directory: Path, metadata: dict[str, Any], trust_code: bool
) -> tuple[type[Head], HeadSource | None]:
    name, package, path = metadata["head"], metadata["package"], directory / "head.py"
    if package is None:
        if name not in HEADS:  # `load_head` would import any other name
            raise ValueError(f"unknown head {name!r}")
        return load_head(name), None
    if not trust_code:
        raise MvpipeError(
            f"Loading the model in {directory} would execute {path}. Read that file, then pass "
            "--trust-code (in Python, trust_code=True) if you trust it."
        )
    _read_verified_file(path, metadata)
    head_class = load_head_from_file(path, name, package)
    return head_class, get_head_source(head_class)


def _read_verified_file(path: Path, metadata: dict[str, Any]) -> bytes:
    data = path.read_bytes()
    if hash_bytes(data) != metadata["checksums"][path.name]:
        raise ValueError(f"checksum mismatch in {path.name}")
    return data
