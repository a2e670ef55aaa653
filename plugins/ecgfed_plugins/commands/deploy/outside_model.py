"""A site's side of scoring a model that was trained elsewhere, on all of its patients."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ecgfed_core import (
    MODEL,
    NOISED,
    Cohort,
    EcgfedError,
    Holding,
    NotFiniteError,
    Observer,
    RunConfig,
    TrainedModel,
    assess,
    group_statistics,
    read_model,
    write_file,
    write_json,
)
from ecgfed_core.contracts import Integers, NoisedSum, Predictions
from ecgfed_plugins.commands.deploy.held_out import HeldOutSums
from ecgfed_plugins.commands.deploy.own_data import OwnData
from ecgfed_plugins.commands.deploy.protocol import Evaluation, OutsideModel, RefusalError, digest
from ecgfed_plugins.commands.deploy.site_cohort import without_contradictions

EVALUATIONS, SCORES, SCORED = "evaluations", "scores.json", "patients.json"
GROUPING = "grouping.txt"
_PATIENTS = TypeAdapter(set[str])


class OutsideScoring:
    """Its folder is named after the request and the operator's options, so that a repeat finds its sum."""

    def __init__(
        self, kit: Path, config: RunConfig, request: OutsideModel, data: OwnData, fewest: int
    ) -> None:
        name = digest([request.invitation.run, hashlib.sha256(request.weights).hexdigest(), data.options])
        self._config, self._weights, self._folder = config, request.weights, kit / EVALUATIONS / name
        self._sums, self._kit = HeldOutSums(self._folder, config, config.shape), kit
        self._is_private, self._simulated, self._fewest = (
            bool(config.privacy.promise()),
            data.is_simulated,
            fewest,
        )

    def stored(self) -> Evaluation | None:
        return self._noised(noised) if (noised := self._sums.released().get("test")) else None

    def model(self) -> TrainedModel:
        with tempfile.TemporaryDirectory(dir=self._kit) as scratch:
            write_file(path := Path(scratch, MODEL), self._weights)
            with suppress(EcgfedError, LookupError, ValueError):
                model = read_model(path, self._config)
                if model.shape == self._config.shape and np.isfinite(model.thresholds).all():
                    return model
        raise RefusalError("the weights that it was sent do not fit the model, or are not finite.")

    def predictions(self, model: TrainedModel, cohort: Cohort, log: Observer) -> Predictions:
        rows = np.arange(len(cohort.records))
        if self._is_private:
            cohort, holding = without_contradictions(cohort, Holding(rows[:0], rows[:0], rows), log)
            rows = holding.test
        else:
            rows = self._without_few_newcomers(cohort, log)
        parts, lost = [model.predictions(cohort, rows[:0])], 0
        # One record at a time, so that no network can let a patient sway another's answer.
        for own in np.split(rows, np.flatnonzero(np.diff(cohort.records[rows])) + 1):
            if (part := _if_finite(model, cohort, own)) is None:
                lost += 1
            else:
                parts.append(part)
        if lost:
            log.note(f"The model has no finite answer for {lost:,} of the records, which are left out.")
        predictions = Predictions.joined(parts)
        if not self._is_private and len(np.unique(predictions.patients)) < self._fewest:
            raise RefusalError(f"it has under {self._fewest} patients that this model can score.")
        return predictions

    def release(self, predictions: Predictions, notes: list[str], log: Observer) -> Evaluation:
        """`notes` say how the data differs from the model's, and leave only beside exact counts."""
        task, shape = self._config.task, self._config.shape
        try:
            exact = {"simulated_data": self._simulated, "test": assess(task, predictions, shape)}
            write_json(self._folder / SCORES, exact)
            log.note(f"This site's exact scores are in {self._folder / SCORES}.")
        except Exception as error:  # Whether they can be worked out depends on the patients.
            log.note(f"This site's own scores could not be written: {error!r}. The server is not told.")
        if self._is_private:
            noised = self._sums.release("test", predictions)
            assert noised
            return self._noised(noised)
        groups = group_statistics(task, predictions, shape, self._fewest)
        if groups and not self._grouped_as_before(predictions):
            groups, notes = (
                {},
                [*notes, "it has sent scores for other groups or patients, and sends no more."],
            )
        statistics = task.statistics(predictions, shape, "test") | groups
        return Evaluation(statistics=statistics, simulated=self._simulated, notes=notes)

    def _grouped_as_before(self, predictions: Predictions) -> bool:
        """Two groupings that differ by one patient would give that patient's answer by subtraction."""
        assert predictions.groups is not None
        path, own = self._folder.parent / GROUPING, digest(predictions.groups.tolist()).encode()
        if not path.exists():
            write_file(path, own)
        return path.read_bytes() == own

    def _noised(self, noised: NoisedSum) -> Evaluation:
        return Evaluation(statistics={NOISED: noised.model_dump()}, simulated=self._simulated, notes=[])

    def _without_few_newcomers(self, cohort: Cohort, log: Observer) -> Integers:
        """Exact counts before and after would differ by those few alone."""
        path = self._folder.parent / SCORED
        try:
            known = _PATIENTS.validate_json(path.read_bytes()) if path.exists() else set()
        except ValidationError:
            raise EcgfedError(f"{path} is damaged. Restore it from a copy.") from None
        if len(new := {*cohort.record_patients} - known) >= self._fewest:
            write_file(path, _PATIENTS.dump_json(known := known | new))
        elif new and known:
            log.note(
                f"New patients are left out until there are {self._fewest}. So far there are {len(new)}."
            )
        return np.flatnonzero(np.isin(cohort.record_patients, list(known))[cohort.records])


def _if_finite(model: TrainedModel, cohort: Cohort, rows: Integers) -> Predictions | None:
    with suppress(NotFiniteError), np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite((predictions := model.predictions(cohort, rows)).outputs).all():
            return predictions
    return None
