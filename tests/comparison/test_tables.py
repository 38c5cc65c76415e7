import datetime
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nonlin.comparison.loading import load
from nonlin.comparison.tables import cells, limits
from tests.comparison.samples import HEADER, as_csv, rows

SHARED = Path(__file__).parents[3] / "shared" / "data"
ROWS = rows()
ROWS[5][0] = ""
CLEAN = [HEADER, *ROWS]


@pytest.fixture
def read(tmp_path):
    def read(content, target="kind", name="table.csv", **options):
        content = content if isinstance(content, str | bytes) else as_csv(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(str(tmp_path / name), target, **options)

    return read


def changed(column, change):
    return [HEADER, *([change(c) if i == column else c for i, c in enumerate(row)] for row in ROWS)]


def with_cell(row, column, cell):
    table = [list(line) for line in CLEAN]
    table[row - 1][column] = cell
    return table


def with_column(name, values):
    return [[*row, value] for row, value in zip(CLEAN, [name, *values], strict=True)]


def assert_is_the_clean_table(data):
    expected = [
        [float(row[0] or "nan") for row in ROWS],
        [float(row[1]) for row in ROWS],
        [index % 3 for index in range(40)],
    ]
    assert sorted(map(repr, data.features.T.tolist())) == sorted(repr(list(map(float, c))) for c in expected)
    assert data.y.tolist() == [0, 1] * 20
    assert sorted(data.columns.values()) == ["category", "number", "number"]


COMMAS = changed(0, lambda cell: cell.replace(".", ","))
SAVED_AS = {
    "clean": CLEAN,
    "tabs": as_csv(CLEAN, delimiter="\t"),
    "decimal commas": as_csv(COMMAS, delimiter=";"),
    "quoted decimal commas": COMMAS,
    "thousands commas": changed(1, lambda cell: f"{int(cell):,}"),
    "thousands points": as_csv(
        [HEADER, *([a, f"{int(b):,}".replace(",", "."), *rest] for a, b, *rest in COMMAS[1:])], delimiter=";"
    ),
    "byte-order mark": as_csv(CLEAN).encode("utf-8-sig"),
    "utf-16": as_csv(CLEAN, delimiter="\t").encode("utf-16"),
    "windows": as_csv(CLEAN, lineterminator="\r\n").encode("cp1252"),
    "old mac": as_csv(CLEAN, lineterminator="\r"),
    "title": [["Plants, by kind"], [], *CLEAN],
    "padded title": [["kind", "", "", ""], ["Rows", "40", "", ""], *CLEAN],
    "separator line": "sep=;\n" + as_csv(CLEAN, delimiter=";"),
    "empty rows": [HEADER, [], *ROWS[:9], ["", "", "", ""], ["  "], *ROWS[9:], [], []],
    "units row": [HEADER, ["mm", "g", "", ""], *ROWS],
    "repeated header": [*CLEAN[:20], HEADER, *CLEAN[20:]],
    "total": [*CLEAN, ["Total", "70000", "", ""]],
    "remark below": [*CLEAN, ["Source: a notebook"]],
    "margins": [["", *row, ""] for row in CLEAN],
    "spaces": as_csv(CLEAN).replace(",", " , "),
    "row names": [HEADER, *([f"r{index}", *row] for index, row in enumerate(ROWS))],
    "spare separators": [HEADER, *([*row, ""] for row in ROWS)],
    "capitals": [[name.upper() for name in HEADER], *ROWS],
    "reversed": [row[::-1] for row in CLEAN],
    "units": changed(1, lambda cell: f"{cell} g"),
    "currency": changed(1, lambda cell: f"${cell}"),
    "accounts": changed(0, lambda cell: f"({cell[1:]})" if cell[:1] == "-" else cell),
    "minus signs": changed(0, lambda cell: cell.replace("-", "\N{MINUS SIGN}")),
    "one label in capitals": with_cell(4, 3, "MOSS"),
    "decomposed accent": with_cell(4, 2, "fore\u0302t"),
    **{f"missing as {mark}": with_cell(7, 0, mark) for mark in ("NA", "?", "n/a", "NaN", "-", "null")},
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_is_saved(read, form):
    data = read(SAVED_AS[form])
    assert_is_the_clean_table(data)
    np.testing.assert_array_equal(data.features, read(CLEAN).features)


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        CLEAN,
        [["Plants"], *ROWS],
        [["Plants"], *CLEAN],
        as_csv(COMMAS[1:], delimiter=";"),
    ],
)
def test_a_position_finds_the_target_with_or_without_a_header(read, content):
    data = read(content, "4")
    assert_is_the_clean_table(data)
    np.testing.assert_array_equal(data.features, read(CLEAN).features)


