"""What the tasks with named classes share: the run's choice among its dataset's."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from ecgfed_core import RunConfig, did_you_mean
from ecgfed_core.contracts import Shape
from ecgfed_plugins.shared.labels import label_map_problems, mapped, mapped_classes
from ecgfed_plugins.shared.scores.operating_point import OperatingPoint
from ecgfed_plugins.task.cutting import CuttingTask


class TaskOfClasses(CuttingTask):
    classes: list[str] | None = Field(None, min_length=1, description="In order; else the dataset's.")

    label_map: dict[str, str] | None = Field(None, description="Labels that count as another class.")
    calibrate: bool | Literal["auto"] = Field(
        "auto",
        description="Fit the probabilities to validation patients; auto does, unless private.",
    )
    operating_point: OperatingPoint | list[OperatingPoint] | None = Field(
        None, description="A threshold for a given specificity or sensitivity, or a list of them."
    )

    @field_validator("operating_point", mode="before")
    @classmethod
    def _each_point(cls, given: Any) -> Any:
        """One by one, or a slip in a table would also be reported as not being a list."""
        if isinstance(given, list):
            return [OperatingPoint.model_validate(own) for own in given] or None
        return None if given is None else OperatingPoint.model_validate(given)

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: list[str] | None) -> list[str] | None:
        if classes and len(set(classes)) < len(classes):
            raise ValueError("a class is named twice")
        return classes

    def classes_in(self, config: RunConfig) -> Sequence[str]:
        return self.classes or mapped_classes(config.dataset.classes(), self.label_map or {})

    def settled(self, config: RunConfig) -> Self:
        if self.calibrate != "auto":
            return self
        return self.model_copy(update={"calibrate": not config.privacy.promise()})

    def notes(self, config: RunConfig) -> Iterable[str]:
        if config.privacy.promise() and not self.calibrate:
            yield "The probabilities are not calibrated, since epsilon would not cover that fit."

    @property
    def points(self) -> list[OperatingPoint]:
        given = self.operating_point
        return given if isinstance(given, list) else [given] if given else []

    def point_problems(self, config: RunConfig) -> Iterator[str]:
        classes, labels = self.classes_in(config), [point.label for point in self.points]
        for label in dict.fromkeys(labels):
            if label is not None and label not in classes:
                yield f"operating_point.label: no class '{label}'. {did_you_mean(label, classes)}"
            if labels.count(label) > 1:
                yield f"operating_point: two are for {label or 'every label'}. Keep one."
        if labels and not config.split.has_tuning_data:
            yield "operating_point is chosen on validation data. Raise split.validation."

    def counted_as(self, label: str) -> str:
        return mapped(label, self.label_map or {})

    def fixed_to(self, shape: Shape) -> Self:
        return self.model_copy(update={"classes": shape.classes})

    def class_problems(self, config: RunConfig) -> Iterator[str]:
        own, title = mapped_classes(config.dataset.classes(), self.label_map or {}), config.dataset.title
        yield from label_map_problems(config)
        if not self.classes:
            return
        listed, held = {name.casefold() for name in self.classes}, {name.casefold() for name in own}
        if len(listed) < len(self.classes):
            yield "classes: two differ only in letter case, which labels ignore. Keep one."
        if not listed & held:
            wanted = ", ".join(self.classes)
            yield f"classes: {title} has {', '.join(own)}, and none of {wanted}. Use matching labels."
            return
        # A class may be absent from the data, but not one that is nearly spelt like a class left over.
        unlisted = {name.casefold(): name for name in own if name.casefold() not in listed}
        for name in (name for name in self.classes if name.casefold() not in held):
            for near in get_close_matches(name.casefold(), unlisted, 1, cutoff=0.85):
                yield f"classes: {title} has no '{name}'. Did you mean '{unlisted[near]}'?"
