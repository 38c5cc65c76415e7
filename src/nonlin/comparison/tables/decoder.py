"""The program that decodes a workbook or Parquet file to standard output. `decoding.py` runs it.

It imports nothing from nonlin, so that it starts quickly.
"""

import pickle
import sys
from typing import Any


def decode_parquet(path: str) -> None:
    """Write the table as an Arrow stream."""
    import pyarrow.ipc
    import pyarrow.parquet

    with open(path, "rb") as file:
        # Reading ahead takes another thread, which aborts the process if it is still busy when Python exits.
        stored = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        with pyarrow.ipc.new_stream(sys.stdout.buffer, stored.schema_arrow) as stream:
            for batch in stored.iter_batches(batch_size=1024, use_threads=False):
                stream.write_batch(batch)


def decode_workbook(path: str, most_cells: str, wanted: str | None = None) -> None:
    """Pickle every sheet's name, and the numbered rows of the wanted sheet or of all visible ones.

    Past `most_cells` cells it writes None.
    """
    import python_calamine as calamine

    def plain(cell: Any) -> Any:
        if isinstance(cell, calamine.CellError):
            return cell.value
        return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell

    with open(path, "rb") as file:
        book = calamine.load_workbook(file)
    sheets: dict[str, list[tuple[int, list[Any]]]] = {}
    cells_left = int(most_cells)
    for about in book.sheets_metadata:
        visible = about.visible == calamine.SheetVisibleEnum.Visible
        if about.typ != calamine.SheetTypeEnum.WorkSheet or not (about.name == wanted if wanted else visible):
            continue
        sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
        sheets[about.name] = []
        for number, row in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
            if row.count(None) < len(row):
                while row[-1] is None:
                    row.pop()
                if (cells_left := cells_left - len(row)) < 0:
                    return pickle.dump(None, sys.stdout.buffer)
                sheets[about.name].append((number, list(map(plain, row))))
    pickle.dump((book.sheet_names, sheets), sys.stdout.buffer)


if __name__ == "__main__":
    try:
        {"parquet": decode_parquet, "workbook": decode_workbook}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
