"""Several datasets as one."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from ecgfed_core.contracts import Capability, Dataset
from ecgfed_core.data.recording import Recording, Source, Unit
from ecgfed_core.observer import Observer

if TYPE_CHECKING:
    from ecgfed_core.config import RunConfig


class Combined(Dataset):
    """Classes are joined by name. Records, patients and sites are prefixed with their dataset's name."""

    name = "combined"

    parts: list[Dataset]

    @cached_property
    def _named(self) -> dict[str, Dataset]:
        names = [part.name for part in self.parts]
        return {
            part.name if names.count(part.name) == 1 else f"{part.name}-{number}": part
            for number, part in enumerate(self.parts, 1)
        }

    def table(self) -> Any:
        return [part.table() for part in self.parts]

    def is_simulated(self) -> bool:
        return any(part.is_simulated() for part in self.parts)

    def names_patients(self) -> bool:
        return all(part.names_patients() for part in self.parts)

    def members(self) -> list[Dataset]:
        return self.parts

    def offers(self) -> Collection[Capability]:
        return {capability for part in self.parts for capability in part.offers()}

    def settled(self, config: RunConfig) -> Self:
        return type(self)(parts=[part.settled(config) for part in self.parts])

    def problems(self, config: RunConfig) -> Iterable[str]:
        if len({part.unit() for part in self.parts}) > 1:
            units = ", ".join(f"{name} labels {part.unit()}s" for name, part in self._named.items())
            yield f"{units}. Combine only datasets that label the same thing."

    def unit(self) -> Unit:
        return self.parts[0].unit()

    def classes(self) -> tuple[str, ...]:
        names: dict[str, str] = {}
        for name in (name for part in self.parts for name in part.classes()):
            names.setdefault(name.casefold(), name)
        return tuple(names.values())

    def default_leads(self) -> tuple[str, ...]:
        first, *others = (part.default_leads() for part in self.parts)
        return tuple(lead for lead in first if all(lead in leads for leads in others)) or first

    def sources(self, observer: Observer) -> list[Source]:
        return [
            Source(
                f"{name}/{own.name}",
                f"{name}/{own.patient}",
                own.fingerprint,
                f"{name}-{own.site}" if own.site else name,
            )
            for name, part in self._named.items()
            for own in part.sources(observer)
        ]

    def read(self, source: Source) -> Recording:
        name = source.name.partition("/")[0]
        own = (text[len(name) + 1 :] for text in (source.name, source.patient, source.site))
        part = self._named[name]
        recording = part.read(Source(next(own), next(own), source.fingerprint, next(own)))
        return replace(recording, classes=part.classes())
