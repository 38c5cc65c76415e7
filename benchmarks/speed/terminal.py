"""Compact tables, printed as results arrive."""

from .results import COPY, NONLIN, PER_ELEMENT, Summary, contested, grouped

COLUMNS = (NONLIN, COPY, "NumPy", "PyTorch", "torch.compile", "JAX", "ONNX Runtime", "OpenVINO")


def row(label, size, cells, names):
    widths = [max(9, len(name) + 2) for name in names]
    return f"{label:<38}{size:>8}" + "".join(
        f" {cell:>{width}}" for cell, width in zip(cells, widths, strict=True)
    )


def number(value, spec):
    return "-" if value is None else format(value, spec)


def show(results):
    """Print each result as it is measured, and return them all."""
    shown, heading = [], None
    for result in results:
        usual = COLUMNS if result.unit == PER_ELEMENT else ()
        contestants = tuple(dict.fromkeys([*usual, *result.times]))
        names = (*contestants, "speed-up", "/ copy", "spread")
        if heading != (result.group, names):
            heading = (result.group, names)
            print(f"\n{result.group} ({result.unit})\n{row('', 'size', names, names)}")

        own = result.times.get(NONLIN)
        cells = [
            "WRONG" if name in result.wrong else number(result.least(name), ".3f") for name in contestants
        ]
        cells += [number(result.speedup, ".2f"), number(result.copies, ".2f")]
        cells.append(number(own and own.median / own.least - 1, ".0%"))
        extra = "".join(f"  {name} {value:g}" for name, value in result.extra.items())
        print(row(result.label, result.size, cells, names) + extra, flush=True)
        for name, fault in (result.wrong | result.less_accurate).items():
            print(f"    {name}{' is less accurate' * (name in result.less_accurate)}: {fault}")
        shown.append(result)
    return shown


def summarise(results):
    print()
    for group, members in grouped(contested(results), "group").items():
        line = Summary.of(members)
        losses = "".join(
            f"\n    {r.speedup:.2f}x {r.fastest_peer}: {r.label}, {r.size:,}" for r in line.losses
        )
        print(
            f"{group}: {line.cases} cases, {line.memory_bound} near a copy, the others "
            f"{number(line.mean, '.2f')}x the fastest peer; {len(line.losses)} slower{losses}"
        )
