"""Time nonlin beside its peers.

With no options, run every suite and rewrite this processor's page in docs/results, with its chart and data.
With any filter, print to the terminal only, unless --publish is given too.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

from . import machine, peers, suites, terminal
from .options import DTYPES, Options
from .results import NONLIN, Run

DOCS = Path(__file__).resolve().parents[2] / "docs" / "results"
PATHS = ("avx512", "avx2", "generic", "portable")


def comma_list(choices=None, convert=str):
    def items(text):
        values = tuple(convert(item) for item in text.split(","))
        for value in values:
            if choices and value not in choices:
                raise argparse.ArgumentTypeError(f"{value!r} is not one of {', '.join(choices)}")
        return values

    return items


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return int(text)


def make_parser():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed", description=__doc__, argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add("--only", type=comma_list(), help="functions, such as mish,silu, or all")
    add("--suite", dest="suites", type=comma_list(suites.NAMES), help=",".join(suites.NAMES))
    add("--dtype", dest="dtypes", type=comma_list(DTYPES), help=",".join(DTYPES))
    add("--sizes", type=comma_list(convert=positive), help="element counts, such as 30000,1000000")
    add("--peers", type=comma_list(peers.MODULES), help=",".join(peers.MODULES))
    add("--path", choices=PATHS, help="nonlin's code path; avx2 also limits the peers, as far as they allow")
    add("--threads", type=positive, help=f"threads for every contestant (default {Options.threads})")
    add("--rounds", type=positive, help=f"interleaved timings of each (default {Options.rounds})")
    add("--publish", action="store_true", help="put a filtered run's results among the stored ones")
    add("--render", action="store_true", help="rewrite the pages from the stored data; time nothing")
    add(
        "--stored",
        action="store_true",
        help="print the stored results of the suites and functions; time nothing",
    )
    return parser


def render(path):
    from . import page  # Loads Matplotlib, which a filtered run does not need.

    page.write(Run.load(path), path)
    print(f"Wrote {path.with_suffix('.md')}")


def store(run, is_whole):
    path = DOCS / f"{machine.file_name(run.machine)}.json"
    DOCS.mkdir(exist_ok=True)
    (run if is_whole or not path.exists() else Run.load(path).updated(run)).save(path)
    return path


def main():
    parser = make_parser()
    arguments = vars(parser.parse_args())
    rendering, stored, publishing = (arguments.pop(name, False) for name in ("render", "stored", "publish"))
    options = Options(**arguments)
    if rendering or stored:
        for path in sorted(DOCS.glob("*.json")):
            if rendering:
                render(path)
            else:
                print(path.stem)
                results = [r for r in Run.load(path).results if r.suite in options.suites]
                terminal.summarise(terminal.show(r for r in results if options.selects(r.function)))
        return
    if options.threads > len(machine.ALL_CPUS):
        parser.error(f"--threads {options.threads}: this process has {len(machine.ALL_CPUS)} CPUs")
    started, commit = time.perf_counter(), machine.commit()
    machine.prepare(options.threads, options.path)

    results = []
    for name in options.suites:
        results += terminal.show(suites.load(name).run(options))
    if not results:
        parser.error("nothing matches these filters")
    terminal.summarise(results)
    print(f"Took {time.perf_counter() - started:.0f} s")

    if failures := [result for result in results if NONLIN in result.wrong]:
        sys.exit("nonlin gave wrong answers: " + ", ".join(sorted({result.label for result in failures})))
    if publishing or options == Options():
        run = Run(machine.describe(options), [replace(result, commit=commit) for result in results])
        render(store(run, is_whole=options == Options()))


if __name__ == "__main__":
    main()
