"""What the tasks with named classes share: the run's choice among its dataset's."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Self

from pydantic import Field, field_validator

from ecgfed_core import RunConfig
from ecgfed_core.contracts import Shape
from ecgfed_plugins.shared.labels import label_map_problems, mapped, mapped_classes
from ecgfed_plugins.task.cutting import CuttingTask


class TaskOfClasses(CuttingTask):
    classes: list[str] | None = Field(None, min_length=1, description="In order; else the dataset's.")

    label_map: dict[str, str] | None = Field(None, description="Labels that count as another class.")

    @field_validator("classes")
    @classmethod
    def _distinct(cls, classes: list[str] | None) -> list[str] | None:
        if classes and len(set(classes)) < len(classes):
            raise ValueError("a class is named twice")
        return classes

    def classes_in(self, config: RunConfig) -> Sequence[str]:
        return self.classes or mapped_classes(config.dataset.classes(), self.label_map or {})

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
