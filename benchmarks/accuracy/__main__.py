"""Measure worst float32 errors against the float64 oracle, and update docs/accuracy.md."""

import argparse
import platform
import re
import sys
from pathlib import Path

import numpy as np

import nonlin
from tests.conformance.subjects import CodePath
from tests.oracle.curve import Curve
from tests.oracle.elementwise import ELEMENTWISE
from tests.oracle.formats import FLOAT32
from tests.support.paths import PATHS

from . import report
from .peers import peers
from .sweep import Contender, sweep


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", help="elementwise functions (default: all)")
    parser.add_argument("--path", action="append", choices=PATHS, help="repeatable (default: the one in use)")
    parser.add_argument("--inputs", choices=("all", "sample"), default="all", help="default: all")
    # A prime, so that a sample meets every pattern of low bits.
    parser.add_argument("--stride", type=int, default=251, help="a sample is one float in this many")
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch and JAX")
    parser.add_argument("--no-write", action="store_true", help="print the results and leave docs/ alone")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in ELEMENTWISE]:
        parser.error(f"not an elementwise function: {', '.join(unknown)}")
    if arguments.stride < 1:
        parser.error("--stride must be at least 1")
    return arguments


def cpu_name():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def contender(name, params):
    function = nonlin.get(name)
    return Contender(lambda x: (function(x, **params), function.derivative(x, **params)))


def measure_function(name, subjects, stride, peer_stride):
    """One function's entry in the results, and whether it keeps the contract."""
    params = ELEMENTWISE[name].parameter_sets[0]
    curve = Curve(ELEMENTWISE[name], params, FLOAT32)
    ours = {subject: contender(name, params) for subject in subjects}
    for subject, on_path in ours.items():
        with subject.active():
            sweep(curve, [on_path], stride)

    found = peers(name, params) if peer_stride else {}
    theirs = {label: Contender(run, finite_only=True) for label, (_, run) in found.items()}
    if theirs:
        sweep(curve, theirs.values(), peer_stride)

    contract = curve.expect(np.ones(1, FLOAT32), order=1)
    entry = {
        "params": params,
        "measure": contract[0].measure,
        "paths": {subject.name: report.record(c, stride, cpu=cpu_name()) for subject, c in ours.items()},
        "peers": {
            label: report.record(c, peer_stride, version=found[label][0]) for label, c in theirs.items()
        },
    }
    return entry, all(
        worst.error <= subject.slack * expected.bound
        for subject, c in ours.items()
        for worst, expected in zip(c.worst, contract, strict=True)
    )


def main():
    arguments = parse_arguments()
    subjects = [CodePath(path) for path in arguments.path or [nonlin.backend()]]
    stride = 1 if arguments.inputs == "all" else arguments.stride
    peer_stride = None if arguments.no_peers else arguments.stride
    nonlin.set_num_threads(1)  # Calls are short, and the other threads would spin between them.
    broken = []
    for name in arguments.names or ELEMENTWISE:
        entry, passed = measure_function(name, subjects, stride, peer_stride)
        for label, result in (entry["paths"] | entry["peers"]).items():
            value, derivative = (report.describe(result[order]) for order in ("value", "derivative"))
            print(f"{name:17}{label:9}{entry['measure']:>5}: {value:32}derivative: {derivative}", flush=True)
        if not arguments.no_write:
            report.merge(name, entry)
        if not passed:
            broken.append(name)
    if broken:
        sys.exit(f"Outside the contract: {', '.join(broken)}")


if __name__ == "__main__":
    main()
