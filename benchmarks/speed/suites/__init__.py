"""The suites. To add one, write a module and name it here. A module has:

- `TITLE`, its heading in the docs;
- `run(options)`, which yields a `Result` for each thing it times, with the module's name as `suite`;
- `section(results)`, which turns those results into Markdown.
"""

import importlib

NAMES = (
    "forward",
    "backward",
    "gated",
    "formulas",
    "overhead",
    "sweep",
    "mlp",
    "comparison",
    "startup",
    "pytorch",
    "jitted",
)


def load(name):
    return importlib.import_module(f"{__name__}.{name}")
