"""A contact sheet of views, for detecting a wrong up axis or a corrupt mesh by inspection."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

CAPTION_HEIGHT = 18  # pixels above each row, for the shape's name


def contact_sheet(views: Sequence[np.ndarray], names: Sequence[str], tile: int = 96) -> "Image":
    """Return one captioned row per shape. `views[i]` is (V, H, W) or (V, H, W, 3) uint8."""
    from PIL import Image, ImageDraw

    column_count = max(map(len, views), default=1)
    sheet = Image.new("RGB", (column_count * tile, max(len(views), 1) * (CAPTION_HEIGHT + tile)))
    canvas = ImageDraw.Draw(sheet)
    for row, (shape_views, name) in enumerate(zip(views, names, strict=True)):
        top = row * (CAPTION_HEIGHT + tile)
        # The built-in font has only ASCII glyphs, so escape other characters.
        caption = name.encode("unicode_escape").decode()
        canvas.text((4, top + 3), caption, fill=(255, 214, 120), font_size=12)
        for column, view in enumerate(shape_views):
            thumbnail = Image.fromarray(view).resize((tile, tile), Image.Resampling.LANCZOS)
            sheet.paste(thumbnail, (column * tile, top + CAPTION_HEIGHT))
    return sheet
