"""The result of a comparison: its findings, and the ways to show and save them."""

import dataclasses
import json
import os
from collections.abc import Callable
from typing import Any

import pandas as pd

from nonlin.comparison.files import as_record, replacing
from nonlin.comparison.findings import FORMAT, Estimate, Findings, Result

__all__ = ["FORMAT", "Comparison", "Estimate", "Result"]  # Pickles of format 1 find the records here.


class Comparison(Findings):
    _train: Callable[[str], Any] | None = None  # It holds the data, so it is not a field and is never stored.

    def fit_best(self, activation: str | None = None) -> Any:
        """Train the recommended network on all the rows, with the preparation and settings that were scored.

        The model's `predict` and `predict_proba` take rows as they were in X. `activation` picks another of
        those compared. A fixed test set stays out of the training.
        """
        if self._train is None:
            raise ValueError(
                "a stored result holds no rows to train on: run compare again, which its cache makes quick"
            )
        name = activation or self.recommended
        trained = [result.activation for result in self.results if result.failed_folds < self.folds]
        if not trained:
            raise ValueError("every run diverged, so there is no network to train")
        if name not in trained:
            raise ValueError(f"{name!r} is not among the activations that trained: {', '.join(trained)}")
        return self._train(name)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Comparison":
        """The result that `to_json` or `nonlin compare --json` wrote."""
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not JSON, as `nonlin compare --json` writes ({error})") from None
        if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it has format {content['format']!r}, but this nonlin reads {FORMAT}: upgrade")
        try:
            return cls(**vars(as_record(Findings, content)))
        except ValueError as error:
            raise ValueError(f"it is not a result of compare ({error})") from None

    def to_dict(self) -> dict[str, Any]:
        content = dataclasses.asdict(self)
        content["results"] = [{"activation": None} | result for result in content["results"]]
        return content

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def to_frame(self) -> pd.DataFrame:
        """A row for each activation."""
        frame = pd.DataFrame(self.to_dict()["results"]).drop(columns=["fold_scores", "curve"])
        frame.insert(4, "best", frame["activation"].isin(self.best))
        return frame

    def to_html(self) -> str:
        """The report: one page that needs no other file."""
        from nonlin.comparison.display import page

        return page.report(self)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(self.to_html().encode())

    def _repr_html_(self) -> str:
        from nonlin.comparison.display import page

        return page.summary(self)

    def __repr__(self) -> str:
        from nonlin.comparison.display import terminal

        return terminal.as_text(terminal.renderable(self))
