"""The one model that a cross-validation ends with. No patient is left to tune it on, so the folds do."""

from collections import defaultdict
from dataclasses import replace

from ecgfed_core.config import RunConfig
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.split import deal_sites
from ecgfed_core.federation.checkpoint import Checkpoint
from ecgfed_core.learning.trained import TrainedModel, read_model
from ecgfed_core.observer import Observer
from ecgfed_core.store.folder import RunFolder


def save_final_model(folder: RunFolder, config: RunConfig) -> list[float] | None:
    """Make the model of `folder.final` the run's own, and give what the task chose for it."""
    final, task = RunFolder(folder.final), config.task
    state, model, tuned = Checkpoint.load(final.checkpoint), read_model(final.model, config), None
    if task.is_tuned():
        sound = [own for site, own in _out_of_fold(folder, config).items() if site not in state.suspended]
        tuned = task.tune([task.statistics(own, model.shape, "tuning") for own in sound], model.shape)
    _deciding(model, state, tuned).save(folder.model)
    return tuned


def _out_of_fold(folder: RunFolder, config: RunConfig) -> dict[str, Predictions]:
    """By site, each patient's outputs from the fold that held them out, before that fold's own tuning."""
    cohort, found = load_cohort(config, Observer(), trained=True), defaultdict[str, list[Predictions]](list)
    for number in range(config.split.folds or 0):
        fold = RunFolder(folder.folds / str(number))
        model = _deciding(read_model(fold.model, config), Checkpoint.load(fold.checkpoint), None)
        for site, held in deal_sites(cohort, config.with_split(fold=number)).items():
            found[site].append(model.predictions(cohort, held.test[cohort.labelled[held.test]]))
    return {site: Predictions.joined(parts) for site, parts in found.items()}


def _deciding(model: TrainedModel, state: Checkpoint, tuned: list[float] | None) -> TrainedModel:
    return replace(model, **model.config.task.decision(state.counts, tuned, model.shape)._asdict())
