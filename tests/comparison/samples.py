"""Small made-up tables, and quick ways to compare on them."""

import csv
import io

import numpy as np
from typer.testing import CliRunner

import nonlin
from nonlin.cli.commands import app

HEADER = ["length", "mass", "site", "kind"]
QUICK = ["--activations", "relu,tanh", "--steps", "10", "--folds", "3", "--hidden", "4", "--jobs", "1"]
QUICK += ["--no-references"]


def rows(count=40):
    random = np.random.default_rng(0)
    return [
        [
            f"{random.normal(index % 2, 1):.2f}",
            str(random.integers(500, 3000)),
            ["north", "south", "forêt"][index % 3],
            ["moss", "fern"][index % 2],
        ]
        for index in range(count)
    ]


def as_csv(table, **dialect):
    output = io.StringIO()
    csv.writer(output, **{"lineterminator": "\n"} | dialect).writerows(table)
    return output.getvalue()


def checkerboard(count=120, seed=0):
    """Two classes that no straight line separates."""
    x = np.random.default_rng(seed).normal(size=(count, 2))
    return x, (x[:, 0] * x[:, 1] > 0).astype(int)


def quick(X, y, activations=("relu", "tanh"), **options):
    own = {} if "model" in options else {"steps": 10, "hidden_layer_sizes": 4}
    own |= {"hidden_layer_sizes": None} if callable(options.get("network")) else {}
    own |= {"cv": 3} if "test" not in options else {"seeds": 2}
    usual = {"n_jobs": 1, "progress": False, "references": False}
    return nonlin.compare(X, y, activations, **usual | own | options)


def numbers(comparison):
    """Everything but the times."""
    return [{**result, "seconds": None} for result in comparison.results]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
