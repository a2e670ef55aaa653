"""Was joining worth it? The same training at each site alone, and on all data pooled."""

import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ecgfed_core import (
    MODEL,
    PREDICTIONS,
    Catalog,
    Cohort,
    Holding,
    Observer,
    RunConfig,
    RunFile,
    RunFolder,
    assess,
    by_record,
    deal_sites,
    reopen_data,
    write_json,
)
from ecgfed_core.contracts import Aggregator, Fleet, Job, Predictions
from ecgfed_plugins.shared.workers import SiteSpec, count_workers, in_this_process, start_pool

ONLY_SITE = "only"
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
    if "baselines" in metrics:
        return
    scratch, split = job.folder.path.resolve() / "baselines", config.split
    baselines = list[Baseline]()
    for fold in range(split.folds) if split.folds and split.fold is None else [split.fold]:
        single = _unfederated(config.model_copy(update={"split": split.model_copy(update={"fold": fold})}))
        trained = job.folder if fold == split.fold else RunFolder(job.folder.folds / str(fold))
        # It refuses a run of another version whose test sets these would not be.
        cohort, _ = reopen_data(trained, single, Observer())
        holdings = deal_sites(cohort, single)
        for kind, held in [("pooled", holdings), *(("alone", {s: own}) for s, own in holdings.items())]:
            baselines.append(Baseline(kind, single, scratch / str(len(baselines)), cohort.folder, held))

    found: dict[str, dict[str, list[Predictions]]] = defaultdict(lambda: defaultdict(list))
    baselines.sort(key=lambda baseline: -baseline.size)
    workers = count_workers(getattr(config.runtime, "workers", None), config)
    with start_pool(workers, config, Observer()) as submit:
        for done, (baseline, future) in enumerate([(own, submit(_train, own)) for own in baselines]):
            job.observer.progress("Alone and pooled", done, len(baselines))
            for site, predictions in future.result().items():
                found[baseline.kind][site].append(predictions)
    job.observer.progress("Alone and pooled", len(baselines), len(baselines))

    def scores(parts: list[Predictions]) -> dict[str, object]:
        task, shape = config.task, cohort.shape
        return assess(task, by_record(task, Predictions.joined(parts), shape), shape)

    metrics["baselines"] = {
        kind: {
            "test": scores([part for parts in found[kind].values() for part in parts]),
            "sites": {site: scores(found[kind][site]) for site in metrics["sites"]},
        }
        for kind in ("alone", "pooled")
    }
    metrics["notes"] += [OUTSIDE_EPSILON] if metrics["privacy"] else []
    write_json(job.folder.metrics, metrics)
    shutil.rmtree(scratch)


def _unfederated(config: RunConfig) -> RunConfig:
    """With one site there is nothing to combine, to judge or to hide."""
    plain = {"aggregator": "fedavg", "suspension": {"enabled": False}, "transport": "plain"}
    alone = RunFile.of(plain, "baselines", Catalog()).assemble()
    changes = {point: getattr(alone, point) for point in plain}
    if config.train.batch_size == "all":  # With so few steps in a round, the aggregator's is the optimiser.
        for part in (part for part in config.aggregator.members() if isinstance(part, Aggregator)):
            changes |= {"aggregator": part} if type(part).step is not Aggregator.step else {}
    return config.model_copy(update=changes)


def _train(baseline: Baseline) -> dict[str, Predictions]:
    """Through the same server and site as the run itself, so that only the data differs."""
    from ecgfed_core import SERVER_NODE, read_model, serve
    from ecgfed_plugins.shared.local_grid import LocalGrid

    config, folder, node = baseline.config, RunFolder(baseline.folder), SERVER_NODE + 1
    home, nothing = folder.sites / ONLY_SITE, np.arange(0)
    if not (home / PREDICTIONS).exists():
        parts = zip(*(vars(holding).values() for holding in baseline.holdings.values()), strict=True)
        train, validation, _ = (np.sort(np.concatenate(rows)) for rows in parts)
        own = Holding(train, validation if config.task.is_tuned() else nothing, nothing)
        folder.write_config(config, "baseline")
        spec = SiteSpec(ONLY_SITE, config, folder.run_id, home, home, baseline.cohort, own)
        grid = LocalGrid({node: spec}, in_this_process(Observer()))
        serve(Job(config, folder, Observer()), Fleet(grid, {ONLY_SITE: node}, folder.server))

    model, cohort = read_model(home / MODEL, config), Cohort.open(baseline.cohort)
    return {site: model.predictions(cohort, holding.test) for site, holding in baseline.holdings.items()}
