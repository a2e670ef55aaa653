"""Was joining worth it? The same training at each site alone, and on all data pooled."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from ecgfed_core import (
    HOLDING,
    MODEL,
    PREDICTIONS,
    Catalog,
    Cohort,
    Comparison,
    Difference,
    Holding,
    Observer,
    RunConfig,
    RunFile,
    RunFolder,
    assess,
    by_record,
    deal_sites,
    joining_entry,
    reopen_data,
    save_arrays,
    write_json,
)
from ecgfed_core.contracts import Aggregator, Fleet, Job, Predictions
from ecgfed_plugins.shared.workers import SiteSpec, count_workers, in_this_process, start_pool

ONLY_SITE, ALONE = "only", "alone"
OUTSIDE_EPSILON = (
    "The models trained alone and pooled drew noise of their own; epsilon does not cover their scores."
)


@dataclass(frozen=True)
class Baseline:
    """One model, trained on what these sites hold and then tested at each of them."""

    kind: str
    config: RunConfig
    folder: Path
    cohort: Path
    holdings: Mapping[str, Holding]

    @property
    def size(self) -> int:
        return sum(len(holding.train) for holding in self.holdings.values())


def add_baselines(job: Job) -> None:
    config, metrics = job.config, job.folder.read_metrics()
    if "baselines" in metrics and "joining" in metrics:
        return
    split, task, shape = config.split, config.task, config.shape
    folds = range(split.folds) if split.folds and split.fold is None else [split.fold]
    parts = {
        fold: job.folder if fold == split.fold else RunFolder(job.folder.folds / str(fold)) for fold in folds
    }
    baselines = list[Baseline]()
    for fold, part in parts.items():
        single = _unfederated(config.with_split(fold=fold))
        # It refuses a run of another version whose test sets these would not be.
        cohort, _ = reopen_data(part, single, Observer())
        holdings = deal_sites(cohort, single)
        for kind, held in [("pooled", holdings), *(("alone", {s: own}) for s, own in holdings.items())]:
            baselines.append(Baseline(kind, single, _scratch(job) / str(len(baselines)), cohort.folder, held))

    found: dict[str, dict[str, list[Predictions]]] = defaultdict(lambda: defaultdict(list))
    for baseline, tested in zip(baselines, _train_all(job, "Alone and pooled", baselines), strict=True):
        for site, predictions in tested.items():
            found[baseline.kind][site].append(predictions)

    def joined(parts: Iterable[Predictions]) -> Predictions:
        return by_record(task, Predictions.joined(list(parts)), shape)

    metrics["baselines"] = {
        kind: {
            "test": assess(task, joined(chain(*found[kind].values())), shape),
            "sites": {site: assess(task, joined(found[kind][site]), shape) for site in metrics["sites"]},
        }
        for kind in ("alone", "pooled")
    }
    metrics["joining"], sites = {}, [(part, part.read_metrics()["sites"]) for part in parts.values()]
    for site in (name for name, own in metrics["sites"].items() if own["test"]):
        used = joined(part.predictions_at(site, own[site].get("model") == "adapted") for part, own in sites)
        gain = Comparison(task, shape, used, joined(found["alone"][site])).summary()
        metrics["joining"][site] = joining_entry(task, site, gain)
    if metrics["privacy"] and OUTSIDE_EPSILON not in metrics["notes"]:
        metrics["notes"].append(OUTSIDE_EPSILON)
    write_json(job.folder.metrics, metrics)
    shutil.rmtree(_scratch(job))


def add_pooled_to_external_test(job: Job) -> None:
    """For each site that was left out, the other sites' data pooled."""
    metrics, baselines = job.folder.read_metrics(), dict[str, Baseline]()
    for site in (site for site, own in metrics.get("external", {}).items() if "pooled" not in own):
        single = _unfederated(job.config.leaving_out(site))
        cohort, _ = reopen_data(RunFolder(job.folder.external / site), single, Observer())
        holdings, folder = deal_sites(cohort, single), _scratch(job, "pooled") / site
        baselines[site] = Baseline(
            "pooled", single.with_split(leave_out=None), folder, cohort.folder, holdings
        )
    if not baselines:
        return
    for site, tested in zip(
        baselines, _train_all(job, "Pooled without a site", [*baselines.values()]), strict=True
    ):
        metrics["external"][site]["pooled"] = assess(job.config.task, tested[site], job.config.shape)
    write_json(job.folder.metrics, metrics)
    shutil.rmtree(_scratch(job, "pooled"))


