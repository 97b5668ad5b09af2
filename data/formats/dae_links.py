"""Find the image links of a COLLADA file without parsing its XML."""

import html
import re

from .context import ReadContext
from .text import decode_name, normalise_text

IMAGE_LINK = re.compile(rb"<init_from[^<>]*+>\s*+(?:<ref>)?(?:<!\[CDATA\[)?([^<]++)")


def resolve_links(data: bytes, context: ReadContext) -> None:
    for link in dict.fromkeys(IMAGE_LINK.findall(normalise_text(data))):
        context.resolve_link(html.unescape(decode_name(link).removesuffix("]]>")), image=True)
