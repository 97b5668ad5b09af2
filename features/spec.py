"""Selection of the engine and its precision. The selection never depends on the data."""

import platform
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from ..data.errors import MvpipeError, make_choice_error
from .backbone import Backbone
from .devices import DEVICES, resolve_device

PRECISIONS = ("auto", "int8", "fp16", "fp32")

# For views up to 128 px, up to 256 px, and larger. Small views need larger batches to amortise
# reading the weights. Each size divides 768, the view count of a shard of 64 shapes.
BATCH_SIZES = {"cpu": (12, 4, 1), "cuda": (256, 128, 8), "mps": (48, 24, 4)}
NUMBA_ARCHITECTURES = ("resnet50", "resnet101", "resnet152")

VERSION = 2  # increment with any change to this package that changes the bytes of features

_get_library_version = cache(version)


@dataclass(frozen=True)
class EngineSpec:
    backbone: Backbone
    size: int
    colour: bool
    engine: str  # "openvino", "numba" or "torch"
    device: str
    precision: str

    @property
    def view_shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3) if self.colour else (self.size, self.size)

    @property
    def batch_size(self) -> int:
        """The view count of every forward pass. It is fixed, because it can affect rounding."""
        small, medium, large = BATCH_SIZES[self.device]
        return small if self.size <= 128 else medium if self.size <= 256 else large

    @property
    def identity(self) -> dict[str, Any]:
        """The JSON-serialisable inputs that determine the features, except views and hardware."""
        libraries = [self.engine, "torch", "timm", *(["nncf"] if self.precision == "int8" else [])]
        if self.engine == "numba":
            libraries = ["numba", "numpy"]
        return {
            "version": VERSION,
            "backbone": self.backbone.identity,
            "size": self.size,
            "colour": self.colour,
            "engine": self.engine,
            "device": self.device,
            "precision": self.precision,
            "batch": self.batch_size,
            "libraries": {name: _get_library_version(name) for name in libraries},
        }


def constrain_device(device: str, precision: str) -> str:
    """Replace the device `auto` with `cpu` for int8, which no other device supports."""
    return "cpu" if (device, precision) == ("auto", "int8") else device


def select_int8_engine(hardware: str, original: str | None = None) -> str:
    """Return the fastest engine for a CPU of `describe_hardware`, or else `original` if it can run.

    The Numba kernels need AVX2. OpenVINO has kernels for VNNI, AMX and AVX-512 too.
    """
    instruction_sets = hardware.split()[1:]
    if original is None:
        return "numba" if instruction_sets == ["avx2"] else "openvino"
    return original if "avx2" in instruction_sets else "openvino"


def create_engine_spec(
    backbone: Backbone,
    *,
    size: int,
    colour: bool,
    external_views: bool = False,
    device: str = "auto",
    precision: str = "auto",
    int8_engine: str = "openvino",
) -> EngineSpec:
    """Resolve `device` and `precision`. `external_views` means that mvpipe did not render them.

    An explicit `device` is not probed, because it may belong to another machine. `int8_engine`,
    from `select_int8_engine`, applies to the backbones that it supports.
    """
    if device not in DEVICES:
        raise make_choice_error("device", device, DEVICES)
    if precision not in PRECISIONS:
        raise make_choice_error("precision", precision, PRECISIONS)
    device = constrain_device(device, precision)
    if device == "auto":
        device = resolve_device(device)[0]
    engine = "openvino" if device == "cpu" and find_spec("openvino") else "torch"
    if precision == "auto":
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        is_validated = backbone.int8_safe and is_x86 and not (external_views or colour)
        fallback = "int8" if engine == "openvino" and is_validated else "fp32"
        precision = "fp16" if device == "cuda" else fallback
    if precision == "int8" and engine != "openvino":
        raise MvpipeError("--precision int8 requires OpenVINO and --device cpu. Use auto instead.")
    if precision == "fp16" and device == "cpu":
        raise MvpipeError("--precision fp16 requires a GPU. On the CPU, use fp32 or int8.")
    is_resnet = backbone.architecture in NUMBA_ARCHITECTURES and {*backbone.stages} <= {1, 2, 3, 4}
    if precision == "int8" and is_resnet and not colour:
        engine = int8_engine
    return EngineSpec(backbone, size, colour, engine, device, precision)
