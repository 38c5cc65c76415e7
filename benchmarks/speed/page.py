"""Writes the page of one processor's results."""

from . import chart, suites
from .markdown import folded, grid, table
from .options import DTYPES
from .results import NONLIN, Summary, contested, grouped


def conditions(run):
    machine = run.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    own = [result.times[NONLIN] for result in run.results]
    spreads = sorted(timing.median / timing.least - 1 for timing in own)
    return (
        f"Measured on {machine['date']}, at commit {' and '.join(grouped(run.results, 'commit'))}: "
        f"{machine['cpu']}, {machine['system']}, "
        f"code path `{machine['backend']}`, {machine['threads']} thread; {versions}. "
        f"Each time is the least of up to {machine['rounds']}. nonlin's median timing was within "
        f"{spreads[len(spreads) * 9 // 10]:.0%} of its least in nine cases out of ten."
    )


def overview(results):
    rows = []
    for task, members in grouped(contested(results), "task").items():
        whole, by_dtype = Summary.of(members), grouped(members, "dtype")
        means = [Summary.of(by_dtype.get(dtype, [])).mean for dtype in DTYPES]
        compiled = sum("torch.compile" in result.times for result in members)
        rows.append(
            [
                task,
                whole.cases,
                compiled,
                whole.memory_bound,
                *map(_mean, [whole.mean, *means]),
                len(whole.losses),
            ]
        )
    header = ["Task", "Cases", "With torch.compile", "With †", "Mean", *DTYPES, "Slower"]
    return (
        "Geometric mean of the speed-ups, over the cases that have a peer and no †. Tensors and Keras "
        "are timed without a copy, so their means include cases that are memory-bound.\n\n"
    ) + table(header, rows)


def _mean(value):
    return "" if value is None else f"{value:.2f}"


def losses(results):
    """A row for each function that loses anywhere in a task."""
    rows = []
    for task, members in grouped(contested(results), "task").items():
        for lost in grouped(Summary.of(members).losses, "function").values():
            worst = lost[0]
            case = f"{worst.label}; {worst.dtype}; {worst.size:,}"
            rows.append([task, len(lost), case, f"{worst.speedup:.2f}" + worst.marks, worst.fastest_peer])
    return folded("Where nonlin is slower", table(["Task", "Cases", "The worst", "Speed-up", "Peer"], rows))


def by_function(results):
    """Forward in each dtype, and the other tasks in float32."""
    shown = [
        r for r in results if r.suite in suites.BY_FUNCTION and (r.suite == "forward" or r.dtype == "float32")
    ]
    return (
        "Forward in each dtype, and the other tasks in float32. Each is the "
        "geometric mean over the sizes and row lengths.\n\n"
    ) + grid(shown, "Function", "function", lambda r: r.dtype if r.suite == "forward" else r.task)


def faults(results, kind, title):
    """`kind` is "wrong" or "less_accurate". A peer's fault is shown once for each function and dtype."""
    rows = {
        (result.function, result.dtype, name): [result.label, result.group, name, fault]
        for result in reversed(results)
        for name, fault in getattr(result, kind).items()
    }
    count = sum(len(getattr(result, kind)) for result in results)
    header = ["Function", "Task", "Peer", "Fault"]
    return folded(f"{title}: {count}", table(header, sorted(rows.values()))) if rows else f"{title}: none."


def write(run, data):
    """The page and its chart go beside the file of data."""
    parts = [
        f"# Results: {run.machine['cpu']}, {run.machine['backend']}",
        f"`make bench` writes this page from [{data.name}]({data.name}). [Speed](../speed.md) has the "
        "findings, the method and the meaning of † and ‡.",
        conditions(run),
    ]
    if "forward, float32" in grouped(run.results, "group"):
        chart.draw(run, picture := data.with_suffix(".svg"))
        parts += [overview(run.results), losses(run.results)]
        parts += [faults(run.results, "less_accurate", "Results of peers that are timed, but less accurate")]
        parts += [faults(run.results, "wrong", "Results of peers that are left out as wrong")]
        parts += [f"![Each function's float32 speed-up over its fastest peer]({picture.name})"]
        parts += ["## By function", by_function(run.results)]
    by_suite = grouped(run.results, "suite")
    for name in suites.NAMES:
        if name in by_suite and name not in suites.BY_FUNCTION:
            suite = suites.load(name)
            parts += [f"## {suite.TITLE}", suite.section(by_suite[name])]
    data.with_suffix(".md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
