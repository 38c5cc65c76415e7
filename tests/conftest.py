import os

import pytest
from hypothesis import settings

from tests.support.paths import PATHS, use_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=PATHS)
def path(request):
    with use_path(request.param) as name:
        yield name
