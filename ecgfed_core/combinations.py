"""What each plugin needs and rules out. Safety rests on these, so no override can take one away."""

from collections.abc import Iterator, Sequence
from typing import Any

from ecgfed_core.contracts import (
    BATCH_STATISTICS,
    EXACT_COUNTS,
    PLAINTEXT_UPDATES,
    WHOLE_RECORD,
    Aggregator,
    Capability,
    Dataset,
    Model,
    Plugin,
    Privacy,
    Transport,
)

RECORD_WIDE_INPUTS = {"rr_means", "pattern", "template"}


def declared(plugin: Plugin, method: str, *arguments: object) -> Iterator[Any]:
    """What the method gives in each class that the plugin derives from, whether or not they call super()."""
    for kind in reversed(type(plugin).__mro__):
        if method in vars(kind):
            yield getattr(kind, method)(plugin, *arguments)


def overrides(plugin: Plugin, contract: type[Plugin], method: str) -> bool:
    return isinstance(plugin, contract) and getattr(type(plugin), method) is not getattr(contract, method)


def needs_of(plugin: Plugin) -> dict[Capability, str]:
    needs: dict[Capability, str] = {}
    if overrides(plugin, Aggregator, "combine"):
        needs[PLAINTEXT_UPDATES] = "Choose an aggregator that only sums, or drop that transport."
    if isinstance(plugin, Model) and RECORD_WIDE_INPUTS & set(plugin.inputs()):
        needs[WHOLE_RECORD] = "Choose a model that sees one beat at a time."
    for member in plugin.members() if isinstance(plugin, Dataset) else [plugin]:
        for own in declared(member, "needs"):
            needs |= own
    return needs


def ruled_out_by(plugin: Plugin) -> set[Capability]:
    ruled_out = {capability for own in declared(plugin, "rules_out") for capability in own}
    if overrides(plugin, Transport, "codec"):
        ruled_out.add(PLAINTEXT_UPDATES)
    if isinstance(plugin, Privacy) and (promise := plugin.promise()):
        ruled_out |= {BATCH_STATISTICS, EXACT_COUNTS} | ({WHOLE_RECORD} if promise.unit == "beat" else set())
    return ruled_out


def unmet_needs(plugin: Plugin, others: Sequence[Plugin]) -> Iterator[str]:
    for capability, way_out in needs_of(plugin).items():
        need = f"{plugin.title} needs {capability.description}"
        for other in others:
            if capability in ruled_out_by(other):
                yield f"{need}, which {other.title} rules out. {way_out}"
            elif other.hook_point == capability.offered_by and capability not in other.offers():
                yield f"{need}, which {other.title} does not offer. {way_out}"
