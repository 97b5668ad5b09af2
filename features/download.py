"""Download of the registry's weights from the Hugging Face hub, without importing torch."""

import shutil
from pathlib import Path

from ..data.errors import MvpipeError
from ..data.files import atomic_write, hash_file
from .backbone import WEIGHTS_FILE, Backbone
from .registry import BackboneConfig
from .telemetry import block_hub_telemetry


def download_backbone(name: str, config: BackboneConfig, directory: Path) -> Backbone:
    from huggingface_hub import hf_hub_download

    repository = config.repository or f"timm/{config.pretrained}"
    file_name = "open_clip_model.safetensors" if config.text_model else "model.safetensors"
    try:
        with block_hub_telemetry():
            downloaded_path = hf_hub_download(repository, file_name)
    except Exception as error:  # the hub client propagates the exceptions of its HTTP library
        raise make_download_error(name, repository, error) from error
    with atomic_write(directory / WEIGHTS_FILE) as temporary:
        shutil.copyfile(downloaded_path, temporary)
    return register_weights(config, directory)


def register_weights(config: BackboneConfig, directory: Path) -> Backbone:
    """Write the metadata of the weights file in `directory`, which are those of `config`."""
    backbone = Backbone(
        name=config.pretrained,
        architecture=config.architecture,
        stages=(),
        mean=config.mean,
        std=config.std,
        weights_hash=hash_file(directory / WEIGHTS_FILE),
        directory=directory,
        projection_width=config.projection_width,
        text_model=config.text_model,
    )
    backbone.write_metadata(directory)
    return backbone


def make_download_error(name: str, repository: str | None, error: Exception) -> MvpipeError:
    source = f" from https://huggingface.co/{repository}" if repository else ""
    return MvpipeError(
        f"The weights of {name} could not be downloaded{source} ({type(error).__name__}). "
        "Run `mvpipe download` on a machine with network access, or download the file manually "
        f"and pass --backbone {name}:PATH."
    )
