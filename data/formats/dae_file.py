"""The XML of a COLLADA file: references, number lists and accessors."""

from typing import Any
from urllib.parse import unquote

import lxml.etree as etree
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .tokeniser import read_rows
from .validation import FormatError

type Element = Any  # lxml has no type annotations


class Document:
    """Tags are stripped of their namespace, which differs between COLLADA versions."""

    def __init__(self, data: bytes) -> None:
        parser = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True)
        self.root: Element = etree.fromstring(data, parser)
        etree.strip_elements(self.root, "{*}extra", "{*}library_animations", with_tail=False)
        self._elements: dict[tuple[str, str], Element] = {}
        self._arrays: dict[tuple[Element, int], np.ndarray] = {}
        for element in self.root.iter("{*}*"):
            element.tag = element.tag.rpartition("}")[2]
            if identifier := element.get("id"):  # exporters reuse an id for different tags
                self._elements.setdefault((element.tag, identifier), element)
        self._sources = {
            (item.getparent(), item.get("id")): item for item in self.root.iter("source")
        }
        if self.root.tag != "COLLADA":
            raise FormatError(f"has the root element <{self.root.tag}>, not <COLLADA>")

    def find_element(self, url: str, *tags: str) -> Element | None:
        """Return the element with one of `tags` that `url`, a fragment or an id, refers to."""
        identifier = url.strip().removeprefix("#")
        keys = [(tag, name) for tag in tags for name in (identifier, unquote(identifier))]
        return next((self._elements[key] for key in keys if key in self._elements), None)

    def get_element(self, url: str, *tags: str) -> Element:
        """Like `find_element`, but raise FormatError if there is none."""
        if (element := self.find_element(url, *tags)) is None:
            raise FormatError(f"uses the {tags[0]} {url!r}, which it does not define")
        return element

    def get_source(self, input_element: Element) -> Element:
        """Return the <source> of an <input>. Prefer a sibling: exporters repeat ids per mesh."""
        url, owner = input_element.get("source"), input_element.getparent().getparent()
        sibling = self._sources.get((owner, url.removeprefix("#")))
        return self.get_element(url, "source") if sibling is None else sibling

    def read_input(self, input_element: Element, width: int) -> np.ndarray:
        """Return the (count, `width`) values of the source of `input_element`."""
        if (key := (self.get_source(input_element), width)) not in self._arrays:
            self._arrays[key] = self._read_source(*key)
        return self._arrays[key]

    def _read_source(self, source: Element, width: int) -> np.ndarray:
        accessor = source.find("technique_common/accessor")
        arrays = source.xpath("float_array | int_array")
        array = arrays[0] if arrays else self.get_element(accessor.get("source"), "float_array")
        values = read_numbers(array)[int(accessor.get("offset", 0)) :]
        # A <param> without a name marks a value to skip.
        columns = [i for i, param in enumerate(accessor.iterfind("param")) if param.get("name")]
        columns = columns[:width] if len(columns) >= width else list(range(width))
        if len(values) <= columns[-1]:
            return np.empty((0, width))
        stride = max(int(accessor.get("stride", 1)), columns[-1] + 1)
        return sliding_window_view(values, columns[-1] + 1)[::stride, columns]


def find_input(parent: Element, semantic: str) -> Element | None:
    return parent.find(f"input[@semantic='{semantic}']")


def read_numbers(element: Element | None) -> np.ndarray:
    """Parse the text of `element`. Accept decimal commas, since 3ds Max follows the locale."""
    if element is None or not element.text:
        return np.empty(0)
    try:
        return read_rows(element.text.replace(",", ".").encode(), 0)[0]
    except FormatError:
        cause = f"has an invalid number in the <{element.tag}> on line {element.sourceline:,}"
        raise FormatError(cause) from None


def read_index_rows(parent: Element, element: Element | None) -> np.ndarray:
    """Return the indices in `element`, with one column per offset of the inputs of `parent`."""
    width = 1 + max(int(item.get("offset", 0)) for item in parent.iterfind("input"))
    if len(indices := read_numbers(element)) % width:
        raise make_count_error(parent)
    return indices.reshape(-1, width)


def make_count_error(element: Element) -> FormatError:
    location = f"<{element.tag}> on line {element.sourceline:,}"
    return FormatError(f"has an index list that does not match the counts of the {location}")
