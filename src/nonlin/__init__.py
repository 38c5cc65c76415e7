"""Activation functions written once, differentiated and compiled: fast, and accurate on every float."""

from typing import TYPE_CHECKING

from nonlin import ops
from nonlin.backends.cpu.threads import get_num_threads, set_num_threads
from nonlin.backends.selection import backend
from nonlin.catalogue import get, names
from nonlin.function import Activation, activation

__version__ = "0.1.0"
__all__ = ["Activation", "activation", "backend", "get", "get_num_threads", "names", "ops", "set_num_threads"]

if TYPE_CHECKING:  # Editors cannot run the registry, so they read the families themselves.
    from nonlin.catalogue.gated import *  # noqa: F403
    from nonlin.catalogue.rectifiers import *  # noqa: F403
    from nonlin.catalogue.rowwise import *  # noqa: F403
    from nonlin.catalogue.self_gated import *  # noqa: F403
    from nonlin.catalogue.shrinking import *  # noqa: F403
    from nonlin.catalogue.sigmoids import *  # noqa: F403
    from nonlin.catalogue.smooth import *  # noqa: F403
else:
    globals().update({name: get(name) for name in names()})
    __all__ += names()
