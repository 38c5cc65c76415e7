"""`nonlin compare`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from nonlin.cli import output
from nonlin.cli.formulas import Formulas, Imports
from nonlin.startup import end_startup

if TYPE_CHECKING:
    from nonlin.comparison.dataset import Dataset

_TABLE, _EXPERIMENT, _RUNNING = "The table", "The experiment", "Running"


def _option(panel: str, text: str, metavar: str | None = None, *names: str) -> object:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


def compare(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="TABLE", help="A CSV, TSV, Parquet, xlsx, xls or ods file, or digits.")
    ],
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="What to predict: a name, or a position from 1.")
    ] = None,
    activations: Annotated[str | None, Option(metavar="LIST", help="Such as relu,mish,swish:beta=2.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write an HTML page.", callback=output.with_home)
    ] = None,
    save: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Train the recommended network on all rows, for `predict`.",
            callback=output.with_home,
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")] = False,
    imports: Imports = None,
    drop: Annotated[list[str] | None, _option(_TABLE, "Leave a column out. Repeatable.", "COLUMN")] = None,
    number: Annotated[
        list[str] | None, _option(_TABLE, "Use a column as numbers. Repeatable.", "COLUMN")
    ] = None,
    category: Annotated[
        list[str] | None, _option(_TABLE, "Use a column as labels. Repeatable.", "COLUMN")
    ] = None,
    header: Annotated[bool | None, _option(_TABLE, "Whether there is a header, if that is unclear.")] = None,
    decimal: Annotated[str | None, _option(_TABLE, "The decimal mark, if that is unclear.", ".|,")] = None,
    sheet: Annotated[str | None, _option(_TABLE, "The sheet of a workbook.", "NAME")] = None,
    task: Annotated[str | None, _option(_EXPERIMENT, "classification or regression.", "NAME")] = None,
    metric: Annotated[
        str | None,
        _option(_EXPERIMENT, "accuracy, balanced_accuracy, log_loss, roc_auc, r2, rmse or mae.", "NAME"),
    ] = None,
    group: Annotated[
        str | None, _option(_EXPERIMENT, "Keep rows that share its value together.", "COLUMN")
    ] = None,
    ordered: Annotated[
        bool, _option(_EXPERIMENT, "Rows are in time order: always test on later ones.", None, "--ordered")
    ] = False,
    folds: Annotated[int | None, _option(_EXPERIMENT, "The number of folds.", "N")] = None,
    test: Annotated[str | None, _option(_EXPERIMENT, "A fixed test set, in place of folds.", "TABLE")] = None,
    seeds: Annotated[int | None, _option(_EXPERIMENT, "Repeats for the test set. Default: 5.", "N")] = None,
    hidden: Annotated[
        str | None, _option(_EXPERIMENT, "Hidden layers' sizes. Default: 64,64. 64x50 is 50 of 64.", "LIST")
    ] = None,
    steps: Annotated[int | None, _option(_EXPERIMENT, "Training steps for each network.", "N")] = None,
    init: Annotated[
        str | None,
        _option(_EXPERIMENT, "Initial weights: auto (default), glorot, gain, orthogonal or siren.", "NAME"),
    ] = None,
    seed: Annotated[int, _option(_EXPERIMENT, "For folds, weights and batches. Default: 0.", "N")] = 0,
    references: Annotated[
        bool, _option(_EXPERIMENT, "Also score a linear model and boosted trees. Default: yes.")
    ] = True,
    jobs: Annotated[int, _option(_RUNNING, "Workers. Default: one for each core.", "N", "--jobs", "-j")] = -1,
    scheduler: Annotated[str | None, _option(_RUNNING, "Run on this Dask cluster.", "ADDRESS")] = None,
    cache: Annotated[
        Path | None, _option(_RUNNING, "Keep finished runs here, and reuse them.", "DIR")
    ] = None,
) -> None:
    """Train a network with each activation, and say which is best, or that it is a tie.

    A table may have up to 100 MB, 500,000 rows, 2,000 columns and 10,000,000 cells.
    """
    try:
        with output.plain_errors():
            from nonlin import comparison
            from nonlin.comparison.display import terminal
            from nonlin.comparison.loading import load, load_test_set

            end_startup()
            formulas = Formulas(context, imports)
            if report is not None:
                _check_report(report)
            if save is not None:
                _check_save(save, [source] if test is None else [source, test], report)
            if ordered and group is not None:
                output.fail("--ordered and --group split the rows in different ways: choose one")
            # A table whose target is named has a header, so --no-header can only be about the test set.
            is_for_test_set = header is False and test is not None and not (target or "").isdecimal()
            data = load(
                source,
                target,
                group=group,
                task=task,
                kinds=_kinds(drop=drop, number=number, category=category),
                header=None if is_for_test_set else header,
                decimal=decimal,
                sheet=sheet,
            )
            if test is not None:
                data = load_test_set(data, test, header=header, decimal=decimal)
            result = comparison.compare(
                data,
                activations=None if activations is None else formulas.listed(activations),
                metric=metric,
                cv=_in_time_order(folds, data) if ordered else folds,
                seeds=seeds,
                seed=seed,
                hidden_layer_sizes=_sizes(hidden),
                steps=steps,
                init=init,
                references=references,
                n_jobs=jobs,
                scheduler=scheduler,
                cache=cache,
            )
            if as_json:
                print(result.to_json())
            else:
                output.show(terminal.renderable(result))
            if report is not None:
                result.save_report(report)
                output.say(f"Wrote {report}")
            if save is not None:
                result.fit_best().save(save)
                output.say(f"Wrote {save}: {result.recommended}, trained on all {result.rows:,} rows")
    except KeyboardInterrupt:
        advice = "the same command goes on from here" if cache else "with --cache DIR, finished runs are kept"
        output.fail(f"interrupted; {advice}", 130)


def _check_report(report: Path) -> None:
    if report.suffix.lower() not in (".html", ".htm") and report.is_file():
        output.fail(f"{report} exists and is not an HTML page, so the report will not replace it")
    output.check_destination(report)


def _check_save(path: Path, inputs: list[str], report: Path | None) -> None:
    from nonlin.comparison.models.model_file import is_model_file

    output.check_destination(path, keep=inputs)
    if report is not None and report.resolve() == path.resolve():
        output.fail("--save and --report name the same file")
    if path.is_file() and path.stat().st_size and path.suffix != ".nonlin" and not is_model_file(path):
        output.fail(f"{path} exists and is not a model, so it will not be replaced")


def _kinds(**columns: list[str] | None) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for kind, names in columns.items():
        for name in names or ():
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(f"{name!r} is given to both --{kinds[name]} and --{kind}")
    return kinds


def _in_time_order(folds: int | None, data: "Dataset") -> object:
    from sklearn.model_selection import TimeSeriesSplit

    from nonlin.comparison.leaks import dates

    rows = len(data.y)
    if problem := dates.disorder(data.dates, data.kept_rows):
        raise ValueError(
            f"--ordered tests on later rows, but {problem}: sort them from the oldest, or --drop a column "
            "of dates that does not give their order"
        )
    if folds is not None and not 2 <= folds < rows:
        raise ValueError(f"with --ordered, --folds must be at least 2 and below the {rows} rows, not {folds}")
    return TimeSeriesSplit(folds or 10)


def _sizes(listing: str | None) -> list[int] | None:
    if listing is None:
        return None
    runs = [re.fullmatch(r" *(\d+)(?:x([1-9]\d{0,3}))? *", part) for part in listing.split(",")]
    if not all(runs):
        raise ValueError(
            "--hidden takes whole numbers with commas between, such as 64,64, or 64x50 for 50 layers of 64, "
            f"not {listing!r}"
        )
    return [int(run[1]) for run in runs if run for _ in range(int(run[2] or 1))]
