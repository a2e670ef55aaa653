"""Does suspension catch a broken site, and leave sound ones alone?

python -m benchmarks.suspension                       60 varied clean runs, and 36 with a spoilt site
python -m benchmarks.suspension --records             12 and 8 such runs of the tasks on whole records
python -m benchmarks.suspension RUN [KEY=VALUE]...    one run, clean at five seeds and spoilt in four ways
"""

import csv
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from statistics import median
from typing import Any

from benchmarks import faults
from benchmarks.varied_runs import FAMILIES, RECORD_FAMILIES, varied_record_run, varied_run
from ecgfed_core import load_config, run
from ecgfed_core.config.runfile import RunSpec
from ecgfed_core.config.tables import parse_overrides
from ecgfed_core.observer import Observer

SEEDS = range(5)
# The rules were chosen on the varied runs of seeds under 2000.
CLEAN_SEEDS, SPOILT_SEEDS = range(3000, 3060), range(4000, 4036)
FAULTS = ("shuffled", "noise")
ROUNDS_TO_CATCH = 4
QUICK = {"transport": "plain", "report": False, "runtime.workers": 1, "train.precision": "fp32"}

type Draw = Callable[[int], tuple[str, dict[str, Any], dict[str, Any]]]


@dataclass(frozen=True)
class Outcome:
    test: dict[str, Any]
    suspended: dict[str, list[int]]
    # The global model's last skill at the sites that had the data to measure it.
    measured: dict[str, float]

    def verdict_on(self, site: str) -> str:
        if site in self.suspended:
            return "caught"
        if site not in self.measured:
            return "too small to measure"
        peers = [skill for peer, skill in self.measured.items() if peer != site]
        return "missed" if peers and median(peers) >= 0.5 else "missed beside peers of skill under 0.5"

    def __str__(self) -> str:
        spans = [
            f"{site} in {len(rounds)} rounds from {rounds[0]}" for site, rounds in self.suspended.items()
        ]
        scores = f"accuracy {self.test['accuracy']:.4f}, balanced {self.test['balanced_accuracy']:.4f}"
        return f"{scores}, {len(self.measured)} sites measured, suspended: {'; '.join(spans) or 'nobody'}"


def measure(spec: RunSpec, overrides: dict[str, Any]) -> Outcome:
    with tempfile.TemporaryDirectory() as out:
        result = run(spec, overrides=overrides, out=out, plugins=[faults], observer=Observer())
        with (result.folder / "history.csv").open() as file:
            measured = {row["site"]: float(row["skill"]) for row in csv.DictReader(file) if row["skill"]}
    sites = result.metrics["sites"]
    suspended = {site: rounds for site, facts in sites.items() if (rounds := facts["suspended_rounds"])}
    return Outcome(result.metrics["test"], suspended, measured)


def clean_runs(draw: Draw, seeds: range) -> None:
    outcomes = []
    for seed in seeds:
        description, spec, overrides = draw(seed)
        outcomes.append(measure(spec, QUICK | overrides))
        print(f"clean, seed {seed}, {description}: {outcomes[-1]}", flush=True)
    wronged, measured = (
        sum(bool(own.suspended) for own in outcomes),
        sum(len(own.measured) for own in outcomes),
    )
    print(f"A site was suspended in {wronged} of {len(outcomes)} clean runs; {measured} sites were measured.")


def spoilt_runs(draw: Draw, seeds: range, families: int) -> None:
    counts: Counter[str] = Counter()
    for seed in seeds:
        description, spec, overrides = draw(seed)
        turn = seed // families
        fault, first = FAULTS[turn % 2], (1, 1, 4)[turn % 3]
        site = "site-1"
        if overrides["partitioner"]["name"] == "by_site":
            site = "ptbxl" if draw is varied_run else "north" if "dataset" in spec else "chapman_shaoxing"
        runtime = {"name": "faulty", "fault": fault, "first": first, "site": site, "workers": 1}
        outcome = measure(
            spec, QUICK | overrides | {"rounds": first - 1 + ROUNDS_TO_CATCH, "runtime": runtime}
        )
        verdict = outcome.verdict_on(site)
        print(
            f"{site} {fault} from round {first}, seed {seed}, {description}: {verdict}; {outcome}", flush=True
        )
        counts[verdict] += 1
        counts["sound sites suspended"] += len(outcome.suspended.keys() - {site})
    print(f"Within {ROUNDS_TO_CATCH} rounds:", ", ".join(f"{n} {what}" for what, n in sorted(counts.items())))


def one_run(name: str, *settings: str) -> None:
    base = parse_overrides(settings)
    for partitioner, seed in product(("label_skew", "dirichlet"), SEEDS):
        outcome = measure(name, base | {"partitioner": partitioner, "seed": seed})
        print(f"clean, {partitioner}, seed {seed}: {outcome}", flush=True)
    for fault, first in product(FAULTS, (1, load_config(name, overrides=base).rounds // 2)):
        outcome = measure(name, base | {"runtime": {"name": "faulty", "fault": fault, "first": first}})
        print(f"site-1 {fault} from round {first}, seed 0: {outcome}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--records"]:
        clean_runs(varied_record_run, CLEAN_SEEDS[:12])
        spoilt_runs(varied_record_run, SPOILT_SEEDS[:8], len(RECORD_FAMILIES))
    elif sys.argv[1:]:
        one_run(*sys.argv[1:])
    else:
        clean_runs(varied_run, CLEAN_SEEDS)
        spoilt_runs(varied_run, SPOILT_SEEDS, len(FAMILIES))
