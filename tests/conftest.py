import os

import pytest
from hypothesis import settings

from tests.support import reaper
from tests.support.paths import PATHS, use_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers are among the descendants.
        reaper.watch_this_process()


@pytest.fixture(params=PATHS)
def path(request):
    with use_path(request.param) as name:
        yield name