def gain_over_training_alone(
    config: RunConfig, cohort: Cohort, holding: Holding, home: Path, used: Predictions
) -> Difference:
    """At a real site, which keeps that model in a run folder of its own under `home`."""
    # The server's initial model is a fruit of joining, and layers frozen at random would be no fair match.
    single = _unfederated(config).model_copy(update={"freeze": False})
    baseline = Baseline("alone", single, home / ALONE, cohort.folder, {ONLY_SITE: holding})
    return Comparison(config.task, cohort.shape, used, _train(baseline, tested=True)[ONLY_SITE]).summary()


def _scratch(job: Job, name: str = "baselines") -> Path:
    return job.folder.path.resolve() / name


def _train_all(job: Job, title: str, baselines: Sequence[Baseline]) -> list[dict[str, Predictions]]:
    workers = count_workers(getattr(job.config.runtime, "workers", None), job.config)
    with start_pool(workers, job.config, Observer()) as submit:
        job.observer.progress(title, 0, len(baselines))
        # Largest first, so that no worker is left with a long job at the end.
        promised = {own.folder: submit(_train, own) for own in sorted(baselines, key=lambda own: -own.size)}
        for done, future in enumerate(promised.values(), 1):
            future.result()
            job.observer.progress(title, done, len(baselines))
    return [promised[own.folder].result() for own in baselines]


def _unfederated(config: RunConfig) -> RunConfig:
    """With one site there is nothing to combine, to judge or to hide."""
    plain = {"aggregator": "fedavg", "suspension": {"enabled": False}, "transport": "plain"}
    alone = RunFile.of(plain, "baselines", Catalog()).assemble()
    changes = {point: getattr(alone, point) for point in plain}
    if config.train.batch_size == "all":  # With so few steps in a round, the aggregator's is the optimiser.
        for part in (part for part in config.aggregator.members() if isinstance(part, Aggregator)):
            changes |= {"aggregator": part} if type(part).step is not Aggregator.step else {}
    return config.model_copy(update=changes | {"baselines": False, "external_test": False})


def _train(baseline: Baseline, tested: bool = False) -> dict[str, Predictions]:
    """Through the same server and site as the run itself, so that only the data differs.

    If `tested`, its folder ends as that of a whole run, which `predict` takes.
    """
    from ecgfed_core import SERVER_NODE, gather, read_model, serve
    from ecgfed_plugins.shared.local_grid import LocalGrid

    config, folder, node = baseline.config, RunFolder(baseline.folder), SERVER_NODE + 1
    home, nothing = folder.sites / ONLY_SITE, np.arange(0)
    if not (folder.metrics if tested else home / PREDICTIONS).exists():
        parts = zip(*(vars(holding).values() for holding in baseline.holdings.values()), strict=True)
        train, validation, test = (np.sort(np.concatenate(rows)) for rows in parts)
        own = Holding(train, validation if config.task.is_tuned() else nothing, test if tested else nothing)
        folder.write_config(config, "baseline")
        spec = SiteSpec(ONLY_SITE, config, folder.run_id, home, home, baseline.cohort, own)
        grid = LocalGrid({node: spec}, in_this_process(Observer()))
        serve(Job(config, folder, Observer()), Fleet(grid, {ONLY_SITE: node}, folder.server))
        if tested:
            save_arrays(home / HOLDING, vars(own), {})
            gather(folder, config, config.shape)

    model, cohort = read_model(home / MODEL, config), Cohort.open(baseline.cohort)
    return {site: model.predictions(cohort, holding.test) for site, holding in baseline.holdings.items()}
