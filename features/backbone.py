"""A backbone, stored as a directory with backbone.safetensors and backbone.json."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..data.errors import MvpipeError
from ..data.files import atomic_write, hash_file, read_json, write_json

WEIGHTS_FILE = "backbone.safetensors"
METADATA_FILE = "backbone.json"
OPTIONAL_FIELDS = (
    "resizable",
    "projection_width",
    "text_model",
)  # omitted from an identity if unset


@dataclass(frozen=True)
class Backbone:
    name: str
    architecture: str  # the timm name, without a pretrained tag
    stages: tuple[int, ...]  # stages to pool and concatenate; () selects the model's output
    mean: tuple[float, ...]
    std: tuple[float, ...]
    weights_hash: str
    directory: Path
    int8_safe: bool = False
    # Whether to adapt position embeddings to the view size. Stored backbones without this key
    # were run at their pretrained size, unless they are plain ViTs, and their heads depend on that.
    resizable: bool = False
    projection_width: int = 0  # if set, the last linear layer is kept: CLIP's joint embedding
    text_model: str = ""  # open_clip's name of the model, if the weights include a text tower

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the backbone in `directory`, and verify its weights against the recorded hash."""
        try:
            metadata = read_json(directory / METADATA_FILE)
            sequences = {key: tuple(metadata[key]) for key in ("stages", "mean", "std")}
            backbone = cls(**metadata | sequences, directory=directory.absolute())
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise MvpipeError(
                f"{directory} is not a backbone: {METADATA_FILE} is missing or invalid. "
                "Pass a weights file, or the directory of a fine-tuned backbone."
            ) from error
        backbone.verify_weights()
        return backbone

    @property
    def identity(self) -> dict[str, Any]:
        """The JSON-serialisable fields that determine the features."""
        return {
            "architecture": self.architecture,
            "stages": list(self.stages),
            "mean": list(self.mean),
            "std": list(self.std),
            "weights_hash": self.weights_hash,
            **{key: value for key in OPTIONAL_FIELDS if (value := getattr(self, key))},
        }

    def verify_weights(self) -> Path:
        """Return the path of the weights file, after checking it against `weights_hash`."""
        path = self.directory / WEIGHTS_FILE
        if not path.is_file() or hash_file(path) != self.weights_hash:
            raise MvpipeError(
                f"{path} is missing, or has changed since it was written. "
                "Restore the file, or create the backbone again."
            )
        return path

    def write_metadata(self, directory: Path) -> None:
        metadata = {"name": self.name, **self.identity, "int8_safe": self.int8_safe}
        write_json(directory / METADATA_FILE, metadata, indent=2)

    def copy_to(self, directory: Path) -> None:
        """Write a self-contained copy with the same identity to `directory`."""
        with atomic_write(directory / WEIGHTS_FILE) as temporary:
            shutil.copyfile(self.verify_weights(), temporary)
        self.write_metadata(directory)
