"""Which site holds each beat, and whether for training, validation or testing."""

from dataclasses import dataclass

import numpy as np

from ecgfed_core.config import RunConfig, Split
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.recording import Integers
from ecgfed_core.errors import EcgfedError
from ecgfed_core.seeds import stream


@dataclass(frozen=True)
class Holding:
    """One site's beats, as rows of a cohort."""

    train: Integers
    validation: Integers
    test: Integers


def deal_sites(cohort: Cohort, config: RunConfig) -> dict[str, Holding]:
    """Share a cohort among simulated sites, each of which then splits what it holds."""
    split, sites = config.split, config.partitioner.sites
    units = cohort.patients if split.by == "patient" else np.arange(len(cohort.labels))
    pool, fixed_test = _named_rows(cohort, config)
    present, unit_of_row = np.unique(units[pool], return_inverse=True)
    if len(present) < sites:
        raise EcgfedError(
            f"partitioner.sites is {sites}, but the data has {len(present)} {split.by}(s) to deal. "
            "Use fewer sites or more records" + (', or split.by = "beat".' if split.by == "patient" else ".")
        )
    counts = np.zeros((len(present), len(cohort.shape.classes)), np.int64)
    np.add.at(counts, (unit_of_row, cohort.labels[pool]), 1)
    site_of_row = config.partitioner.deal(counts, stream(config.seed, "deal"))[unit_of_row]
    site_of_test_row = np.unique(units[fixed_test], return_inverse=True)[1] % sites

    holdings = {}
    for site in range(sites):
        holding = split_rows(pool[site_of_row == site], units, split, stream(config.seed, "split", site))
        if split.named:
            holding = Holding(holding.train, holding.validation, fixed_test[site_of_test_row == site])
        holdings[f"site-{site}"] = holding
    if (split.test or split.named) and not any(len(holding.test) for holding in holdings.values()):
        raise EcgfedError(
            f"No site has a {split.by} to spare for testing. Use fewer sites or more records"
            + (', or split.by = "beat".' if split.by == "patient" and not split.named else ".")
        )
    return holdings


def split_rows(rows: Integers, units: Integers, split: Split, rng: np.random.Generator) -> Holding:
    """Split one site's rows, keeping units whole. Training is served first, then testing."""
    order = rng.permutation(np.unique(units[rows]))
    spare = len(order) - 1
    test = min(_how_many(0 if split.named else split.test, len(order)), spare)
    validation = min(_how_many(split.validation, len(order)), spare - test)
    parts = (order[test + validation :], order[test : test + validation], order[:test])
    return Holding(*(rows[np.isin(units[rows], part)] for part in parts))


def _how_many(fraction: float, total: int) -> int:
    return max(1, round(fraction * total)) if fraction else 0


def _named_rows(cohort: Cohort, config: RunConfig) -> tuple[Integers, Integers]:
    """The rows to deal, and those that a named split reserves for testing."""
    if config.split.named is None:
        return np.arange(len(cohort.labels)), np.arange(0)
    named = config.dataset.named_splits()[config.split.named]
    train, test = (np.isin(cohort.record_names, list(names)) for names in (named.train, named.test))
    return np.flatnonzero(train[cohort.records]), np.flatnonzero(test[cohort.records])
