"""The suites. To add one, write a module and name it here. A module has:

- `TITLE`, its heading in the docs;
- `run(options)`, which yields a `Result` for each thing it times, with the module's name as `suite`;
- `section(results)`, which turns those results into Markdown.

Those in `BY_FUNCTION` need only `run`: the page shows them together, a row for each function.
"""

import importlib

BY_FUNCTION = ("forward", "backward", "gated")
NAMES = (
    *BY_FUNCTION,
    "formulas",
    "overhead",
    "sweep",
    "scaling",
    "layers",
    "derivatives",
    "mlp",
    "comparison",
    "startup",
    "pytorch",
    "models",
    "training",
    "jitted",
    "keras_layers",
)


def load(name):
    return importlib.import_module(f"{__name__}.{name}")
