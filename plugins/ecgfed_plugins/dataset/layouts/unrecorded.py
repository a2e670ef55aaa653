"""The labels that a site of a layout declares it never recorded, held against those that it has."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from ecgfed_plugins.dataset.layouts import Layout
from ecgfed_plugins.dataset.targets import Unrecorded, declared_at, unknown_labels, unknown_sites
from ecgfed_plugins.shared.labels import mapped


def declaration_problems(layout: Layout, unrecorded: Unrecorded, labels: Collection[str]) -> Iterator[str]:
    """`labels` are the run's too, since a site that never recorded one cannot name it in its manifest."""
    stated = _stated(layout)
    yield from unknown_sites(unrecorded, sorted(set(stated) - {""}))
    for problem in unknown_labels(unrecorded, labels):
        yield f"{problem} If it is spelt rightly, list it in the run's 'classes'."
    for site, own in stated.items():
        for name in declared_at(unrecorded, site) or ():
            if True in own[name.casefold()]:
                yield (
                    f"unrecorded: {site or 'the data'} has records with '{name}'. "
                    "Take it out of 'unrecorded', or out of those records."
                )


def undeclared_notes(
    layout: Layout, unrecorded: Unrecorded, classes: Sequence[str], label_map: Mapping[str, str], title: str
) -> Iterator[str]:
    """Only told, and never acted on: one patient's label must not change the others' targets."""
    for site, own in _stated(layout).items():
        values = defaultdict[str, set[bool | None]](set)
        for name, stated in own.items():
            values[mapped(name, label_map).casefold()] |= stated
        unstated = {None if layout.in_columns else False}
        held = {name: values[name.casefold()] or unstated for name in classes}
        lacking = [name for name in classes if True not in held[name] and False in held[name]]
        if lacking and declared_at(unrecorded, site) is None:
            names = ", ".join(f'"{name}"' for name in lacking)
            declaration = f'{{ "{site}" = [{names}] }}' if site else f"[{names}]"
            yield (
                f"{site or title} has no case of {', '.join(lacking)}, so its records count as negative. "
                f"If it never recorded that, add to the dataset: unrecorded = {declaration}."
            )
    wanted = {name.casefold() for name in classes}
    if ignored := [name for name in layout.labels if mapped(name, label_map).casefold() not in wanted]:
        yield (
            f"{title} has labels that the run ignores: {', '.join(ignored)}. "
            "If one is another spelling of a class, add it to 'label_map'."
        )


def unmarked_notes(layout: Layout) -> Iterator[str]:
    """Columns in which someone ticked the cases and left the rest empty."""
    stated = _stated(layout).values()
    values = {name: {value for own in stated for value in own[name.casefold()]} for name in layout.labels}
    if ticked := [name for name in layout.labels if values[name] == {True, None}]:
        yield (
            f"no record has a 0 under {', '.join(ticked)}. An empty cell is unknown and teaches nothing, "
            "so write 0 where a label is absent."
        )


def _stated(layout: Layout) -> dict[str, defaultdict[str, set[bool | None]]]:
    """By site and label, the values that its records have."""
    stated: dict[str, defaultdict[str, set[bool | None]]] = {}
    for entry in layout.entries.values():
        own = stated.setdefault(entry.site, defaultdict(set))
        for name, value in (entry.findings or {}).items():
            own[name.casefold()].add(value)
    return stated
