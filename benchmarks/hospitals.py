"""A disease that one hospital recorded: the `hospitals` runs, scored within that hospital.

python -m benchmarks.hospitals [RUN]... [KEY=VALUE]... [--stand-in] [--seeds N...] [--out DIR]

Every patient is a test patient in one fold, so try ideas with `--stand-in`. In HUCA's place it puts a site of
the same size from the 2021 Challenge, with incomplete RBBB in the place of Brugada. Runs resume from `--out`.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ecgfed_core import hookimpl, run
from ecgfed_core.api import Result
from ecgfed_core.config.tables import parse_overrides
from ecgfed_core.contracts import Dataset
from ecgfed_core.observer import Observer
from ecgfed_plugins.dataset.challenge2021 import Challenge2021
from ecgfed_plugins.dataset.challenge_sources import codes
from ecgfed_plugins.dataset.diagnoses import IndexRow

RUNS = ("hospitals", "hospitals-single-label", "hospitals-fedavg")
CASES, CONTROLS = 76, 287


class SmallSite(Challenge2021):
    """The first cases and controls of one label, as many as HUCA has."""

    name = "small_site"

    def _index(self, observer: Observer) -> Iterator[IndexRow]:
        rows = list(super()._index(observer))
        yield from islice((row for row in rows if row.labels), CASES)
        yield from islice((row for row in rows if not row.labels), CONTROLS)


@hookimpl
def register_datasets(register: Callable[[type[Dataset]], None]) -> None:
    register(SmallSite)


class Problem(NamedTuple):
    disease: str
    hospital: str
    overrides: dict[str, Any]


BRUGADA = Problem("Brugada", "brugada_huca", {})
STAND_IN = Problem(
    "IRBBB",
    "small_site-ptb-xl",
    {
        "plugin_files": [__file__],
        "dataset": [
            {"name": "small_site", "sites": ["ptb-xl"], "diagnoses": {"IRBBB": codes("IRBBB")}},
            {"name": "cinc", "per_class": 200},
        ],
        "classes": ["RBBB", "IRBBB"],
    },
)


def figures_of(result: Result, problem: Problem) -> dict[str, tuple[float, list[float] | None]]:
    """Each with its 95% interval. Every patient is called at the threshold of the fold that tested them."""
    within, overall = result.metrics["sites"][problem.hospital]["test"], result.metrics["test"]
    recall = "recall" if result.config.task.targets == "class" else "sensitivity"
    wanted = {
        "AUROC": (within, problem.disease, "auroc"),
        "recall": (within, problem.disease, recall),
        "specificity": (within, problem.disease, "specificity"),
        "RBBB recall": (overall, "RBBB", recall),
        "RBBB specificity": (overall, "RBBB", "specificity"),
    }
    return {
        title: (scores["per_class"][label][key], scores["intervals"]["per_class"][label][key])
        for title, (scores, label, key) in wanted.items()
    }


def shown(title: str, value: float, ends: list[float] | None = None) -> str:
    return f"{title} {value:.3f}" + (" ({:.2f} to {:.2f})".format(*ends) if ends else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help=f"KEY=VALUE, or any of: {', '.join(RUNS)}")
    parser.add_argument("--stand-in", action="store_true", help="For the multi-label run.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    problem = STAND_IN if arguments.stand_in else BRUGADA
    settings = parse_overrides(word for word in arguments.words if "=" in word)
    names = [word for word in arguments.words if "=" not in word] or [RUNS[0]]
    known = RUNS[:1] if arguments.stand_in else RUNS
    if unknown := [name for name in names if name not in known]:
        parser.error(f"it cannot run {unknown[0]}; choose from {', '.join(known)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            print(f"{name}: {problem.disease} within {problem.hospital}, and RBBB at all sites")
            seeds = []
            for seed in arguments.seeds:
                overrides = problem.overrides | settings | {"seed": seed}
                out = (arguments.out or Path(scratch)) / f"{problem.disease}-{name}-{seed}"
                result = run(name, overrides=overrides, out=out, resume=True, observer=Observer())
                seeds.append(figures_of(result, problem))
                row = ", ".join(shown(title, *figure) for title, figure in seeds[-1].items())
                print(f"  seed {seed}: {row}; {result.metrics['seconds']:.0f} s", flush=True)
            means = (shown(title, float(np.mean([own[title][0] for own in seeds]))) for title in seeds[0])
            print(f"  mean: {', '.join(means)}")


if __name__ == "__main__":
    main()
