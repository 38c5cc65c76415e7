"""A driver for an H100 that is not there. Calls take Triton's real route, as far as the launch itself."""

import contextlib
import functools
import re
import subprocess
import tempfile
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

_SHARED_MEMORY = 227 * 1024


class Launched(NamedTuple):
    ptx: str
    cubin: bytes
    arguments: list  # Each with the type that the kernel was compiled to take.
    programs: int
    source: str

    def instructions(self):
        return set(re.findall(r"^\s+(?:@\S+ )?([a-z][\w.:]+)\s", self.ptx, re.MULTILINE))

    def dump(self, option):
        import triton

        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.cubin)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def stack_bytes(self):
        """What each thread spills from its registers."""
        return int(re.search(r"STACK:(\d+)", self.dump("--dump-resource-usage"))[1])


_launched = []


def _launcher(source, metadata):
    def launch(programs, y, z, stream, kernel, packed, described, enter, leave, *arguments):
        assert (y, z) == (1, 1)
        typed = list(zip(source.signature.values(), arguments, strict=True))
        _launched.append(Launched(*kernel, typed, programs, source.fn.src))

    return launch


@functools.cache
def _install():
    import triton
    from triton.backends.compiler import GPUTarget

    compiled = {}

    def remember(**event):
        compiled.update(
            {k.kernel: k.asm["ptx"] for k in event["fn"].jit_function.device_caches[0][0].values()}
        )

    triton.knobs.runtime.jit_post_compile_hook = remember
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": _SHARED_MEMORY},
        load_binary=lambda name, cubin, shared, device: ("module", (compiled[cubin], cubin), 0, 0, 1024),
        unload_module=lambda module: None,
    )
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        launcher_cls=_launcher,
        utils=utils,
    )
    triton.runtime.driver.set_active(driver)


@contextlib.contextmanager
def launches():
    """Collects what calls on CPU tensors would launch. Their results are left unwritten."""
    from nonlin.adapters.torch import cuda

    _install()
    found = []
    with mock.patch.object(cuda, "_obstacle", lambda device: None):
        _launched.clear()
        yield found
        found += _launched
