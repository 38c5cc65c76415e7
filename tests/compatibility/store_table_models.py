"""Writes table models, as files and as pickles, and the answers that they gave, into a folder.

Run it with the release to be tested against, as `python -m tests.compatibility.store_table_models FOLDER`.
Files that are stored already must never be written again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import nonlin

ROW = np.arange(240)
X = pd.DataFrame(
    {
        "size": np.sin(ROW).round(2),
        "member": ROW % 3 == 0,
        "rare": (ROW == 7).astype(int),
        "dose": pd.Categorical(np.array([0.1, 0.2, 0.7, 0.3])[ROW % 4]),
        "share": [f"{10 + row * 7 % 23 * 0.37:.2f}%" for row in ROW],
        "income": np.where(ROW % 50 == 9, np.nan, 20_000 + ROW * 37 % 101 * 100),
        "town": [f"t{row % 110}" for row in ROW],
    }
)
# In each list of classes, the first to appear is not the first in sorted order.
TARGETS = {
    "three_classes": np.array(["oak", "ash", "yew"])[np.digitize(X["size"], [0.3, 0.8])],
    "two_classes": np.where(X["member"], "yes", "no"),
    "regression": 50 + 10 * X["size"].to_numpy() + 5 * X["member"].to_numpy(),
    "large_offset": 1.7e9 + 100 * X["size"].to_numpy(),
}


def answers_of(model):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    common = {"cv": 2, "n_jobs": 1, "references": False, "progress": False}
    models = {
        name: nonlin.compare(X, y, ["tanh"], steps=300, hidden_layer_sizes=3, **common).fit_best()
        for name, y in TARGETS.items()
    }
    for name, model in models.items():
        model.save(folder / f"{name}.nonlin")
    models["pipeline"] = nonlin.compare(
        X, TARGETS["two_classes"], ["tanh"], model=lambda f: LogisticRegression(), **common
    ).fit_best()
    (folder / "models.pickle").write_bytes(pickle.dumps(models))
    np.savez_compressed(folder / "answers.npz", **{name: answers_of(one) for name, one in models.items()})
