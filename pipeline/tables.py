"""Formatting rows as text, CSV, Markdown or LaTeX. Users' text stays text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data.formulas import escape_formula
from .progress import escape_control_characters

type Rows = Sequence[Mapping[str, Any]]

MARKDOWN_SYNTAX = re.compile(r"[\\|`*~$&<>\[\]]|(?<![^\W_])_|_(?![^\W_])")
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "[": "{[}", "*": "{*}"}
)


def format_text(rows: Rows) -> str:
    cells = _get_text_cells(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)


def format_csv(rows: Rows) -> str:
    lines = []
    for row in _get_cells(rows):
        line = io.StringIO()  # csv quotes "\r" only if it is part of the line terminator
        csv.writer(line).writerow(escape_formula(c) if isinstance(c, str) else c for c in row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def format_markdown(rows: Rows) -> str:
    header, *body = [[MARKDOWN_SYNTAX.sub(r"\\\g<0>", c) for c in r] for r in _get_text_cells(rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def format_latex(rows: Rows) -> str:
    """Return a `tabular` that needs the booktabs package."""
    cells = [[cell.translate(LATEX_ESCAPES) for cell in row] for row in _get_text_cells(rows)]
    header, *body = [" & ".join(row) + r" \\" for row in cells]
    begin = rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}"
    return "\n".join(
        [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"]
    )


def format_dimensions(dimensions: Sequence[float]) -> str:
    return " x ".join(f"{length:.4g}" for length in dimensions)


def write_csv(path: Path, rows: Rows) -> None:
    path.write_bytes(format_csv(rows).encode(errors="backslashreplace"))


def _get_cells(rows: Rows) -> list[list[Any]]:
    """Return the header, then the cells of each row."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    return [header, *([row.get(key, "") for key in header] for row in rows)]


def _get_text_cells(rows: Rows) -> list[list[str]]:
    return [
        [escape_control_characters(str(cell).replace("\n", " ")) for cell in row]
        for row in _get_cells(rows)
    ]


TABLE_FORMATTERS = {
    "text": format_text,
    "csv": format_csv,
    "markdown": format_markdown,
    "latex": format_latex,
}
