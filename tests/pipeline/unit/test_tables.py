import csv
import io

import pytest

from mvpipe.pipeline.tables import format_csv, format_markdown


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "name",
    ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "a;=1", 'a;"=1', "a\r=1", "a\n=1", "＝1"],
)
def test_csv_has_no_formula_under_any_delimiter(name, delimiter):
    rows = csv.reader(io.StringIO(format_csv([{name: "x", "id": name}]), ""), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@＝"))]


def test_csv_round_trips_other_cells():
    names = ['a,"b"', "a-b=c", "a\rb", "a\nb", "螺栓; M6", ""]
    rows = [{"id": name, "value": -1.5} for name in names]
    reader = csv.DictReader(io.StringIO(format_csv(rows), ""))
    assert [row | {"value": float(row["value"])} for row in reader] == rows


@pytest.mark.parametrize(
    ("name", "expected_cell"),
    [
        ("night_stand 94.1 ± 0.2", "night_stand 94.1 ± 0.2"),
        (r"a\|b", r"a\\\|b"),
        ("two\nlines", "two lines"),
        ("<b>&amp;", r"\<b\>\&amp;"),
        ("![x](y) *a* `b` _c_", r"!\[x\](y) \*a\* \`b\` \_c\_"),
    ],
)
def test_markdown_escapes_markup(name, expected_cell):
    assert format_markdown([{"id": name}]) == f"| id |\n| --- |\n| {expected_cell} |\n"
