"""Writes a run's figures into docs/speed.md, between its markers."""

from . import chart, suites
from .markdown import folded, ratio, table
from .results import NEAR_COPY, NONLIN, grouped, summaries

START, END = "<!-- results: start -->", "<!-- results: end -->"


def conditions(run):
    machine = run.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    own = [result.times[NONLIN] for result in run.results]
    spreads = sorted(timing.median / timing.least - 1 for timing in own)
    return (
        f"Measured on {machine['date']}: {machine['cpu']}, {machine['system']}, "
        f"code path `{machine['backend']}`, {machine['threads']} thread; {versions}. "
        f"Each time is the least of {machine['rounds']}. nonlin's median timing was within "
        f"{spreads[len(spreads) * 9 // 10]:.0%} of its least in nine cases out of ten."
    )


def overview(results):
    header = ["Task", "Cases", "Geometric mean", f"2x, or within {NEAR_COPY}x of a copy", "Slower", "Worst"]
    rows = [
        [
            *(line.group, line.cases, f"{line.mean:.2f}", line.at_goal, line.losses),
            f"{ratio(line.worst)} ({line.worst.label}; {line.worst.size:,}; {line.worst.fastest_peer})",
        ]
        for line in summaries(results)
    ]
    return "Speed-up over the fastest peer, in the cases that have one:\n\n" + table(header, rows)


def exclusions(results):
    rows = [
        [result.label, result.group, f"{result.size:,}", name, fault]
        for result in results
        for name, fault in result.wrong.items()
    ]
    if not rows:
        return "No peer was excluded for a wrong answer."
    header = ["Function", "Task", "Elements", "Peer", "Fault"]
    return folded(f"Peers excluded for a wrong answer: {len(rows)}", table(header, rows))


def write(run, docs):
    chart.draw(run, docs / "speed.svg")
    parts = [
        conditions(run),
        overview(run.results),
        "![Each function's float32 speed-up over its fastest peer](speed.svg)",
        exclusions(run.results),
    ]
    for name, results in grouped(run.results, "suite").items():
        suite = suites.load(name)
        parts += [f"### {suite.TITLE}", suite.section(results)]

    path = docs / "speed.md"
    before, rest = path.read_text(encoding="utf-8").split(START)
    _, after = rest.split(END)
    path.write_text("\n\n".join([before + START, *parts, END + after]), encoding="utf-8")
