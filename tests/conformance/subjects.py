"""What the suite runs on. To cover another array library, subclass Subject and add it to SUBJECTS."""

from contextlib import nullcontext

import numpy as np

from tests.support.paths import PATHS, use_path


class Subject:
    """One way of running nonlin, seen through NumPy arrays. `slack` multiplies the bounds."""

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


SUBJECTS = [CodePath(name) for name in PATHS]