def test_a_header_of_numbers_is_found_by_the_target_or_the_option(read):
    assert_is_the_clean_table(read([["2019", "2020", "site", "kind"], *ROWS]))
    assert_is_the_clean_table(read([["0", "1", "2", "3"], *ROWS], "3"))
    assert_is_the_clean_table(read([["7", "8", "9", "10"], *ROWS], "10", header=True))


def test_a_last_row_whose_name_only_starts_like_a_total_is_data(read):
    films = [["title", *HEADER], *([f"Film {index}", *row] for index, row in enumerate(ROWS))]
    films[-1][0] = "Total Recall"
    assert_is_the_clean_table(read(films))


def test_a_table_of_words_alone(read):
    words = [row[2:] for row in ROWS]
    assert len(read([HEADER[2:], *words], "2").y) == len(read(words, "2").y) == 40


def test_parquet_and_xlsx(read, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER).replace("", None).astype({"length": float, "mass": int})
    frame["when"] = [datetime.datetime(2020, 1, 1 + index % 9) for index in range(40)]
    assert_is_the_clean_table(read(frame.set_index("kind").to_parquet(), name="t.parquet"))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"kind": ["what grows"]}).to_excel(book, sheet_name="notes")
        frame.to_excel(book, sheet_name="data", startrow=2, startcol=1, index=False)
    data = load(str(tmp_path / "t.xlsx"), "kind")
    assert_is_the_clean_table(data)
    assert data.left_out == {"when": "dates"}


def test_two_sheets_that_fit_need_a_choice_and_an_error_cell_is_refused(tmp_path):
    book, path = openpyxl.Workbook(), str(tmp_path / "t.xlsx")
    for name, table in (("good", CLEAN), ("bad", with_cell(9, 1, "#DIV/0!"))):
        sheet = book.create_sheet(name)
        for row in table:
            sheet.append(row)
    book.save(path)
    with pytest.raises(ValueError, match="--sheet"):
        load(path, "kind")
    assert_is_the_clean_table(load(path, "kind", sheet="good"))
    with pytest.raises(ValueError, match="row 9, column 'mass': '#DIV/0!'"):
        load(path, "kind", sheet="bad")


@pytest.mark.parametrize(
    ("reason", "name", "values"),
    [
        ("constant", "a", ["x"] * 40),
        ("constant", "a", [3] * 39 + ["NA"]),
        ("empty", "a", [""] * 40),
        ("identifier", "a", range(100, 140)),
        ("identifier", "a", [f"P{index * 7}x{index}" for index in range(40)]),
        ("identifier", "plant_id", [index * index % 97 for index in range(39)] + ["new"]),
        ("free text", "a", [f"seen near gate {index} today" for index in range(40)]),
        ("free text", "a", ["", "", "", "leaf was torn by wind"] * 9 + ["one two three four"] * 4),
        ("free text", "a", ["long text " * 20_000, *(f"seen near gate {index}" for index in range(39))]),
        ("dates", "a", [f"{1 + index % 5}/3/2021" for index in range(40)]),
        ("dates", "a", [f"{1 + index % 5} Mar 2021" for index in range(40)]),
        ("dates", "Start date", [44_000 + index % 5 for index in range(40)]),
    ],
)
def test_columns_with_nothing_to_learn_from_are_left_out(read, reason, name, values):
    data = read(with_column(name, values))
    assert data.left_out == {name: reason}
    assert_is_the_clean_table(data)


@pytest.mark.parametrize(
    ("kind", "levels", "values"),
    [
        ("category", 3, ["AA", "Aa", "aa", "Aa"] * 10),
        ("category", 3, ["1st", "2nd", "3rd", "1st"] * 10),
        ("category", 2, ["None", "some"] * 20),
        ("category", 2, ["TRUE", "false", "True", "FALSE"] * 10),
        ("category", 1, ["x", ""] * 20),
        ("number", 40, [index * index for index in range(40)]),
    ],
)
def test_columns_that_are_kept(read, kind, levels, values):
    data = read([[row[-1], row[-2]] for row in with_column("a", values)])
    assert data.columns == {"a": kind}
    assert len(np.unique(data.features[~np.isnan(data.features)])) == levels


def test_the_kind_can_be_given(read):
    table = with_column("doors", ["2", "3", "4", "5more"] * 10)
    with pytest.raises(ValueError, match="--category"):
        read(table)
    data = read(table, kinds={"doors": "category", "mass": "drop"})
    assert data.columns == {"length": "number", "site": "category", "doors": "category"}
    assert data.left_out == {"mass": "as asked"}


