"""What the bundled tasks share: a recording cut into beats or windows, with the inputs of each."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from ecgfed_core import RunConfig
from ecgfed_core.contracts import Capability, Floats, InputSpec, RecordExamples, Recording, Shape, Task, Unit
from ecgfed_plugins.shared.fields import field_value, fields_of
from ecgfed_plugins.shared.groups import group_of
from ecgfed_plugins.shared.signal.prepare import Prepared, prepare
from ecgfed_plugins.shared.signal.windows import cut_windows

BEATS = Capability("beats as examples", offered_by="task")
STRIPS = Capability("whole records as examples", offered_by="task")

RHYTHM_INPUTS = {
    "rr": InputSpec((2,), "(batch, 2): seconds since the previous beat, and until the next"),
    "rr_means": InputSpec(
        (3,), "(batch, 3): the mean interval in seconds over 10 beats, over 100, and over the record", True
    ),
    "pattern": InputSpec(
        (4,),
        "(batch, 4): seconds between the two previous beats; the 80th percentile of the 65 intervals around; "
        "how well those repeat; how well the first lead's P waves do",
        True,
    ),
}


class CuttingTask(Task):
    """Any input that is none of the above is a field of the record, such as its age."""

    top_level_options: ClassVar[tuple[str, ...]] = ("score_by", "score_bands")

    examples_are: Literal["beats", "records"] = Field(
        "records", alias="examples", description="What the network reads: single beats, or whole records."
    )
    seconds: float = Field(
        10.0, ge=2, le=600, description="Whole records are read in windows of this length."
    )
    missing_leads: int = Field(
        2, ge=0, description="A whole record may lack so many leads, up to a quarter of them."
    )

    score_by: list[str] | None = Field(None, description="Fields, such as sex, by whose groups to score too.")
    score_bands: dict[str, list[float]] | None = Field(
        None, description="Where to cut such a field's numbers; for age, at 40, 60 and 80."
    )

    @field_validator("score_by", mode="before")
    @classmethod
    def _each_field_once(cls, names: Any) -> Any:
        listed = [names] if isinstance(names, str) else names
        if isinstance(listed, list) and len({str(own).casefold() for own in listed} - {""}) < len(listed):
            raise ValueError('name each field once, as in score_by = ["sex", "age"]')
        return listed

    @field_validator("score_bands")
    @classmethod
    def _edges_rise(cls, bands: dict[str, list[float]] | None) -> dict[str, list[float]] | None:
        for name, edges in (bands or {}).items():
            if not edges or edges != sorted(set(edges)):
                raise ValueError(f"the edges of {name} must rise, as in [40, 60, 80]")
        return bands

    def defaults(self) -> Mapping[str, Any]:
        if self.examples_are == "beats":
            return {}
        return {"rate": 100.0, "model": "strip_cnn", "segmenter": "qrs"}

    def offers(self) -> Collection[Capability]:
        return {BEATS if self.examples_are == "beats" else STRIPS}

    def problems(self, config: RunConfig) -> Iterable[str]:
        if self.examples_are == "records" and config.split.by != "patient":
            yield 'split.by: whole records have no beats to split. Set it to "patient".'
        if (
            self.examples_are == "records"
            and (promise := config.privacy.promise())
            and promise.unit == "beat"
        ):
            yield 'privacy.unit: whole records have no beats to protect. Set it to "patient" or "record".'
        for name in sorted((self.score_bands or {}).keys() - set(self.grouped_by())):
            yield f"score_bands: score_by does not name {name}. Add it there, or remove its bands."

    def notes(self, config: RunConfig) -> Iterable[str]:
        if self.score_by and config.privacy.promise():
            yield (
                "Epsilon does not cover the scores of score_by, so no site of a deployed private run sends "
                "them. Each site's own run folder has its own."
            )

    def grouped_by(self) -> Sequence[str]:
        return self.score_by or ()

    def groups_of(self, recording: Recording) -> list[str]:
        return [group_of(recording, name, (self.score_bands or {}).get(name)) for name in self.grouped_by()]

    def inputs(self, config: RunConfig, shape: Shape) -> Mapping[str, InputSpec]:
        window = (len(shape.leads), shape.samples)
        if self.examples_are == "records":
            offered = dict(super().inputs(config, shape))
        else:
            beat = "(batch, leads, samples): the filtered beat in millivolts, with R at index 'peak'"
            offered = {"signal": InputSpec(window, beat), **RHYTHM_INPUTS}
            offered["template"] = InputSpec(
                window, "(batch, leads, samples): the median of the record's beats", True
            )
        return offered | {
            name: InputSpec(
                (1,), f"(batch, 1): the record's {name}; female and no are 0, male and yes are 1", True
            )
            for name in fields_of(config)
        }

    def examples(self, recording: Recording, config: RunConfig, labelled: bool) -> RecordExamples:
        # Before the signal, which costs far more to refuse.
        target = self.target_of(recording, config) if labelled else None
        fields = self.field_inputs(recording, config)
        if self.examples_are == "beats":
            cut = beat_examples(prepare(replace(recording, label=0), config), config)
        else:
            windows = cut_windows(recording, config, round(self.seconds * config.rate), self.missing_leads)
            facts = {"leads": " ".join(windows.leads)}
            cut = RecordExamples({"signal": windows.signal}, windows.starts, notes=windows.notes, facts=facts)
        targets = None if target is None else np.repeat(target[None], len(cut.samples), 0)
        return replace(
            cut,
            targets=targets,
            record_inputs={**cut.record_inputs, **fields},
            groups=self.groups_of(recording),
        )

    def field_inputs(self, recording: Recording, config: RunConfig) -> dict[str, Floats]:
        return {name: np.array([field_value(recording, name)], np.float32) for name in fields_of(config)}

    @abstractmethod
    def target_of(self, recording: Recording, config: RunConfig) -> NDArray[Any]:
        """That of the whole record. Raises `UnusableRecordError` where it has none."""

    def shape_with(self, config: RunConfig, outputs: Sequence[str], unit: Unit = "record") -> Shape:
        beats, segmenter = self.examples_are == "beats", config.segmenter
        return Shape(
            classes=list(outputs),
            leads=config.lead_names,
            rate=config.rate,
            samples=segmenter.before + segmenter.after if beats else round(self.seconds * config.rate),
            peak=segmenter.before if beats else 0,
            unit=unit,
            example="beat" if beats else "window",
        )


def beat_examples(prepared: Prepared, config: RunConfig) -> RecordExamples:
    beats, asked = prepared.beats, config.model.inputs()
    return RecordExamples(
        inputs={name: getattr(beats, name) for name in ("signal", *RHYTHM_INPUTS) if name in asked},
        record_inputs={"template": beats.template} if "template" in asked else {},
        samples=beats.samples,
        notes=prepared.notes,
        landmarks=prepared.peaks,
        facts={
            "leads": " ".join(prepared.leads),
            "detector": config.segmenter.name,
            "detector_leads": " ".join(prepared.found_on),
        },
    )
