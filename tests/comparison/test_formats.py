"""Workbooks and Parquet files: they read as a CSV file does, and cannot exhaust memory."""

import decimal
import io
import threading
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nonlin.comparison import dataset
from nonlin.comparison.loading import load
from nonlin.comparison.tables import decoder, limits

TABLES = Path(__file__).parent / "tables"  # One table of generated numbers, saved in several ways.
CLEAN = pd.read_csv(TABLES / "clean.csv")
ROWS = len(CLEAN)


def assert_is_the_clean_table(data):
    assert sorted(data.features.T.tolist()) == sorted(CLEAN[["a", "b", "c"]].to_numpy().T.tolist())
    assert data.y.tolist() == (CLEAN["y"] != CLEAN["y"][0]).tolist()
    assert (data.target, data.columns) == ("y", dict.fromkeys("abc", "number"))


@pytest.mark.parametrize("target", ["y", "4"])
@pytest.mark.parametrize("name", sorted(path.name for path in TABLES.iterdir()))
def test_every_format_reads_alike(name, target):
    data = load(str(TABLES / name), target)
    assert_is_the_clean_table(data)
    assert not data.left_out


def test_a_sheet_keeps_its_row_numbers_and_whole_headings_and_a_hidden_one_is_passed_over(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    for sheet in (book.active, book.create_sheet("old")):
        for number, row in enumerate([[2020, "b", "c", "y"], *CLEAN.to_numpy().tolist()], 4):
            for column, cell in enumerate(row, 3):
                sheet.cell(number, column, cell)
    book["old"].sheet_state, book["old"]["C9"] = "hidden", "#REF!"
    book.save(path)
    assert list(load(str(path), "y").columns) == ["2020", "b", "c"]
    with pytest.raises(ValueError, match="row 9, column '2020': '#REF!'"):
        load(str(path), "y", sheet="old")
    with pytest.raises(ValueError, match="no sheet 'new', only 'Sheet', 'old'"):
        load(str(path), "y", sheet="new")


def test_the_parquet_decoder_reads_on_one_thread(tmp_path, monkeypatch, capsysbinary):
    """Any other thread could still hold Python's bytes when the decoder exits, and that aborts it."""
    readers = set()

    class Watched(io.FileIO):
        def read(self, *size):
            readers.add(threading.get_ident())
            return super().read(*size)

    CLEAN.to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(decoder, "open", Watched, raising=False)
    decoder.decode_parquet(str(tmp_path / "t.parquet"))
    assert capsysbinary.readouterr().out and readers == {threading.get_ident()}


@pytest.mark.parametrize("index", [None, np.arange(ROWS) ** 2, pd.RangeIndex(ROWS, name="n")])
def test_only_a_named_index_is_a_column(tmp_path, index):
    (CLEAN if index is None else CLEAN.set_axis(index)).to_parquet(tmp_path / "t.parquet")
    assert_is_the_clean_table(load(str(tmp_path / "t.parquet"), "5" if hasattr(index, "name") else "4"))


def test_parquet_columns_of_odd_types_do_not_stop_the_rest(tmp_path):
    counts, path = list(range(ROWS)), tmp_path / "t.parquet"
    odd = {
        "list": pa.array([[i % 2] for i in counts]),
        "struct": pa.array([{"k": i} for i in counts]),
        "map": pa.array([[("k", i)] for i in counts], pa.map_(pa.string(), pa.int8())),
        "far date": pa.array([10**8 + i for i in counts], pa.date32()),
        "far time": pa.array([2**62 + i for i in counts], pa.timestamp("ms")),
        "zone": pa.array(counts, pa.timestamp("s", "Nowhere/Town")),
        "nanoseconds": pa.array(counts, pa.time64("ns")),
        "not utf-8": pa.array([b"\xff%d" % i for i in counts]).view(pa.string()),
        "bytes": pa.array([b"\xff%d" % i for i in counts]),
        "uuid": pa.array([b"%16d" % i for i in counts], pa.uuid()),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((ROWS, 2, 2))),
        "null": pa.nulls(ROWS),
    }
    pq.write_table(pa.table(CLEAN.to_dict("list") | odd), path)
    data = load(str(path), "y")
    assert_is_the_clean_table(data)
    assert data.left_out.keys() == odd.keys()
    with pytest.raises(ValueError, match="column 'list' has the type list<"):
        load(str(path), "list")


def test_parquet_numbers_of_odd_types_are_numbers(tmp_path):
    values = np.arange(ROWS) % 7 / 4
    numbers = {
        "half": pa.array(values.astype(np.float16)),
        "decimal": pa.array(map(decimal.Decimal, values)),
        "duration": pa.array((1000 * values).astype(int), pa.duration("ms")),
    }
    pq.write_table(pa.table(numbers | {"y": CLEAN["y"]}), tmp_path / "t.parquet")
    assert load(str(tmp_path / "t.parquet"), "y").features.T.tolist() == [values.tolist()] * 3


def test_a_frames_columns_of_odd_types_do_not_stop_the_rest():
    lists = pd.array([[1]] * ROWS, pd.ArrowDtype(pa.list_(pa.int8())))
    frame = CLEAN.assign(z=CLEAN["a"] * 1j, sets=[{i} for i in range(ROWS)], lists=lists)
    data = dataset.from_arrays(frame, "y", None, None, None, own_model=False)
    assert_is_the_clean_table(data)
    assert data.left_out == dict.fromkeys(("z", "sets", "lists"), "unsupported type")


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(limits, "MOST_DECODED_BYTES", 20_000_000)
    monkeypatch.setattr(limits, "MOST_DECODING_MEMORY", 300_000_000)


@pytest.mark.parametrize(("length", "message"), [(16_000, "limit of 20 MB"), (2_000_000, "300 MB of memory")])
def test_a_small_parquet_file_that_decodes_to_gigabytes(tmp_path, low_limits, length, message):
    text = pa.DictionaryArray.from_arrays(np.zeros(500_000, np.int32), ["x" * length])
    pq.write_table(pa.table({"text": text}), tmp_path / "t.parquet", store_schema=False)
    with pytest.raises(ValueError, match=message):
        load(str(tmp_path / "t.parquet"), "text")


def write_ods(path, rows, columns, text):
    with zipfile.ZipFile(TABLES / "clean.ods") as source, zipfile.ZipFile(path, "w") as archive:
        for name in ("mimetype", "META-INF/manifest.xml"):
            archive.writestr(name, source.read(name))
        archive.writestr(
            "content.xml",
            f'<table:table table:name="s"><table:table-row table:number-rows-repeated="{rows}">'
            f'<table:table-cell table:number-columns-repeated="{columns}" office:value-type="string">'
            f"<text:p>{text}</text:p></table:table-cell></table:table-row></table:table>",
        )
    return str(path)


def test_a_small_workbook_that_decodes_to_gigabytes(tmp_path, low_limits, monkeypatch):
    with pytest.raises(ValueError, match="300 MB of memory"):
        load(write_ods(tmp_path / "t.ods", 400_000, 20, "x" * 1000), "1")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="limit"):
        load(str(tmp_path / "t.xlsx"), "1")
    monkeypatch.setattr(limits, "MOST_CELLS", 1000)
    with pytest.raises(ValueError, match="sheets are over the limit of 1,000 cells"):
        load(write_ods(tmp_path / "t.ods", 10_000, 20, "x"), "1")
