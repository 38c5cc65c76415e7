"""What the suite runs on. To cover another array library, subclass Subject and add it to SUBJECTS."""

from contextlib import nullcontext

import numpy as np

from tests.oracle.formats import FLOAT64, cast
from tests.support import gpu
from tests.support.apart import run_apart
from tests.support.paths import PATHS, use_path

from . import staged, tensors


class Subject:
    """One way of running nonlin, seen through NumPy arrays. `slack` multiplies the bounds."""

    one_in = 1  # A subject that is slow to compile runs only one case in so many, unless asked for all.

    def __init__(self, name, slack=1):
        self.name = name
        self.slack = slack

    def active(self):
        return nullcontext()

    def to_native(self, array):
        raise NotImplementedError

    def to_numpy(self, array):
        raise NotImplementedError

    def call(self, method, *args, **kwargs):
        """Run `method`, with any floating-point warning as an error."""

        def convert(argument):
            return self.to_native(argument) if isinstance(argument, np.ndarray) else argument

        with self.active(), np.errstate(all="raise"):
            result = method(*map(convert, args), **{key: convert(value) for key, value in kwargs.items()})
            return tuple(map(self.to_numpy, result)) if isinstance(result, tuple) else self.to_numpy(result)

    def check(self, expected, result, label):
        expected.check(result, f"{label} on {self.name}", self.slack)


class CodePath(Subject):
    """NumPy arrays on one of nonlin's code paths."""

    def __init__(self, name):
        super().__init__(name, slack=4 if name == "portable" else 1)

    def active(self):
        return use_path(self.name)

    def to_native(self, array):
        # Inputs are shared between tests, and no call here should write to them.
        view = array.view()
        view.flags.writeable = False
        return view

    def to_numpy(self, array):
        return np.asarray(array)


class Staged(Subject):
    """JAX or TensorFlow, through nonlin's methods or through the framework's own differentiation."""

    one_in = 48

    def __init__(self, framework, autodiff):
        super().__init__(f"{framework}_autodiff" if autodiff else framework, slack=4)
        self.framework, self.autodiff = framework, autodiff

    def call(self, method, *args, **kwargs):
        run = getattr(staged, f"on_{self.framework}")
        return run_apart(self.framework, run, method, args, kwargs, self.autodiff)

    def check(self, expected, result, label):
        # Both read a subnormal as zero. A float16 is widened first, so it is never one.
        size = np.abs(cast(expected.x, FLOAT64))
        flushed = (size > 0) & (size < np.finfo(np.promote_types(expected.x.dtype, np.float32)).tiny)
        super().check(expected.only(~flushed), result, label)


class Torch(Subject):
    """Tensors, on the kernels or on PyTorch's own operations, with gradients by autograd."""

    one_in = 8

    def __init__(self, portable):
        super().__init__("torch_portable" if portable else "torch", slack=4 if portable else 1)
        self.portable = portable

    def active(self):
        return use_path("portable") if self.portable else nullcontext()

    to_native, to_numpy = staticmethod(tensors.to_tensor), staticmethod(tensors.to_array)

    def call(self, method, *args, **kwargs):
        return super().call(tensors.through_autograd(method), *args, **kwargs)


class Triton(Subject):
    """Tensors on the Triton kernels: interpreted, or on the GPU under `make test-gpu`."""

    one_in = 24

    def __init__(self):
        super().__init__("triton", slack=4)

    def call(self, method, *args, **kwargs):
        return gpu.run_on_device(tensors.on_device, gpu.DEVICE, method, args, kwargs)


SUBJECTS = [CodePath(name) for name in PATHS]
SUBJECTS += [Staged(framework, autodiff) for framework in ("jax", "tensorflow") for autodiff in (False, True)]
SUBJECTS += [Torch(portable) for portable in (False, True)]
SUBJECTS += [Triton()]
