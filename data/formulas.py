"""Escaping CSV cells so that a spreadsheet reads them as text, and restoring them."""

import re

# The positions where a spreadsheet could start a formula. In many locales, ";" starts a cell.
# Apostrophes before a formula are escaped too, so that `unescape_formula` is an exact inverse.
FORMULA_START = r"""^(?='*[\t\r])|(?:^|(?<=[;\t\r\n]))(?=[\s"']*[-=+@＝＋－＠])"""
UNESCAPED, ESCAPED = re.compile(FORMULA_START), re.compile(f"(?:{FORMULA_START})'")


def escape_formula(cell: str) -> str:
    return UNESCAPED.sub("'", cell)


def unescape_formula(cell: str) -> str:
    return ESCAPED.sub("", cell) if "'" in cell else cell
