"""The parameters that, together with a mesh, determine its views."""

from dataclasses import dataclass
from numbers import Integral

from ..data.errors import MvpipeError, make_choice_error
from .rigs import unit_directions

MIN_SIZE, MAX_SIZE = 8, 1024
NO_MAPS_ADVICE = "Render without --maps, or override a preset with --no-maps."
CHOICES = {
    "framing": ("tight", "sphere"),
    "renderer": ("raster", "gl"),
    "normals": ("flat", "smooth"),
    "rotate": ("none", "up", "so3"),
}


@dataclass(frozen=True)
class RenderOptions:
    """Fields that have no effect are reset to their defaults, so `asdict` is a cache key."""

    cameras: tuple[tuple[float, float, float], ...]  # directions from the centre, Z up
    size: int = 224
    framing: str = "tight"
    renderer: str = "raster"
    normals: str = "flat"
    crease: float = 30.0  # degrees: with smooth normals, sharper edges stay sharp
    colour: bool = False
    rotate: str = "none"
    seed: int = 0
    align: bool = False  # to the principal axes, after `rotate`
    maps: bool = False  # whether each view also has a depth, an occlusion and an X-ray map

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise make_choice_error(name, str(getattr(self, name)), choices)
        if not (isinstance(self.size, Integral) and MIN_SIZE <= self.size <= MAX_SIZE):
            raise MvpipeError(
                f"The size is {self.size!r}. Give an integer from {MIN_SIZE} to {MAX_SIZE}."
            )
        if not (isinstance(self.crease, int | float) and 0 <= self.crease <= 90):
            raise MvpipeError(f"The crease angle is {self.crease!r}. Give degrees from 0 to 90.")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise MvpipeError(f"The seed is {self.seed!r}. Give an integer, 0 or more.")
        if self.colour and self.renderer != "gl":
            raise MvpipeError("Only the OpenGL renderer supports colour. Add --renderer gl.")
        if self.maps and self.renderer != "raster":
            raise MvpipeError(f"--renderer {self.renderer} cannot render maps. {NO_MAPS_ADVICE}")

        canonical = {
            "cameras": tuple(map(tuple, unit_directions(self.cameras, "the rig").tolist())),
            "size": int(self.size),
            "crease": float(self.crease) if self.normals == "smooth" else RenderOptions.crease,
            "colour": bool(self.colour),
            "seed": RenderOptions.seed if self.rotate == "none" else int(self.seed),
            "align": bool(self.align),
            "maps": bool(self.maps),
        }
        for name, value in canonical.items():
            object.__setattr__(self, name, value)
