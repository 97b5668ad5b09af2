"""Backbones, and the engines that compute features of views. Importing this does not load torch."""

from .backbone import Backbone
from .devices import DEVICES, count_gpus, describe_hardware, resolve_device
from .engine import MIN_FIDELITY, Engine, measure_fidelity, open_engine, prepare_engine
from .model_cache import is_prepared
from .registry import BACKBONES
from .resolve import resolve_backbone
from .spec import PRECISIONS, EngineSpec, constrain_device, create_engine_spec

__all__ = [
    "BACKBONES",
    "DEVICES",
    "MIN_FIDELITY",
    "PRECISIONS",
    "Backbone",
    "Engine",
    "EngineSpec",
    "constrain_device",
    "count_gpus",
    "create_engine_spec",
    "describe_hardware",
    "is_prepared",
    "measure_fidelity",
    "open_engine",
    "prepare_engine",
    "resolve_backbone",
    "resolve_device",
]
