from collections.abc import Collection

from pydantic import Field

from ecgfed_core import EcgfedError, Observer
from ecgfed_core.contracts import ANNOTATIONS, Capability, Dataset, Recording, Source, Unit

ELSEWHERE = "This run's data is at its sites. Use a site's run folder, or give data of your own."


class Remote(Dataset):
    """Each site's own recordings, which the server never sees."""

    name = "remote"

    labels: list[str] = Field(description="The classes. 'ecgfed server' fills in all three options.")
    leads: list[str] = Field(min_length=1, description="The leads that every site must have.")
    per: Unit = Field(description='What the labels belong to: "beat" or "record".')

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS} if self.per == "beat" else ()

    def unit(self) -> Unit:
        return self.per

    def classes(self) -> tuple[str, ...]:
        return tuple(self.labels)

    def default_leads(self) -> tuple[str, ...]:
        return tuple(self.leads)

    def sources(self, observer: Observer) -> list[Source]:
        raise EcgfedError(ELSEWHERE)

    def read(self, source: Source) -> Recording:
        raise EcgfedError(ELSEWHERE)
