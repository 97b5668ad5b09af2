"""Parser for rig files: a plain list of directions, or a table with the columns x, y and z."""

import re
from itertools import product
from pathlib import Path

from ..data.datasets.table import DELIMITERS, find_columns, parse_table
from ..data.errors import MvpipeError

MAX_FILE_BYTES = 1 << 20

HEADING_PREFIXES = ("", "d", "dir", "direction", "pos", "position", "cam", "camera", "axis")
HEADING_SUFFIXES = ("", "mm", "cm", "m", "in", "dir", "pos", "axis")
COLUMNS = {
    axis: [prefix + axis + suffix for prefix, suffix in product(HEADING_PREFIXES, HEADING_SUFFIXES)]
    for axis in "xyz"
}

COMMENT = re.compile(r"^sep=.*|#(?!N/A|[A-Z/0]+[!?]|#*[,;\t]).*")  # not #REF! or a heading "#"
NUMBER = re.compile(r"[-+]?([\d.]+(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
TOTAL_ROW = re.compile(r"^\W*(grand total|total|sum|mean|average)s?\W.*", re.IGNORECASE)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

type Rows = list[tuple[int, list[str]]]  # (line number, cells)


def read_directions(path: Path) -> list[list[float]]:
    """Return the x, y and z of each row of the file at `path`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise MvpipeError(f"{path} is over 1 MB, too large for a rig. Pass a list of directions.")
    lines = [_clean_line(line) for line in path.read_text("utf-8-sig", "replace").splitlines()]
    rows = _parse_rows(str(path), lines)
    cells = [cell for _, row in rows for cell in row]
    has_decimal_point = any("." in cell for cell in cells)
    has_decimal_comma = any("," in cell and not THOUSANDS.fullmatch(cell) for cell in cells)
    directions = []
    for number, row in rows:
        line = lines[number - 1].strip()
        location = f"{path}, line {number}: {line[:60]!r}"
        if "," in "".join(row) and (has_decimal_point or not (has_decimal_comma or ";" in line)):
            raise MvpipeError(
                f"{location} has a number with an ambiguous comma. "
                "Write every number with a decimal point and no thousands separator."
            )
        try:
            x, y, z = (float(cell.replace(",", ".")) for cell in row)
        except ValueError:
            raise MvpipeError(
                f"{location} is not three numbers. "
                "Write one direction on each line as x y z, and save the file as UTF-8."
            ) from None
        directions.append([x, y, z])
    return directions


def _parse_rows(name: str, lines: list[str]) -> Rows:
    """Split `lines` as a plain list if they start with numbers or x, y, z, and else as a table."""
    rows = [(number, row) for number, line in enumerate(lines, 1) if (row := _split_line(line))]
    first_row = [cell.replace(",", ".") for cell in rows[0][1]] if rows else []
    if 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in first_row) > len(first_row) or not rows:
        return rows
    if len(first_row) == 3 and find_columns(first_row, COLUMNS) == {"x": 0, "y": 1, "z": 2}:
        return [(number, row) for number, row in rows if row != first_row]
    hint = "Add the header x,y,z above the directions, or start this line with #."
    return parse_table(name, "\n".join(lines), COLUMNS, "xyz", hint, DELIMITERS + " ").rows


def _clean_line(line: str) -> str:
    """Remove a comment, a `sep=` directive or a row of totals, and rewrite (0.5) as -0.5."""
    line = TOTAL_ROW.sub("", COMMENT.sub("", line)).replace("\N{MINUS SIGN}", "-")
    return re.sub(r"\((\d*[.]?\d+|\d+,\d+)\)", r"-\1", line)


def _split_line(line: str) -> list[str]:
    """Return the cells of `line`. A comma is a separator only if no other one gives the cells."""
    cells = re.findall(r"""[^\s;|"'()\[\]]+""", line)
    if len(cells) != 3 and ";" not in line.rstrip("; "):
        cells = [part for cell in cells for part in cell.split(",")]
    return [cell.strip(",") for cell in cells if cell.strip(",")]
