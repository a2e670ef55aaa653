"""What each plugin needs and rules out. Safety rests on these, so no override can take one away."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ecgfed_core.contracts import (
    BATCH_STATISTICS,
    EXACT_COUNTS,
    PLAINTEXT_UPDATES,
    WHOLE_RECORD,
    Aggregator,
    Capability,
    Plugin,
    Privacy,
    Transport,
)


def declared(plugin: Plugin, method: str, *arguments: object) -> Iterator[Any]:
    """What the method gives in each class that the plugin derives from, whether or not they call super()."""
    for kind in reversed(type(plugin).__mro__):
        if method in vars(kind):
            yield getattr(kind, method)(plugin, *arguments)


def overrides(plugin: Plugin, contract: type[Plugin], method: str) -> bool:
    """The core's own list of aggregators only passes the call on, and its members are judged themselves."""
    if not isinstance(plugin, contract):
        return False
    return not getattr(type(plugin), method).__module__.startswith(
        ("ecgfed_core.contracts.", "ecgfed_core.config.")
    )


def needs_of(plugin: Plugin) -> dict[Capability, str]:
    needs: dict[Capability, str] = {}
    if overrides(plugin, Aggregator, "combine"):
        needs[PLAINTEXT_UPDATES] = "Choose an aggregator that only sums, or drop that transport."
    for own in declared(plugin, "needs"):
        needs |= own
    return needs


def ruled_out_by(plugin: Plugin) -> set[Capability]:
    ruled_out = {capability for own in declared(plugin, "rules_out") for capability in own}
    if overrides(plugin, Transport, "codec"):
        ruled_out.add(PLAINTEXT_UPDATES)
    if isinstance(plugin, Privacy) and (promise := plugin.promise()):
        ruled_out |= {BATCH_STATISTICS, EXACT_COUNTS}
        if promise.unit not in ("patient", "record"):
            ruled_out.add(WHOLE_RECORD)
    return ruled_out


def unmet_needs(
    plugin: Plugin, others: Sequence[Plugin], needs: Mapping[Capability, str] | None = None
) -> Iterator[str]:
    for capability, way_out in (needs or needs_of(plugin)).items():
        need = f"{plugin.title} needs {capability.description}"
        for other in others:
            if capability in ruled_out_by(other):
                yield f"{need}, which {other.title} rules out. {way_out}"
            elif other.hook_point == capability.offered_by and capability not in other.offers():
                yield f"{need}, which {other.title} does not offer. {way_out}"
