"""A function for each command, with its name and defaults. Each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inference.model import Model
    from .inference.torch_datasets import FeatureDataset, ViewDataset
    from .stages.audit import audit_labels
    from .stages.clean import clean
    from .stages.compare import compare_meshes
    from .stages.download import download
    from .stages.evaluate import evaluate
    from .stages.export import export
    from .stages.extract import extract
    from .stages.finetune import finetune
    from .stages.grid import grid
    from .stages.predict import load_model, predict
    from .stages.render import render
    from .stages.report import report
    from .stages.run import run
    from .stages.search import search
    from .stages.status import status
    from .stages.suggest import suggest_shapes
    from .stages.train import train
    from .stages.verify import verify
    from .web.server import serve_workspace

__all__ = [
    "FeatureDataset",
    "Model",
    "ViewDataset",
    "audit_labels",
    "clean",
    "compare_meshes",
    "download",
    "evaluate",
    "export",
    "extract",
    "finetune",
    "grid",
    "load_model",
    "predict",
    "render",
    "report",
    "run",
    "search",
    "serve_workspace",
    "status",
    "suggest_shapes",
    "train",
    "verify",
]

_MODULES = {
    "FeatureDataset": "inference.torch_datasets",
    "Model": "inference.model",
    "ViewDataset": "inference.torch_datasets",
    "audit_labels": "stages.audit",
    "compare_meshes": "stages.compare",
    "load_model": "stages.predict",
    "serve_workspace": "web.server",
    "suggest_shapes": "stages.suggest",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES.get(name, f'stages.{name}')}", __name__), name)


def __dir__() -> list[str]:
    return __all__
