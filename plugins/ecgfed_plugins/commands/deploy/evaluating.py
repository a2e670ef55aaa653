"""The server's side of scoring a finished model on all patients of its sites."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ecgfed_core import (
    FORMAT,
    NOISED,
    Catalog,
    RunConfig,
    RunFile,
    RunFolder,
    Scorer,
    TrainedModel,
    read_model,
    refusal,
)
from ecgfed_core.contracts import Statistics
from ecgfed_plugins.commands.deploy import protocol
from ecgfed_plugins.commands.deploy.admission import for_scoring
from ecgfed_plugins.commands.deploy.asking import ask_sites, terms_from
from ecgfed_plugins.commands.deploy.disclosure import describe_noise
from ecgfed_plugins.commands.deploy.handshake import enrolled
from ecgfed_plugins.commands.deploy.log import logging_to
from ecgfed_plugins.commands.deploy.options import unanswered
from ecgfed_plugins.commands.deploy.rules import learns_labels, unsafe_to_score
from ecgfed_plugins.shared.keys.kit import Kit
from ecgfed_plugins.shared.notice import NOTICE

# What a trained model leaves open.
OPEN_KEYS = ("privacy", "score_by")
OVERLAP = (
    "All of each site's patients count. If the model was trained on any of them, the scores are too good."
)


def evaluate_at_sites(
    kit: Path, run: Path, overrides: Mapping[str, Any], wait: float
) -> tuple[RunConfig, dict[str, Any]]:
    """The run as the sites read it, and a report like that of `ecgfed evaluate`, with each site's scores."""
    own, catalog = Kit.open(kit, of_server=True), Catalog()
    changes = {key: value for key, value in overrides.items() if key.partition(".")[0] in OPEN_KEYS}
    terms = terms_from(
        {key: value for key, value in overrides.items() if key not in changes}, catalog, OPEN_KEYS
    )
    config, request = outside_model(run, changes, enrolled(own, terms.sites), catalog)
    with logging_to(kit) as log:
        log.note(f"Asking the sites to score {run}, {describe_noise(config.privacy.promise())}.")
        answers, failures = ask_sites(own, terms, wait, protocol.EVALUATE, request, protocol.Evaluation, log)
        tests = {}
        for site, answer in answers.items():
            try:
                tests[site] = _scores(config, [answer.statistics])
            except ValueError, LookupError, TypeError:
                failures[site] = "its figures do not fit the model. Install the same ecgfed there."
        if not tests:
            raise unanswered(failures, "No site scored the model:")
    task, promise = config.task, config.privacy.promise()
    test = _scores(config, [answers[site].statistics for site in tests])
    notes = [
        f"{NOTICE}.",
        OVERLAP,
        *(f"{site}: {_printable(note)}" for site in tests for note in answers[site].notes),
    ]
    if promise:
        notes.append(
            f"Each site answered {describe_noise(promise)}. A score that the noise swamps is left empty."
        )
    return config, {
        "evaluation_of": run.name,
        "format": FORMAT,
        "task": {
            "name": task.name,
            "score_titles": dict(task.score_titles),
            "lower_is_better": task.lower_is_better,
        },
        "classes": config.shape.classes,
        "simulated_data": any(answers[site].simulated for site in tests),
        "test": test,
        "sites": {site: {"test": own} for site, own in tests.items()},
        "failures": failures,
        "privacy": promise and promise.model_dump(exclude={"trusts_other_sites"}),
        "notes": [*notes, *task.chance_notes(test)],
    }


def outside_model(
    run: Path, changes: Mapping[str, Any], sites: list[str], catalog: Catalog
) -> tuple[RunConfig, protocol.OutsideModel]:
    folder = RunFolder(run)
    weights = folder.finished_model()
    model = read_model(weights, RunFile.stored(folder.config, catalog))
    run_file = RunFile.of(_table_for_sites(model), str(run), catalog).changed(None, changes)
    config = for_scoring(run_file)
    if problems := list(unsafe_to_score(config)):
        raise refusal(str(run), problems)
    invitation = protocol.Invitation.to(config, sites, protocol.MODEL_KEYS)
    return config, protocol.OutsideModel(invitation=invitation, weights=weights.read_bytes())


def _table_for_sites(model: TrainedModel) -> dict[str, Any]:
    config, shape = model.config, model.shape
    table = {key: value for key, value in config.table().items() if key in protocol.MODEL_KEYS}
    labels = shape.classes if learns_labels(config) else []
    return table | {
        "task": {key: value for key, value in config.task.table().items() if key != "label_map"},
        "leads": shape.leads,
        "dataset": {"name": "remote", "labels": labels, "leads": shape.leads, "per": shape.unit},
    }


def _scores(config: RunConfig, statistics: Sequence[Statistics]) -> dict[str, Any]:
    promise = config.privacy.promise()
    if any((NOISED in own) != bool(promise) for own in statistics):
        raise ValueError("exact counts and noised sums cannot be added")
    table = Scorer(config.task, config.shape, "test").scores(statistics)
    return {"unit": promise.unit if promise else config.shape.unit, **table}


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))
