"""The contract for what a run learns: its examples, inputs, targets, statistics, scores and answers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ecgfed_core.contracts.learning import Shape
from ecgfed_core.contracts.plugin import Options, Plugin
from ecgfed_core.data.predictions import Predictions
from ecgfed_core.data.recording import Floats, Integers, Recording

if TYPE_CHECKING:
    from rich.console import RenderableType
    from torch import Tensor

    from ecgfed_core.config import RunConfig

# JSON values. They are all that leaves a site about its held-out patients.
Statistics = dict[str, Any]
# What statistics are for: the scores that each round tracks, `Task.tune`, or every score and curve.
Detail = Literal["round", "tuning", "test"]
HeldOut = Literal["validation", "test"]
UNKNOWN_GROUP, LONGEST_GROUP_NAME = "unknown", 60


class InputSpec(NamedTuple):
    """One example's input. `whole_record` is true if it draws on signal outside that example."""

    size: tuple[int, ...]
    description: str
    whole_record: bool = False


@dataclass(frozen=True)
class RecordExamples:
    """The examples of one recording. Arrays have a row for each, and `record_inputs` are shared by all.

    `samples` says where each example lies, at the run's rate. `unlabelled` marks those without a target,
    which are scored and never trained on. `missed` counts, for each output, targets that became no example.
    `notes` say what was mended, and name no file or person. `facts` are further columns for `predict`,
    and `landmarks` are places that `inspect` marks, such as R peaks. `groups` has the record's group for
    each of `Task.grouped_by`.
    """

    inputs: Mapping[str, Floats]
    samples: Integers
    targets: NDArray[Any] | None = None
    record_inputs: Mapping[str, Floats] = field(default_factory=dict)
    unlabelled: NDArray[np.bool_] | None = None
    missed: Integers | None = None
    notes: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    landmarks: Integers | None = None
    groups: Sequence[str] = ()


