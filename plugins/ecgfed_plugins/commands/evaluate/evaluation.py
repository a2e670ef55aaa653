"""A finished run's model, scored on labelled data from elsewhere."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core import (
    FORMAT,
    Catalog,
    Cohort,
    EcgfedError,
    Observer,
    RunConfig,
    RunFile,
    RunFolder,
    TrainedModel,
    assess,
    check_installed,
    load_cohort,
    load_config,
    load_model,
    refusal,
)
from ecgfed_core.contracts import Predictions
from ecgfed_plugins.commands.evaluate.overlap import overlap_notes
from ecgfed_plugins.commands.predict.reading import with_detector
from ecgfed_plugins.shared.labels import label_map_of
from ecgfed_plugins.shared.notice import NOTICE
from ecgfed_plugins.shared.thresholds import stored_thresholds

EXAMPLES_AT_ONCE = 8192


def evaluate(
    run: str | Path,
    data: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    used_by: str | None = None,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> dict[str, Any]:
    """Score every record of `data`, a name or a path. `overrides` are --set, and `used_by` is --site."""
    return score(run, data, overrides or {}, plugins, observer or Observer(), used_by)[1]


def score(
    run: str | Path,
    data: str | Path,
    overrides: Mapping[str, Any],
    plugins: Iterable[object],
    observer: Observer,
    used_by: str | None = None,
) -> tuple[TrainedModel, dict[str, Any]]:
    """The run's model, and the report on it."""
    folder, catalog = RunFolder(Path(run)), Catalog(plugins := list(plugins))
    model = load_model(run, used_by=used_by, plugins=plugins)
    RunFile.stored(folder.config, catalog)  # It gives this catalog the run's own plugins and network.
    config, task = _on_other_data(model, str(data), overrides, catalog), model.config.task
    cohort = load_cohort(config, observer)
    predictions = _predictions(model, cohort, observer)
    notes = [f"{NOTICE}.", *overlap_notes(folder, model.config, cohort, observer)]
    if task.targets == "labels":
        notes += _unrecorded_notes(predictions, model.shape.classes)
        # Outside data is under no promise that the model's training made.
        outside = config.model_copy(update={"privacy": load_config({}).privacy})
        notes += (note for own in config.dataset.members() for note in own.notes(outside))
    thresholds = stored_thresholds(model)
    test = assess(config.task, predictions, cohort.shape)
    return model, {
        "evaluation_of": Path(run).name,
        **({"model_of": used_by} if used_by else {}),
        "format": FORMAT,
        "task": {
            "name": task.name,
            "score_titles": dict(task.score_titles),
            "lower_is_better": task.lower_is_better,
        },
        "classes": model.shape.classes,
        "simulated_data": config.dataset.is_simulated(),
        "segmenter": config.segmenter.name if model.shape.example == "beat" else None,
        "test": test,
        **({"thresholds": thresholds} if thresholds else {}),
        **_operating_points(model, str(data), test),
        "left_out": dict(Counter(note.reason for note in cohort.notes if note.left_out)),
        "notes": [*notes, *task.chance_notes(test)],
    }


def _operating_points(model: TrainedModel, data: str, test: dict[str, Any]) -> dict[str, Any]:
    """What they achieve here, with the data as the one site."""
    if not getattr(model.config.task, "operating_point", None):
        return {}
    metrics = {"test": test, "sites": {Path(data).name: {"test": test}}, "privacy": None}
    return model.config.task.findings(metrics, model.shape)


def _on_other_data(
    model: TrainedModel, data: str, overrides: Mapping[str, Any], catalog: Catalog
) -> RunConfig:
    for key in overrides:
        if key.partition(".")[0] not in ("dataset", "segmenter", "label_map", "score_by", "score_bands"):
            raise EcgfedError(
                f"--set {key}: the model fixes that. Set only dataset, segmenter or label_map keys, "
                "or score_by and score_bands."
            )
    # Opening the run has loaded those of its plugin files that it may.
    file = RunFile.of(model.config.table(), "evaluate", catalog).replacing(plugin_files=None)
    config = file.replacing(dataset=file.dataset_for(data)).changed(overrides=overrides).assemble()
    config = _without_idle_mappings(config, model)
    if config.unmet_needs(config.segmenter) and "segmenter" not in overrides:
        config = with_detector(config)
    problems = [*config.unmet_needs(config.segmenter), *config.task.problems(config)]
    # What a dataset has against its own classes concerns training: here, other classes are left out.
    if config.task.targets != "class":
        problems += config.dataset.problems(config)
    if problems:
        raise refusal(data, problems)
    if (config.shape.samples, config.shape.peak) != (model.shape.samples, model.shape.peak):
        raise EcgfedError("The model fixes segmenter.before and segmenter.after. Leave them as they were.")
    check_installed([*config.dataset.members(), config.filter, config.segmenter, config.task])
    return config


def _without_idle_mappings(config: RunConfig, model: TrainedModel) -> RunConfig:
    """The run's `label_map` still applies, but other data need not have the labels that it names."""
    if not (own := label_map_of(model.config.task)):
        return config
    held = {name.casefold() for name in config.dataset.classes()}
    pairs = label_map_of(config.task).items()
    kept = {label: name for label, name in pairs if label not in own or label.casefold() in held}
    return config.model_copy(update={"task": config.task.model_copy(update={"label_map": kept or None})})


def _predictions(model: TrainedModel, cohort: Cohort, observer: Observer) -> Predictions:
    """Whole records at a time, so that each is pooled once."""
    records, parts = cohort.records, []
    firsts = np.searchsorted(records, np.unique(records[::EXAMPLES_AT_ONCE]))
    for rows in np.split(np.arange(len(records)), firsts[1:]):
        parts.append(model.predictions(cohort, rows))
        observer.progress("Scoring", int(rows[-1]) + 1, len(records))
    return Predictions.joined(parts)


def _unrecorded_notes(predictions: Predictions, labels: list[str]) -> list[str]:
    counts = zip(labels, np.isnan(predictions.targets).sum(0).tolist(), strict=True)
    if not (unknown := ", ".join(f"{label} in {count:,}" for label, count in counts if count)):
        return []
    total = len(predictions.targets)
    return [f"Not recorded, and so not scored: {unknown} of {total:,} records."]
