"""Datasets whose records depend on what a run predicts, and on which fields its model takes."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field

from ecgfed_core import did_you_mean
from ecgfed_core.contracts import Dataset
from ecgfed_plugins.shared.fields import fields_of

if TYPE_CHECKING:
    from ecgfed_core import RunConfig

# Labels that no site recorded, or those of each site.
Unrecorded = list[str] | dict[str, list[str]] | None


class TargetedDataset(Dataset):
    targets: str = Field("class", description="Set by the run: the kind of target that its task has.")
    input_fields: list[str] | None = Field(
        None, description="Set by the run: the fields that its model takes."
    )

    def settled(self, config: RunConfig) -> Self:
        fields = fields_of(config)
        return self.model_copy(update={"targets": config.task.targets, "input_fields": fields or None})

    def table(self) -> dict[str, Any]:
        """Without the default `targets`, which a stored run must not differ by."""
        table = super().table()
        if self.targets == type(self).model_fields["targets"].default:
            del table["targets"]
        return table

    def uses_fields(self) -> bool:
        """Fields are in fingerprints only then, so that editing one does not stop any other run resuming."""
        return self.targets != "class" or bool(self.input_fields)


def declared_at(unrecorded: Unrecorded, site: str) -> list[str] | None:
    """None if the site declares nothing."""
    if isinstance(unrecorded, dict):
        return next(
            (labels for name, labels in unrecorded.items() if name.casefold() == site.casefold()), None
        )
    return unrecorded


def unknown_labels(unrecorded: Unrecorded, labels: Collection[str]) -> Iterator[str]:
    lists = unrecorded.values() if isinstance(unrecorded, dict) else [unrecorded or []]
    for name in dict.fromkeys(name for own in lists for name in own):
        if name.casefold() not in map(str.casefold, labels):
            yield f"unrecorded: the run has no label '{name}'. {did_you_mean(name, labels)}"


def unknown_sites(unrecorded: Unrecorded, sites: Collection[str]) -> Iterator[str]:
    for name in unrecorded if isinstance(unrecorded, dict) else ():
        if name.casefold() not in map(str.casefold, sites):
            way_out = (
                did_you_mean(name, sites) if sites else "Give a plain list of labels, as there are no sites."
            )
            yield f"unrecorded: there is no site '{name}'. {way_out}"
