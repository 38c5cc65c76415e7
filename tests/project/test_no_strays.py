"""The tests' own processes end with the run."""

import subprocess
import sys

import psutil
import pytest

from tests.support.docs import ROOT

SCRIPT = """
import os, subprocess, sys
from tests.support import reaper
reaper.watch_this_process()
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"]).pid, flush=True)
input()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_takes_its_descendants_with_it(killed):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=ROOT, **pipes) as run:
        descendant = psutil.Process(int(run.stdout.readline()))
        assert descendant.is_running()
        if killed:
            run.kill()
        run.communicate(b"\n", timeout=60)  # The output ends only when all who share it have gone.
    assert run.returncode != 0 if killed else run.returncode == 0
