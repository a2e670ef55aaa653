"""A run, fully resolved: its settings and one configured plugin for each hook point."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ecgfed_core import contracts
from ecgfed_core.combinations import declared, ruled_out_by, unmet_needs
from ecgfed_core.contracts import Options, Plugin
from ecgfed_core.data.leads import lead_name
from ecgfed_core.errors import did_you_mean


class Split(Options):
    by: Literal["patient", "beat"] = Field("patient", description="What is kept whole.")
    validation: float = Field(0.1, ge=0, lt=1, description="Share that each site keeps for validation.")
    test: float = Field(0.2, ge=0, lt=1, description="Share that each site keeps for the test.")
    named: str | None = Field(None, description="A dataset's own split; it replaces `test`.")
    folds: int | None = Field(None, ge=2, le=100, description="Cross-validate; it replaces `test`.")
    fold: int | None = Field(None, ge=0, description="Run this fold alone, counted from 0.")

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1")
        if self.named and self.folds:
            raise ValueError("give named or folds, not both")
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise ValueError("fold must be below folds")
        if self.named and self.by == "beat":
            raise ValueError('a named split keeps records whole, so it needs by = "patient"')
        return self


class Train(Options):
    epochs: int = Field(1, ge=1, description="Passes over a site's data in each round.")
    batch_size: int = Field(32, ge=1, description="Examples in a step.")
    optimizer: Literal["adam", "sgd"] = Field("adam", description="Started afresh in each round.")
    learning_rate: float = Field(0.001, gt=0, description="In round 1.")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum, or Adam's first beta.")
    weight_decay: float = Field(0.0, ge=0, description="Decoupled under Adam, L2 under SGD.")
    schedule: Literal["constant", "exponential", "step"] = Field("constant", description="By round.")
    decay: float = Field(0.9, gt=0, le=1, description="The factor of each round, or of each milestone.")
    milestones: list[int] = Field([], description="The rounds in which a step schedule decays.")
    clip_norm: float | None = Field(None, gt=0, description="Largest norm of a batch's gradient.")
    precision: Literal["auto", "fp32", "bf16"] = Field("auto", description="auto: bf16 where it is faster.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto: CUDA when present.")
    threads: int = Field(1, ge=1, le=256, description="CPU threads of one site; rounding depends on it.")

    @model_validator(mode="after")
    def _steps_have_milestones(self) -> Self:
        if self.schedule == "step" and not self.milestones:
            raise ValueError('schedule = "step" needs milestones, such as [30, 40]')
        if self.schedule != "step" and self.milestones:
            raise ValueError('milestones need schedule = "step"; else set milestones = []')
        return self

    def rate_in(self, round_number: int) -> float:
        if self.schedule == "exponential":
            return self.learning_rate * self.decay ** (round_number - 1)
        return self.learning_rate * self.decay ** sum(round_number >= start for start in self.milestones)


class OperatingPoint(Options):
    label: str = Field(description="The class whose threshold is chosen on validation data.")
    specificity: float = Field(
        gt=0, lt=1, description="The least allowed, at the sites that have cases of it."
    )


class Settings(Options):
    """The keys of a run file that name no plugin."""

    description: str = Field("", description="Shown by `ecgfed runs`.")
    seed: int = Field(0, ge=0, lt=2**63, description="Decides the deal, the split and the training.")
    rounds: int = Field(10, ge=0, le=100_000, description="Rounds of training; 0 scores the untrained model.")
    leads: list[str] | None = Field(None, min_length=1, description="By name; else the dataset's choice.")
    rate: float = Field(360.0, ge=50, le=2000, description="In Hz; every recording is brought to it.")
    classes: list[str] | None = Field(None, min_length=2, description="In order; else the dataset's.")
    label_map: dict[str, str] | None = Field(None, description="Labels that count as another class.")
    init_from: str | None = Field(None, description="A run folder whose model this run starts from.")
    prior_correction: float = Field(
        0.0, ge=0, le=2, description="Predictions subtract this times each class's log frequency."
    )
    operating_point: OperatingPoint | None = Field(None, description="Else the likeliest class is called.")
    report: bool = Field(True, description="Write the run's report when it ends.")
    baselines: bool = Field(False, description="Also train each site alone, and all data pooled.")
    plugin_files: list[str] | None = Field(None, description="Python files whose plugins this run may name.")
    split: Split = Field(default_factory=Split)
    train: Train = Field(default_factory=Train)

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: list[str] | None) -> list[str] | None:
        if classes and len(set(classes)) < len(classes):
            raise ValueError("a class is named twice")
        return classes

    @field_validator("leads")
    @classmethod
    def _standard_names(cls, leads: list[str] | None) -> list[str] | None:
        names = leads and [lead_name(lead) for lead in leads]
        if names and len(set(names)) < len(names):
            raise ValueError("a lead is named twice")
        return names


class RunConfig(Settings):
    dataset: contracts.Dataset
    filter: contracts.Filter
    segmenter: contracts.Segmenter
    partitioner: contracts.Partitioner
    model: contracts.Model
    loss: contracts.Loss
    privacy: contracts.Privacy
    aggregator: contracts.Aggregator
    transport: list[contracts.Transport]
    explainer: contracts.Explainer | None = None
    runtime: contracts.Runtime

    @property
    def lead_names(self) -> list[str]:
        return self.leads or list(self.dataset.default_leads())

    @property
    def own_classes(self) -> tuple[str, ...]:
        """What each of the dataset's labels counts as."""
        mapped = {label.casefold(): name for label, name in (self.label_map or {}).items()}
        return tuple(mapped.get(label.casefold(), label) for label in self.dataset.classes())

    @property
    def shape(self) -> contracts.Shape:
        return contracts.Shape(
            classes=self.classes or list(dict.fromkeys(self.own_classes)),
            leads=self.lead_names,
            rate=self.rate,
            samples=self.segmenter.before + self.segmenter.after,
            peak=self.segmenter.before,
            unit=self.dataset.unit(),
        )

    @property
    def plugins(self) -> list[Plugin]:
        values = (item for _, value in self for item in (value if isinstance(value, list) else [value]))
        return [value for value in values if isinstance(value, Plugin)]

    def table(self) -> dict[str, Any]:
        """The run as a run file would spell it, with every default filled in."""
        table = self.model_dump(include=set(Settings.model_fields), exclude_none=True)
        table |= {plugin.hook_point: plugin.table() for plugin in self.plugins}
        return table | {"leads": self.lead_names, "transport": [layer.table() for layer in self.transport]}

    def rules_out(self, capability: contracts.Capability) -> bool:
        return any(capability in ruled_out_by(plugin) for plugin in self.plugins)

    def settled(self) -> Self:
        changes = {point: value.settled(self) for point, value in self if isinstance(value, Plugin)}
        return self.model_copy(
            update=changes | {"transport": [layer.settled(self) for layer in self.transport]}
        )

    def notes(self) -> list[str]:
        return [note for plugin in self.plugins for note in self._said_by(plugin, "notes")]

    def _said_by(self, plugin: Plugin, method: str) -> list[str]:
        return list(dict.fromkeys(line for own in declared(plugin, method, self) for line in own))

    def class_problems(self) -> Iterator[str]:
        own = tuple(dict.fromkeys(self.own_classes))
        if self.classes and not {*map(str.casefold, self.classes)} & {*map(str.casefold, own)}:
            title, wanted = self.dataset.title, ", ".join(self.classes)
            yield f"classes: {title} has {', '.join(own)}, and none of {wanted}. Use matching labels."
        elif self.classes:
            # A class may be absent from the data, but not one that is nearly spelt like a class left over.
            listed = {name.casefold() for name in self.classes}
            unlisted = {name.casefold(): name for name in own if name.casefold() not in listed}
            for name in (name for name in self.classes if name.casefold() not in map(str.casefold, own)):
                for near in get_close_matches(name.casefold(), unlisted, 1, cutoff=0.85):
                    yield f"classes: {self.dataset.title} has no '{name}'. Did you mean '{unlisted[near]}'?"
        elif len(own) < 2:
            yield f"{self.dataset.title} has under two classes. Check its labels, or list all in `classes`."

    def problems(self) -> Iterator[str]:
        """Why these plugins, each valid alone, cannot run together."""
        for plugin in self.plugins:
            yield from unmet_needs(plugin, self.plugins)
            yield from (f"{plugin.title}: {problem}" for problem in self._said_by(plugin, "problems"))
        named, known = self.split.named, self.dataset.named_splits()
        if named is not None and named not in known:
            yield f"split.named: {self.dataset.title} has no split '{named}'. {did_you_mean(named, known)}"
        yield from self.class_problems()
        if point := self.operating_point:
            if point.label not in (classes := self.shape.classes):
                yield f"operating_point.label: no class '{point.label}'. {did_you_mean(point.label, classes)}"
            if not self.split.validation:
                yield "operating_point is chosen on validation data. Raise split.validation."
        layers = [layer.name for layer in self.transport]
        if len(set(layers)) < len(layers):
            yield "transport: a transport is listed twice. Remove one."
        for layer in self.transport[1:]:
            if contracts.PLAINTEXT_UPDATES in ruled_out_by(layer):
                yield f"{layer.title} works on updates, so it must come before '{layers[0]}' in the list."
