"""Makes Ctrl-C end the `nonlin` command with one line while it is still importing its libraries.

Python imports the whole package before the command's first line runs, so the package imports this
module first. In any other program it does nothing.
"""

import os
import signal
import sys


def _quit(*_: object) -> None:
    # An exception would not do: libraries that are being imported swallow it, or turn it into another.
    os.write(2, b"nonlin: interrupted\n")
    os._exit(130)


def end_startup() -> None:
    """From here on Ctrl-C raises KeyboardInterrupt, so that the command can stop its workers."""
    if signal.getsignal(signal.SIGINT) is _quit:
        signal.signal(signal.SIGINT, signal.default_int_handler)


# What stands before the arguments is the script's path, or the module's name after -m.
_program = os.path.basename(sys.orig_argv[-len(sys.argv) :][0]) if sys.orig_argv else ""
if _program in ("nonlin", "nonlin.exe") and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _quit)
