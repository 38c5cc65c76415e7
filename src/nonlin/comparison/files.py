"""Writing a file so that it is never seen half written, and reading records from one."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

_T = TypeVar("_T")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file, which takes the path's place only if the block ends without an error."""
    destination = Path(path).expanduser()
    if destination.exists() and not destination.is_file():  # A device or a pipe must not be replaced.
        with destination.open("wb") as file:
            yield file
        return
    destination = destination.resolve()  # A link goes on pointing at the file.
    partial = destination.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if destination.exists():
            shutil.copymode(destination, partial)
        partial.replace(destination)
    except OSError as error:
        if error.errno:
            error.filename, error.filename2 = os.fspath(path), None  # The user knows no other name.
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def as_record(kind: type[_T], content: Any) -> _T:
    """A dataclass from parsed JSON. The ValueError for a missing key or a wrong type names the first."""
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_python(content)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'its content'}: {first['msg']}") from None
