"""Parser for delimited text as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ..errors import MvpipeError
from ..source import Source
from .names import fold_name

DELIMITERS = ",;\t|"
MAX_HEADER_ROW = 30  # title rows may precede the header


class Table(NamedTuple):
    headings: dict[str, str]  # the heading in the file, by column
    rows: list[tuple[int, list[str]]]  # the line number, and a cell for each requested column


def parse_table(
    name: str,
    text: str,
    columns: Mapping[str, Sequence[str]],
    required: Sequence[str],
    hint: str,
    delimiters: str = DELIMITERS,
) -> Table:
    """Parse `text` of file `name`. `columns` lists each column's headings in order of preference.

    The header is the first row with all `required` columns; without one, the error ends in `hint`.
    """
    text = unicodedata.normalize("NFC", text).replace("\0", "")
    best_candidate: tuple[int, list[str], list[str]] = (0, [], list(required))
    for delimiter in delimiters:
        rows = _parse_rows(name, text, delimiter)
        for _, header in _take_header_candidates(rows):
            indexes = find_columns(header, columns)
            missing = [column for column in required if column not in indexes]
            if not missing:
                column_indexes = [indexes.get(column) for column in columns]
                headings = {column: header[index] for column, index in indexes.items()}
                if duplicates := [cell for cell in headings.values() if header.count(cell) > 1]:
                    raise MvpipeError(f"{name} has two columns {duplicates[0]!r}. Rename one.")
                return Table(headings, list(_select_columns(name, rows, header, column_indexes)))
            if (score := 100 * len(indexes) + len(header)) > best_candidate[0]:
                best_candidate = score, header, missing
    expected = " and no column ".join(repr(columns[column][0]) for column in best_candidate[2])
    actual = ", ".join(repr(cell[:40]) for cell in best_candidate[1][:20]) or "nothing"
    raise MvpipeError(f"{name} has no column {expected}: its header has {actual}. {hint}")


def read_text(source: Source) -> str:
    try:
        return source.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise MvpipeError(f'{source.name} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    except OSError as error:
        path = f"{source.name} in {source.root}"
        raise MvpipeError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


type Rows = Iterator[tuple[int, list[str]]]


def _parse_rows(name: str, text: str, delimiter: str) -> Rows:
    """Yield each non-blank row with the number of its first line."""
    lines = (line.rstrip(" \r\n") + "\n" for line in io.StringIO(text, newline=""))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise MvpipeError(f"{name}, line {line}: {error}. Check its quotation marks.") from error


def _take_header_candidates(rows: Rows) -> Rows:
    """Yield the first of `rows`, stopping at a parse error, which a wrong delimiter can cause."""
    with suppress(MvpipeError):
        yield from islice(rows, MAX_HEADER_ROW)


def find_columns(header: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return a distinct `header` index per column, matching columns with fewer headings first."""
    cells = [_normalise_heading(cell) for cell in header]
    indexes: dict[str, int] = {}
    for column in sorted(columns, key=lambda column: len(columns[column])):
        for heading in map(_normalise_heading, columns[column]):
            if heading in cells and cells.index(heading) not in indexes.values():
                indexes[column] = cells.index(heading)
                break
    return indexes


def _select_columns(name: str, rows: Rows, header: list[str], indexes: list[int | None]) -> Rows:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise MvpipeError(
                f"{name}, line {line} has more cells than the header. "
                "Put quotation marks around a cell that contains the separator."
            )
        if cells != header:  # concatenated files repeat the header
            yield line, ["" if i is None or i >= len(cells) else cells[i] for i in indexes]


def _normalise_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", fold_name(heading)) or heading
