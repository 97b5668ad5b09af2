"""The state of reading one mesh: its linked files, decoded textures and repair notes."""

import io
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..errors import MeshError
from ..source import Source
from .links import find_link_candidates
from .validation import FormatError, check_limits, wrap_parser_errors

MAX_TEXTURE_PIXELS = 8192 * 8192
MAX_TOTAL_TEXTURE_PIXELS = 8 * MAX_TEXTURE_PIXELS
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "DDS", "PPM", "TGA")


@dataclass
class ReadContext:
    source: Source
    colour: bool = False
    image_parent_levels: int = 0  # how many directories above the root an image may be
    unit: float | None = None  # in millimetres; set by the formats that define one
    repairs: list[str] = field(default_factory=list)
    images: list[np.ndarray] = field(default_factory=list)
    link_candidates: list[Source] = field(default_factory=list)  # every path that was probed
    _totals: Counter[str] = field(default_factory=Counter)
    _texture_indices: dict[Source | str, int] = field(default_factory=dict)

    def reserve_capacity(self, **counts: int) -> None:
        """Add `counts` of faces, vertices or instances to the totals, and check their limits."""
        self._totals.update(counts)
        check_limits(**self._totals)

    def resolve_link(
        self, link: str, referrer: Source | None = None, *, image: bool = False
    ) -> Source | None:
        """Resolve `link` relative to the file `referrer`, which defaults to the mesh."""
        parent_levels = self.image_parent_levels if image else 0
        candidates, exists = find_link_candidates(
            link, referrer or self.source, self.source, parent_levels
        )
        self.link_candidates += candidates
        return candidates[-1] if exists else None

    def load_texture(
        self, link: str, referrer: Source | None = None, data: bytes | None = None
    ) -> int:
        """Decode the image at `link`, or `data`. Return its index in `images`, or -1 on failure."""
        key = link if data is not None else self.resolve_link(link, referrer, image=True)
        if key is None:
            self.repairs.append(f"skipped the texture {link!r}, which is not in the dataset")
            return -1
        if key not in self._texture_indices:
            try:
                content = key.read_bytes() if isinstance(key, Source) else data or b""
                used_pixels = sum(image.size for image in self.images) // 3
                max_pixels = min(MAX_TEXTURE_PIXELS, MAX_TOTAL_TEXTURE_PIXELS - used_pixels)
                self.images.append(_decode_image(content, max_pixels))
                self._texture_indices[key] = len(self.images) - 1
            except (FormatError, MeshError):
                self.repairs.append(f"skipped the texture {link!r}, which is corrupt or too large")
                self._texture_indices[key] = -1
        return self._texture_indices[key]


def _decode_image(data: bytes, max_pixels: int) -> np.ndarray:
    from PIL import Image

    with wrap_parser_errors("image"), Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as image:
        if image.width * image.height > max_pixels:
            raise FormatError("is too large")
        if image.mode.startswith("I;16"):  # `convert` would clip 16-bit values, not scale them
            return np.dstack([np.array(image) >> 8] * 3).astype(np.uint8)
        return np.array(image.convert("RGBA").convert("RGB"))  # a palette may hold transparency
