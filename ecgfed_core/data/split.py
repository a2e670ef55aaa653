"""Which site holds each example, and whether for training, validation or testing."""

import hashlib
import json
from dataclasses import dataclass, replace

import numpy as np

from ecgfed_core.config import RunConfig, Split
from ecgfed_core.contracts import EXACT_COUNTS
from ecgfed_core.data.cohort import Cohort
from ecgfed_core.data.recording import Integers
from ecgfed_core.errors import EcgfedError, counted, did_you_mean
from ecgfed_core.seeds import stream

# Where a deployed site notes its split, which no seed can tell.
HOLDING = "holding.safetensors"


@dataclass(frozen=True)
class Holding:
    """One site's examples, as rows of a cohort. Only `test` may hold unlabelled ones."""

    train: Integers
    validation: Integers
    test: Integers

    def labelled(self, cohort: Cohort) -> Holding:
        """With unlabelled examples in `test` alone."""
        train, validation = (rows[cohort.labelled[rows]] for rows in (self.train, self.validation))
        return Holding(train, validation, self.test)

    def tuning(self, split: Split) -> Integers:
        """The rows whose scores set thresholds."""
        return np.union1d(self.train, self.validation) if split.tune_on == "training" else self.validation

    def in_external_test(self, left_out: bool) -> Holding:
        """The site that is left out is tested on all that it holds, and the others on nothing."""
        none, everything = self.test[:0], np.sort(np.concatenate([self.train, self.validation, self.test]))
        return Holding(none, none, everything) if left_out else replace(self, test=none)

    def digest(self, cohort: Cohort, split: Split) -> str:
        """Of what is trained on. Where patients are kept whole, it is the same however a record is cut."""
        records = cohort.records[self.train]
        digest = hashlib.sha256(json.dumps([cohort.record_names[row] for row in np.unique(records)]).encode())
        if split.by != "patient":
            digest.update(np.stack([records, cohort.samples[self.train]]).astype("<i8").data)
        return digest.hexdigest()


def deal_sites(cohort: Cohort, config: RunConfig) -> dict[str, Holding]:
    """Share a cohort among simulated sites, each of which then splits what it holds."""
    split, partitioner = config.split, config.partitioner
    units = cohort.patients if split.by == "patient" else np.arange(len(cohort.targets))
    pool, fixed_test = _named_rows(cohort, config)
    present, first_row, unit_of_row = np.unique(units[pool], return_index=True, return_inverse=True)
    origins = [cohort.record_sites[record] for record in cohort.records[pool[first_row]].tolist()]
    names = partitioner.site_names(origins)
    if split.leave_out and split.leave_out not in names:
        raise EcgfedError(
            f"split.leave_out: no site '{split.leave_out}'. {did_you_mean(split.leave_out, names)}"
        )
    way_out = "Use fewer sites or more records."
    if len(present) < len(names):
        raise EcgfedError(
            f"There are {len(names)} sites, but only {counted(len(present), split.by)} to deal. {way_out}"
        )
    by_row = config.task.counts(cohort.targets[pool], cohort.shape)
    counts = np.zeros((len(present), by_row.shape[1]), np.int64)
    np.add.at(counts, unit_of_row, by_row)
    for problem in config.task.data_problems(counts.sum(0), cohort.shape):
        raise EcgfedError(problem)
    site_of_row = partitioner.deal(counts, origins, stream(config.seed, "deal"))[unit_of_row]
    if split.folds and (most := np.bincount(site_of_row[first_row]).max()) < split.folds:
        raise EcgfedError(
            f"split.folds is {split.folds}, but no site has over {most} {split.by}s. Use fewer folds."
        )
    site_of_test_row = np.unique(units[fixed_test], return_inverse=True)[1] % len(names)

    holdings = {}
    for site, name in enumerate(names):
        own = split_site(cohort, config, pool[site_of_row == site], site)
        test = fixed_test[site_of_test_row == site] if split.named else own.test
        own = own.in_external_test(name == split.leave_out) if split.leave_out else replace(own, test=test)
        holdings[name] = own.labelled(cohort)
        if not len(holdings[name].train) and name != split.leave_out:
            raise EcgfedError(f"{name} is left with nothing to train on. {way_out}")
    if (split.test or split.named or split.folds) and not any(len(own.test) for own in holdings.values()):
        raise EcgfedError(f"No site has a {split.by} to spare for testing. {way_out}")
    return holdings


def split_site(cohort: Cohort, config: RunConfig, rows: Integers, site: int) -> Holding:
    """How the site in that place among the run's splits these rows, whether simulated or deployed."""
    units = cohort.patients if config.split.by == "patient" else np.arange(len(cohort.targets))
    # With a diagnosis for each record, a few cases can be all there are, so they are spread evenly. Not
    # where counts are private: the test set's would then give the training set's away.
    stratified = cohort.shape.unit == "record" and not config.rules_out(EXACT_COUNTS)
    strata = np.zeros_like(cohort.records)
    if stratified:
        strata[rows] = config.task.strata(cohort.targets[rows], cohort.shape)
    return split_rows(rows, units, strata, config.split, stream(config.seed, "split", site))


def split_independently(cohort: Cohort, config: RunConfig, rows: Integers, site: int) -> Holding:
    """By a lot for each patient that no other patient can move. The shares then hold only on average."""
    split = config.split
    lots = [stream(config.seed, "role", site, patient).random() for patient in cohort.record_patients]
    roles = np.digitize(lots, [split.test, split.test + split.validation])[cohort.records[rows]]
    return Holding(train=rows[roles == 2], validation=rows[roles == 1], test=rows[roles == 0])


def split_rows(
    rows: Integers, units: Integers, strata: Integers, split: Split, rng: np.random.Generator
) -> Holding:
    """Split one site's rows, keeping units whole. Training is served first, then testing."""
    distinct, first_row = np.unique(units[rows], return_index=True)
    order = distinct[_spread(strata[rows[first_row]], rng)]
    if split.folds:
        test = np.array_split(order, split.folds)[split.fold or 0]
    else:
        test = order[: min(_how_many(0 if split.named else split.test, len(order)), len(order) - 1)]
    rest = order[~np.isin(order, test)]
    validation = max(0, min(_how_many(split.validation, len(order)), len(rest) - 1))
    return Holding(
        *(rows[np.isin(units[rows], part)] for part in (rest[validation:], rest[:validation], test))
    )


def _spread(strata: Integers, rng: np.random.Generator) -> Integers:
    """A random order in which every stretch has the strata in their overall proportions."""
    shuffled, places = rng.permutation(len(strata)), np.zeros(len(strata))
    for stratum in np.unique(strata):
        own = strata[shuffled] == stratum
        places[own] = (np.arange(own.sum()) + rng.random()) / own.sum()
    return shuffled[np.argsort(places)]


def _how_many(fraction: float, total: int) -> int:
    return max(1, round(fraction * total)) if fraction else 0


def _named_rows(cohort: Cohort, config: RunConfig) -> tuple[Integers, Integers]:
    """The rows to deal, and those that a named split reserves for testing."""
    if config.split.named is None:
        return np.arange(len(cohort.targets)), np.arange(0)
    named = config.dataset.named_splits()[config.split.named]
    train, test = (np.isin(cohort.record_names, list(names)) for names in (named.train, named.test))
    return np.flatnonzero(train[cohort.records]), np.flatnonzero(test[cohort.records])
