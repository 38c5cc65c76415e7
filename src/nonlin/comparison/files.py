"""Writing a file so that it is never seen half written, and reading records from one."""

import contextlib
import errno
import functools
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

_T = TypeVar("_T")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file, which takes the path's place only if the block ends without an error."""
    destination = Path(os.path.expanduser(path))
    if destination.exists() and not destination.is_file():  # A device or a pipe must not be replaced.
        with destination.open("wb") as file:
            yield file
        return
    destination = destination.resolve()  # A link goes on pointing at the file.
    partial = destination.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        old = destination.stat() if destination.exists() else None
        # Renaming needs only the folder's permission, and root may write to anything, so both are checked.
        if old and not (old.st_mode & 0o222 and os.access(destination, os.W_OK)):
            raise PermissionError(errno.EACCES, "the file is read-only")
        # Whoever opens a file can go on reading it, so it is private until it has the old one's permissions.
        with open(partial, "xb", opener=functools.partial(os.open, mode=0o600 if old else 0o666)) as file:
            if old:
                _copy_permissions(old, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(destination)
    except OSError as error:
        if error.errno:
            error.filename, error.filename2 = os.fspath(path), None  # The user knows no other name.
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):  # Windows has no owners of this kind.
        for owner in (-1, old.st_uid):  # Any member may set the group, but only root the owner.
            with contextlib.suppress(OSError):
                os.chown(path, owner, old.st_gid)
    path.chmod(stat.S_IMODE(old.st_mode))


def as_record(kind: type[_T], content: Any) -> _T:
    """A dataclass from parsed JSON. The ValueError for a missing key or a wrong type names the first."""
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_python(content)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'its content'}: {first['msg']}") from None
