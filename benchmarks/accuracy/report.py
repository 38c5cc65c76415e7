"""Results as data in docs/accuracy.json, and as the table in docs/accuracy.md."""

import json
import math
from pathlib import Path

import numpy as np

DOCS = Path(__file__).resolve().parents[2] / "docs"
_START, _END = "<!-- results -->", "<!-- end of results -->"
_ORDERS = {"value": "Values", "derivative": "First derivatives"}
_PEERS = ("PyTorch", "JAX")


def record(contender, stride, **details):
    """One contender's result. Numbers are strings, since JSON has no infinity or NaN."""
    worst = [
        {"error": f"{w.error:.4g}", "x": w.x if w.x is None else str(np.float32(w.x))}
        for w in contender.worst
    ]
    return {"stride": stride, **details, **dict(zip(_ORDERS, worst, strict=True))}


def merge(name, entry, docs=DOCS):
    """Store one function's results over its earlier ones, path by path, and rewrite the table."""
    data, page = docs / "accuracy.json", docs / "accuracy.md"
    results = json.loads(data.read_text("utf-8")) if data.exists() else {}
    earlier = results.get(name, {})
    results[name] = entry | {key: earlier.get(key, {}) | entry[key] for key in ("paths", "peers")}
    data.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n", "utf-8")
    before, rest = page.read_text("utf-8").split(_START)
    page.write_text(f"{before}{_START}\n\n{tables(results)}\n\n{_END}{rest.split(_END)[1]}", "utf-8")


def describe(worst):
    error = float(worst["error"])
    if worst["x"] is None:
        return "0"
    size = "not finite" if math.isinf(error) else f"{error:.2f}" if error < 100 else f"{error:.2g}"
    return f"{size} at {worst['x']}"


def _coverage(paths):
    groups = {}
    for path, result in sorted(paths.items()):
        groups.setdefault(result["stride"], []).append(path)
    return "; ".join(
        f"{'**all**' if stride == 1 else f'1 in {stride}'} ({', '.join(names)})"
        for stride, names in sorted(groups.items())
    )


def _row(name, entry, order):
    # The portable path has wider bounds, so it would hide the others if it shared their column.
    compiled = {path: result for path, result in entry["paths"].items() if path != "portable"}
    worst = max(compiled.values(), key=lambda result: float(result[order]["error"]), default=None)
    results = [worst, entry["paths"].get("portable"), *map(entry["peers"].get, _PEERS)]
    cells = [describe(result[order]) if result else "" for result in results]
    if order == "value":
        cells = [entry["measure"], *cells, _coverage(entry["paths"])]
    params = ", ".join(f"{key}={value:g}" for key, value in entry["params"].items())
    return [f"`{name}`" + (f" ({params})" if params else ""), *cells]


def _provenance(results):
    entries = results.values()
    cpus = sorted({result["cpu"] for entry in entries for result in entry["paths"].values()})
    peers = {(label, r["version"], r["stride"]) for entry in entries for label, r in entry["peers"].items()}
    sampled = [
        f"{label} {version} was run on 1 input in {stride}." for label, version, stride in sorted(peers)
    ]
    return " ".join([f"Measured on {', '.join(cpus)}.", *sampled])


def tables(results):
    sections = [_provenance(results)]
    for order, title in _ORDERS.items():
        header = ["nonlin", "nonlin, portable", *_PEERS]
        header = ["Function", *(["Measure", *header, "Inputs checked"] if order == "value" else header)]
        rows = [header, ["---"] * len(header), *(_row(*item, order) for item in sorted(results.items()))]
        sections += [f"### {title}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(sections)
