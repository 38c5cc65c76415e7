"""Decodes a compressed table in a process of its own, and stops it if it grows past the limits.

A file of a few kilobytes can decode to gigabytes in many ways that its header does not show, such as
one long text that is repeated in every cell. The libraries cannot be told to stop, and calamine
aborts the process when memory runs out.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil

from nonlin.comparison.tables import decoder, limits

_SECONDS_BETWEEN_CHECKS = 0.01


@contextlib.contextmanager
def decoded(kind: str, path: Path, *arguments: str) -> Iterator[IO[bytes]]:
    """A temporary file with what `decoder.py` wrote for this "parquet" or "workbook" file."""
    # -P keeps this folder's numbers.py from hiding the standard library's.
    command = [sys.executable, "-P", decoder.__file__, kind, str(path), *arguments]
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE) as process:
            try:
                complaint = _wait_within_limits(process, output)
            finally:
                process.kill()
        if process.returncode:
            reason = complaint.decode(errors="replace").strip().partition("\n")[0] or "decoding it failed"
            raise ValueError(f"the file is not readable as {path.suffix[1:]}: {reason}")
        output.seek(0)
        yield output


def _wait_within_limits(process: subprocess.Popen[bytes], output: IO[bytes]) -> bytes:
    """Returns the process's standard error."""
    while True:
        complaint = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            complaint = process.communicate(timeout=_SECONDS_BETWEEN_CHECKS)[1]
        limits.check_decoded(os.fstat(output.fileno()).st_size)
        if complaint is not None:
            return complaint
        with contextlib.suppress(psutil.NoSuchProcess):
            # On Windows, a virtual environment's python.exe starts the real interpreter as its child.
            started = psutil.Process(process.pid)
            limits.check_decoding_memory(max(p.memory_info().rss for p in (started, *started.children())))
