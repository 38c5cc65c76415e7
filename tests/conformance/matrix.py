"""Parametrisation over function, dtype and subject."""

import zlib

import pytest

import nonlin
from tests.oracle.formats import DTYPES

from .subjects import SUBJECTS


def registered(kind, definitions):
    """nonlin's functions of one kind. test_registry.py fails for any that this has to leave out."""
    return [name for name in nonlin.names() if nonlin.get(name).kind == kind and name in definitions]


def matrix(names, dtypes=DTYPES, *, rotate=False):
    """Run a test for each name, dtype and subject. One worker takes each name, and reuses its oracle.

    Compiling is most of the suite's time. With `rotate`, each subject takes one dtype in turn, and only every
    second name if there are many. The other cases are marked slow. The turns differ from test to test, so
    that a function's methods together still meet the subjects and the dtypes.
    """
    return lambda test: _parametrized(test.__name__, names, dtypes, rotate)(test)


def sampled(subject, *case):
    """The marks of a case: slow, unless it is among the fixed few that a costly subject always runs."""
    return [pytest.mark.slow] if zlib.crc32(repr((*case, subject.name)).encode()) % subject.one_in else []


def _parametrized(test, names, dtypes, rotate):
    cases = []
    for n, name in enumerate(names):
        turn = n + zlib.crc32(test.encode())
        for d, dtype in enumerate(dtypes):
            for s, subject in enumerate(SUBJECTS):
                marks = [pytest.mark.xdist_group(name), *sampled(subject, test, name, str(dtype))]
                sits_out = len(names) > 4 and (turn + s) % 2
                if rotate and (sits_out or (turn + s) // 2 % len(dtypes) != d):
                    marks.append(pytest.mark.slow)
                cases.append(
                    pytest.param(name, dtype, subject, marks=marks, id=f"{name}-{dtype}-{subject.name}")
                )
    return pytest.mark.parametrize(("name", "dtype", "subject"), cases)
