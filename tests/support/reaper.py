"""Ends every process that a run of the tests started, when the run ends or is killed.

Pools outlive a parent that does not exit in the ordinary way, and xdist's workers do not. So a run
marks its environment, which its descendants inherit, and a separate process waits for it to end.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import uuid


def watch_this_process():
    mark = f"NONLIN_TEST_RUN_{uuid.uuid4().hex.upper()}"
    # In a session of its own, Ctrl-C does not reach it.
    reaper = subprocess.Popen([sys.executable, __file__, mark], stdin=subprocess.PIPE, start_new_session=True)
    os.environ[mark] = "1"
    atexit.register(reaper.communicate)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reaper.stdin.close)


def _reap(mark):
    import psutil

    run = psutil.Process().parent()
    sys.stdin.read()  # This returns when the run closes the pipe, or dies.
    ended = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            # A resource tracker ends by itself, once it has cleaned up after the others.
            if (
                process != run
                and mark in process.environ()
                and "resource_tracker" not in str(process.cmdline())
            ):
                process.kill()
                ended.append(process)
    psutil.wait_procs(ended, timeout=2)


if __name__ == "__main__":
    _reap(sys.argv[1])
