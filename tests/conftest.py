import gc
import os

import pytest
from hypothesis import settings

from tests.support import reaper
from tests.support.paths import PATHS, use_path
from tests.support.repeats import mark_repeats

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# There is a worker for each core, so a thread that spins while it waits takes time from another test.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")
# The frameworks and the cases are millions of objects. Searching them for garbage took a tenth of the run.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers are among the descendants.
        reaper.watch_this_process()


@pytest.hookimpl(tryfirst=True)  # Before -m reads the marks.
def pytest_collection_modifyitems(items):
    mark_repeats(items)
    gc.freeze()


@pytest.fixture(params=PATHS)
def path(request):
    with use_path(request.param) as name:
        yield name
