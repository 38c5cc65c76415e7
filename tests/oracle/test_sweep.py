"""The float32 sweep visits every input, and its screen hides nothing."""

import json
import shutil

import numpy as np
import pytest

import nonlin
from benchmarks.accuracy import report
from benchmarks.accuracy.sweep import BINADE, Contender, chunks, sweep

from .curve import Curve
from .elementwise import ELEMENTWISE
from .formats import FLOAT32, FLOAT64, cast


def rounded_oracle(curve, spoil=lambda x, y: y, order=0):
    def run(x):
        results = [cast(y, FLOAT32) for y in curve.quick(cast(x, FLOAT64), order=1)]
        results[order] = spoil(x, results[order])
        return results

    return Contender(run)


@pytest.mark.parametrize("stride", [1, 251, 100_003])
def test_chunks_cover_a_binade(stride):
    bits = np.concatenate(list(chunks(511, stride))).view(np.uint32)
    assert np.array_equal(bits - np.uint32(511 * BINADE), np.arange(0, BINADE, stride, dtype=np.uint32))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("where", [-(2.0**-60), 2.0**-16, 1.0, 2.0**40])
@pytest.mark.parametrize("damage", [1 + 2.0**-19, np.nan])
def test_one_bad_result_is_found(where, damage, order):
    curve = Curve(ELEMENTWISE["mish"], {}, FLOAT32)
    contender = rounded_oracle(curve, lambda x, y: np.where(x == where, y * damage, y), order)
    sweep(curve, [contender], stride=4099, binades=[127, int(np.float32(where).view(np.uint32)) // BINADE])
    assert contender.worst[order].x == where
    assert contender.worst[order].error > 8
    assert contender.worst[1 - order].error <= 0.5


@pytest.mark.parametrize("where", [-(2.0**-60) * 1.37, 1.2345, 2.0**40 * 1.9])
def test_the_screen_finds_the_worst_of_all_inputs(where):
    def run(x):
        y = nonlin.mish(x)
        y.view(np.uint32)[x == where] += 7
        return y, np.where(x == np.nextafter(where, 0), np.float32(np.nan), nonlin.mish.derivative(x))

    where, contender = np.float32(where), Contender(run)
    sweep(
        Curve(ELEMENTWISE["mish"], {}, FLOAT32), [contender], binades=[int(where.view(np.uint32)) // BINADE]
    )
    assert [worst.x for worst in contender.worst] == [where, np.nextafter(where, 0)]
    assert 4 < contender.worst[0].error < 10


def test_results_are_merged_by_function_and_path(tmp_path):
    shutil.copy(report.DOCS / "accuracy.md", tmp_path)
    for name, path, stride, error in [
        ("mish", "avx2", 1, 2),
        ("elu", "avx2", 7, 1),
        ("mish", "generic", 7, 3),
    ]:
        contender = Contender(None)
        contender.worst[0].error, contender.worst[0].x = error, -1.5
        paths = {path: report.record(contender, stride, cpu="a CPU")}
        report.merge(name, {"params": {}, "measure": "ULP", "paths": paths, "peers": {}}, tmp_path)
    assert json.loads((tmp_path / "accuracy.json").read_text()).keys() == {"mish", "elu"}
    row = "| `mish` | ULP | 3.00 at -1.5 |  |  |  | **all** (avx2); 1 in 7 (generic) |"
    assert (tmp_path / "accuracy.md").read_text("utf-8").count(row) == 1
