"""A finished run's model, scored on labelled data from elsewhere."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core import (
    FORMAT,
    Catalog,
    EcgfedError,
    Examples,
    Observer,
    RunFolder,
    check_installed,
    load_cohort,
    load_model,
    refusal,
    site_states,
)
from ecgfed_core.config.combinations import unmet_needs
from ecgfed_core.config.runfile import dataset_for
from ecgfed_core.config.tables import override
from ecgfed_core.config.validation import assemble
from ecgfed_core.contracts import Predictions
from ecgfed_plugins.commands.predict.prediction import with_detector
from ecgfed_plugins.shared.notice import NOTICE

BEATS_AT_ONCE = 8192


def evaluate(
    run: str | Path,
    data: str | Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> dict[str, Any]:
    """Score every record of `data`, a name or a path. `overrides` set dataset and segmenter keys."""
    plugins, observer = list(plugins), observer or Observer()
    catalog, model = Catalog(plugins), load_model(run, plugins=plugins)
    table = model.config.table() | {"dataset": dataset_for(str(data), catalog)}
    for key, value in (overrides or {}).items():
        if key.partition(".")[0] not in ("dataset", "segmenter"):
            raise EcgfedError(
                f"--set {key}: the model fixes that. Only dataset and segmenter keys can be set."
            )
        table = override(table, key, value)
    config = assemble(table, catalog, "evaluate")
    if any(unmet_needs(config.segmenter, [config.dataset])) and "segmenter" not in (overrides or {}):
        config = with_detector(config)
    if problems := [*unmet_needs(config.segmenter, [config.dataset]), *config.class_problems()]:
        raise refusal(str(data), problems)
    if (config.shape.samples, config.shape.peak) != (model.shape.samples, model.shape.peak):
        raise EcgfedError("The model fixes segmenter.before and segmenter.after. Leave them as they were.")
    check_installed([*config.dataset.members(), config.filter, config.segmenter])

    cohort = load_cohort(config, observer)
    rows, logits = np.arange(len(cohort.labels)), []
    for start in range(0, len(rows), BEATS_AT_ONCE):
        logits.append(
            model.logits(Examples(cohort, rows[start : start + BEATS_AT_ONCE], config.model.inputs()))
        )
        observer.progress("Scoring", start + len(logits[-1]), len(rows))
    notes = [f"{NOTICE}."]
    trained_on = {record for memory in site_states(RunFolder(Path(run))) for record in memory.records}
    if seen := sum(record in trained_on for record in cohort.record_signatures):
        notes.append(
            f"{seen} of these {len(cohort.record_names)} records were in training, so the scores flatter."
        )
    return {
        "evaluation_of": Path(run).name,
        "format": FORMAT,
        "classes": model.shape.classes,
        "simulated_data": config.dataset.is_simulated(),
        "segmenter": config.segmenter.name,
        "test": Predictions.of(cohort, rows, np.concatenate(logits)).scores(cohort.shape),
        "left_out": dict(Counter(note.reason for note in cohort.notes if note.left_out)),
        "notes": notes,
    }
