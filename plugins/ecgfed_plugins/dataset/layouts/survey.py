"""What a sample of a layout's recordings shows: their leads, and whether they need an option."""

from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

from ecgfed_core import EcgfedError, UnusableRecordError
from ecgfed_core.contracts import DERIVED, STANDARD_LEADS, Recording
from ecgfed_plugins.dataset.formats import NeedsOptionError, ReadOptions
from ecgfed_plugins.dataset.layouts import Layout
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile, Preview

SAMPLED = 12


def survey_leads(path: Path, layout: Layout, read_options: ReadOptions) -> tuple[str, ...]:
    """The leads that suit most recordings.

    A missing option is an error if two or more, and a quarter, of one class at one site need it. Fewer are
    odd files, and are left out when they are read, unless that would leave a class empty.
    """
    groups = defaultdict(list)
    for entry in layout.entries.values():
        if entry.label or not layout.labels:
            groups[entry.label, entry.site].append(entry)
    previews, by_class = [], defaultdict[str, list[Preview]](list)
    for (label, _), entries in groups.items():
        sample = _sample(entries, read_options)
        asking = [preview for preview in sample if isinstance(preview, NeedsOptionError)]
        if len(asking) >= max(2, len(sample) / 4):
            raise asking[0]
        previews += sample
        by_class[label] += sample
    choices = Counter(_suitable(preview.leads) for preview in previews if isinstance(preview, Recording))
    if choices:
        for label, sample in by_class.items():
            if sample and not any(isinstance(preview, Recording) for preview in sample):
                raise EcgfedError(
                    f"The class '{label}' would be empty: {sample[0]} If that file is no ECG, take it out."
                )
        return choices.most_common(1)[0][0]
    if previews:
        raise next(preview for preview in previews if isinstance(preview, NeedsOptionError))
    first = next(iter(groups.values()))[0]
    raise EcgfedError(
        f"No recording in {path} can be read. The first is {first.path} ({first.preview(read_options)})."
    )


def _sample(entries: list[ListedFile], read_options: ReadOptions) -> list[Preview]:
    """Previews spread over the entries, passing over unusable files."""
    stride = max(1, len(entries) // SAMPLED)
    previews = (entry.preview(read_options) for offset in range(stride) for entry in entries[offset::stride])
    return list(
        islice((preview for preview in previews if not isinstance(preview, UnusableRecordError)), SAMPLED)
    )


def _suitable(leads: tuple[str, ...]) -> tuple[str, ...]:
    if set(STANDARD_LEADS) <= {*leads, *DERIVED}:
        return STANDARD_LEADS
    return ("II",) if "II" in leads else leads[:1]