def test_a_doubtful_decimal_mark_is_asked_for(read):
    table = as_csv([["a", "kind"], *([["1,234", "x"], ["950", "y"]] * 15)], delimiter=";")
    with pytest.raises(ValueError, match=r"row 2, column 'a': '1,234' could be 1234 or 1\.234"):
        read(table)
    assert read(table, decimal=",").features[0, 0] == 1.234
    assert read(table, decimal=".").features[0, 0] == 1234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(9, 0, "tall"), "row 9, column 'length': 'tall' is not a number"),
        (with_cell(2, 0, "tall"), "row 2, column 'length': 'tall' is not a number"),
        ([["Title"], [], *with_cell(9, 1, "12oo")], "row 11, column 'mass': '12oo' is not a number"),
        (with_cell(9, 0, "1,5"), "row 9, column 'length': '1,5' does not fit"),
        (with_cell(9, 0, "1e999"), "row 9, column 'length': '1e999' is infinite"),
        (with_column("a", ["unknown"] * 25 + [f"{i}.5" for i in range(15)]), "row 2, column 'a': 'unknown'"),
        ([*CLEAN[:8], ["1", "2", "north"], *CLEAN[8:]], "row 9 has 3 cells"),
        ([*CLEAN[:8], ["1", "2", "north", "east", "moss"], *CLEAN[8:]], "row 9 has 5 cells"),
        (as_csv(CLEAN).replace("south", '"south', 1), "row 3 is not valid CSV"),
        ([HEADER, *([f"{index}.5", *row] for index, row in enumerate(ROWS))], "row 2 has 5 cells"),
        (changed(3, lambda cell: "moss"), "single class"),
        (CLEAN[:10], "too few rows"),
        (CLEAN[:1], "no rows"),
        ("", "empty"),
        (" \n\n", "empty"),
        (as_csv(CLEAN, delimiter=" "), "one column"),
        (ROWS, "no header"),
        ([["length", "mass", "site", "kinds"], *ROWS], "did you mean 'kinds'"),
        ([["length", "mass", "kind", "kind"], *ROWS], "several columns"),
        ([["a", "kind"], *(["1", row[3]] for row in ROWS)], "no column is left"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(content)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.xls", "t.ods", "t.json"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(ValueError, match=r"not readable|cannot read"):
        read(CLEAN, name=name)


def test_an_address_is_refused():
    with pytest.raises(ValueError, match="local files only"):
        load("https://example.invalid/table.csv", "kind")


def test_limits(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 100 MB"):
        load(str(tmp_path / "huge.csv"), "kind")
    with pytest.raises(ValueError, match="limit of 2,000 columns"):
        read([range(2001)] * 3)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="5 inputs, over the limit of 4"):
        patch.setattr(limits, "MOST_INPUTS", 4)
        read(CLEAN)
    monkeypatch.setattr(limits, "MOST_ROWS", 40)
    assert_is_the_clean_table(read(CLEAN))
    with pytest.raises(ValueError, match="limit of 40 rows"):
        read([*CLEAN, ROWS[0]])
    with pytest.raises(ValueError, match="limit of 40 rows"):
        read(pd.DataFrame({"kind": range(41)}).to_parquet(), name="t.parquet")


@given(st.floats(-1e12, 1e12), st.integers(1, 6), st.sampled_from(["", ",", " ", "'"]))
def test_numbers_are_read_in_both_conventions(value, places, grouping):
    plain = f"{value:,.{places}f}".replace(",", grouping)
    expected = float(f"{value:.{places}f}")
    assert cells.quantity(plain).with_point == expected
    assert cells.quantity(plain.translate(str.maketrans(".,", ",."))).with_comma == expected


@settings(max_examples=60)
@given(st.integers(1, 41), st.integers(0, 3), st.text('01.,;-e"x \n\t\0(%\u0663\u00b2', max_size=5))
def test_any_cell_gives_a_table_or_a_message(tmp_path_factory, row, column, cell):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(as_csv(with_cell(row, column, cell)), encoding="utf-8")
    try:
        data = load(str(path), "4")
    except ValueError as error:
        assert re.match(r"row \d+", str(error))
    else:
        assert sorted(data.columns.values()) == ["category", "number", "number"]


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")
@pytest.mark.parametrize(
    ("name", "target", "task", "count", "numbers", "categories"),
    [
        ("penguins.csv", "species", "classification", 344, 5, 2),
        ("penguins_raw.csv", "Species", "classification", 344, 6, 4),
        ("phoneme.csv", "6", "classification", 5404, 5, 0),
        ("mpg.csv", "mpg", "regression", 398, 7, 0),
        ("diamonds.csv", "price", "regression", 53_940, 6, 3),
    ],
)
def test_real_tables(name, target, task, count, numbers, categories):
    data = load(str(SHARED / name), target)
    assert (data.task, len(data.y)) == (task, count)
    assert sorted(data.columns.values()) == ["category"] * categories + ["number"] * numbers