class Calibration(NamedTuple):
    """A rising curve for each output, which makes its probability honest and must change no answer.

    It is a line out to about `knee` from zero, and grows as a logarithm beyond. With `from_top`, a row's
    outputs are measured from its highest, as suits a softmax. It applies after a record's examples are
    pooled: before, it would change the order of records.
    """

    scale: Floats
    shift: Floats
    knee: Floats
    from_top: bool = False

    def of(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """In double precision, so that no two outputs become equal."""
        exact = outputs.astype(np.float64)
        exact -= exact.max(-1, keepdims=True) if self.from_top else 0
        return np.asarray(np.arcsinh(exact / self.knee) * self.knee * self.scale + self.shift)


class Decision(NamedTuple):
    """For each output: what is added to the network's, and the level above which it is called."""

    offset: Floats
    thresholds: Floats
    calibration: Calibration | None = None


class Contrast(NamedTuple):
    """A score for each row, which should be higher in the rows marked `high` than in those marked `low`."""

    scores: NDArray[Any]
    low: NDArray[np.bool_]
    high: NDArray[np.bool_]


class NoisedSum(Options):
    """The sum of held-out units' contributions, with independent Gaussian noise of `deviation` in each."""

    total: list[Annotated[float, Field(ge=-1e15, le=1e15)]]
    deviation: float = Field(ge=1e-9, le=1e15)

    @classmethod
    def pooled(cls, parts: Sequence[NoisedSum]) -> NoisedSum:
        # Unchecked, since parts that are each in range must not fail together.
        return cls.model_construct(
            total=np.sum([part.total for part in parts], 0).tolist(),
            deviation=float(np.linalg.norm([part.deviation for part in parts])),
        )


class Estimator(ABC):
    """How a task scores one held-out set under differential privacy: from a noised sum of `length` values."""

    length: int

    @abstractmethod
    def contributions(self, predictions: Predictions) -> NDArray[np.float64]:
        """For each row, a vector that depends on no other row. It must not fail on any finite output.

        The site scales down a vector whose L2 norm is over 1, and takes the mean of each unit's rows.
        """

    @abstractmethod
    def scores(self, noised: NoisedSum) -> dict[str, Any]:
        """A table like that of `Task.scores`, with None for what the noise swamps.

        Its `noise` has, under the same keys, the standard deviation that the noise gives each score.
        """

    def curves(self, noised: NoisedSum) -> Integers | None:
        """As `Task.curves`."""
        return None

    def tune(self, validation: Sequence[NoisedSum]) -> list[float] | None:
        """As `Task.tune`. It should leave alone whatever the noise does not let it improve."""
        return None


class Task(Plugin):
    hook_point = "task"

    # The kind of target. A run's loss must name the same.
    targets: ClassVar[str]
    # The keys of `scores` that sum a run up, each with its title. The first leads, and may be an error.
    score_titles: ClassVar[Mapping[str, str]]
    lower_is_better: ClassVar[bool] = False
    # Those that history.csv follows on validation data; else the first.
    tracked_scores: ClassVar[tuple[str, ...]] = ()
    # The options that a run file spells at its top level, and not in the task's table.
    top_level_options: ClassVar[tuple[str, ...]] = ()
    # If given, two records of one signal must have one target, and this is the way out.
    if_twins_differ: ClassVar[str | None] = None

    def defaults(self) -> Mapping[str, Any]:
        """Run-file keys, such as `rate`, `model` and `loss`, for a run that does not set them."""
        return {}

    @abstractmethod
    def shape(self, config: RunConfig) -> Shape:
        """What a network takes and gives. It may ask the dataset what it holds."""

    def fixed_to(self, shape: Shape) -> Self:
        """The task of a trained model, whose outputs no longer follow the dataset."""
        return self

    def inputs(self, config: RunConfig, shape: Shape) -> Mapping[str, InputSpec]:
        """The inputs that a model may ask for."""
        size = (len(shape.leads), shape.samples)
        return {"signal": InputSpec(size, "(batch, leads, samples): the filtered signal in millivolts")}

    @abstractmethod
    def examples(self, recording: Recording, config: RunConfig, labelled: bool) -> RecordExamples:
        """With the inputs that the model asks for, and with targets if `labelled`.

        The recording is as the dataset read it. Raise `UnusableRecordError` to have it left out and listed.
        """

    def grouped_by(self) -> Sequence[str]:
        """The fields, such as sex, by whose groups the test set is also scored."""
        return ()

    def no_targets(self, shape: Shape) -> NDArray[Any]:
        """Targets of no rows, shaped as `examples` gives them, for a site with no usable record."""
        return np.zeros((0, shape.outputs), np.float32)

    def count_names(self, shape: Shape) -> Sequence[str]:
        """The columns of `counts`."""
        return ["examples"]

    def counts(self, targets: NDArray[Any], shape: Shape) -> Integers:
        """A row of zeros and ones for each example. Sites release their sums, for losses to use."""
        return np.ones((len(targets), 1), np.int64)

    def most_counts(self, shape: Shape) -> int:
        """The most ones in a row of `counts`. Under privacy, a row with more is scaled down."""
        return 1

    def strata(self, targets: NDArray[Any], shape: Shape) -> Integers:
        """A number for each example, over which a split is spread evenly: the rarest of its counts."""
        counts = self.counts(targets, shape)
        return np.asarray((counts / counts.sum(0).clip(1)).argmax(1), np.int64)

    def data_problems(self, counts: Integers, shape: Shape) -> Iterable[str]:
        """Reasons to refuse a simulation, from the sums of `counts` over all its data."""
        return ()

    @abstractmethod
    def losses(self, outputs: Floats, targets: NDArray[Any]) -> NDArray[np.float64]:
        """How wrong each row is, with no weighting. Audits and the checks of a site's health use it."""

    def contrasts(self, outputs: Floats, targets: NDArray[Any], shape: Shape) -> Mapping[str, Contrast]:
        """By name, the things that a model must tell apart. Without any, no site's health is judged."""
        return {}

    def pool(self, outputs: Floats, records: Integers) -> Floats:
        """A row for each record, numbered from 0, from those of its examples."""
        sums = np.zeros((records.max(initial=-1) + 1, outputs.shape[1]))
        np.add.at(sums, records, outputs)
        return np.asarray(sums / np.bincount(records)[:, None], np.float32)

    @abstractmethod
    def statistics(self, predictions: Predictions, shape: Shape, detail: Detail) -> Statistics:
        """What a site counts, also of no rows at all. It should tell no more than `detail` requires."""

    def add(self, statistics: Sequence[Statistics], shape: Shape) -> Statistics:
        """Those of several sites as one. Raise `ValueError` if they do not fit together."""
        return {key: np.sum([own[key] for own in statistics], 0).tolist() for key in statistics[0]}

    @abstractmethod
    def scores(self, statistics: Statistics, shape: Shape) -> dict[str, Any]:
        """A `test` table of metrics.json. What is undefined is None."""

    def intervals(self, predictions: Predictions, shape: Shape) -> dict[str, Any] | None:
        """The uncertainty of the scores, where each patient's predictions are at hand."""
        return None

    def curves(self, statistics: Statistics) -> Integers | None:
        """For ROC curves: counts shaped (outputs, controls and cases, places), in rising order of score."""
        return None

    def estimator(self, shape: Shape, part: HeldOut) -> Estimator | None:
        """What replaces `statistics` in a deployed private run. Without one, no figures leave its sites."""
        return None

    def is_tuned(self) -> bool:
        """Whether `tune` is called, with the final model's statistics on validation data."""
        return False

    def tune(self, validation: Sequence[Statistics], shape: Shape) -> list[float] | None:
        """At the server: the numbers for `decision`, from each sound site's statistics. None if it cannot."""
        return None

    def decision(self, counts: Sequence[float], tuned: Sequence[float] | None, shape: Shape) -> Decision:
        """From the sum of the counts that the sites released, and what `tune` gave."""
        return Decision(np.zeros(shape.outputs, np.float32), np.zeros(shape.outputs, np.float32))

    def values(self, outputs: Tensor) -> Tensor:
        """Outputs as users read them, such as probabilities. An exported model ends with this."""
        return outputs

    @abstractmethod
    def answers(self, outputs: Floats, thresholds: Floats, shape: Shape) -> Mapping[str, Sequence[Any]]:
        """The columns that `predict` writes for these rows, the answer itself first."""

    def findings(self, metrics: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
        """Further entries for metrics.json, from the rest. Any `notes` are added to the run's."""
        return {}

    def chance_notes(self, test: Mapping[str, Any]) -> Iterable[str]:
        """Sentences on where a `test` table does not show the model to be better than guessing."""
        return ()

    def describe(self, metrics: Mapping[str, Any]) -> Iterable[RenderableType]:
        """The result for the terminal. An evaluation has `test`, and no `sites`."""
        scores = ((title, metrics["test"][key]) for key, title in self.score_titles.items())
        return [" ".join(f"{title} {value:.3f}." for title, value in scores if value is not None)]
