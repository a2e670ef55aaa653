"""A whole record as windows of one length, so that records of any length can share a batch."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from ecgfed_core import RunConfig, UnusableRecordError
from ecgfed_core.contracts import Floats, Integers, Recording, lead_name, pick_leads
from ecgfed_plugins.shared.signal.prepare import check_length, resample, stand_in_notes
from ecgfed_plugins.shared.signal.quality import HARMLESS_GAP_SECONDS, bridge_gaps, lead_fault

# A few samples more than a window are not worth a second one.
SPARE = 0.02
MOST_MISSING_SHARE = 0.25
MOST_GAP_SHARE = 0.25


@dataclass(frozen=True)
class Windows:
    """`signal` is (windows, leads, samples). `leads` names those that the record had."""

    signal: Floats
    starts: Integers
    leads: list[str]
    notes: list[str]


def cut_windows(recording: Recording, config: RunConfig, size: int, missing_leads: int) -> Windows:
    """Windows that cover the record evenly. A missing lead, and the rest of a short record, are zero."""
    check_length(recording)
    wanted = config.lead_names
    taken = _sound_leads(recording, wanted, min(missing_leads, int(MOST_MISSING_SHARE * len(wanted))))
    names, leads = zip(*taken.values(), strict=True)
    bridged, gaps = zip(*(bridge_gaps(lead, recording.rate) for lead in leads), strict=True)
    cleaned = config.filter.apply(resample(np.stack(bridged), recording.rate, config.rate), config.rate)
    length = cleaned.shape[1]
    signal = np.zeros((len(wanted), max(length, size)), np.float32)
    signal[[wanted.index(lead) for lead in taken], :length] = cleaned
    count, spare = ceil(length / size - SPARE) or 1, signal.shape[1] - size
    starts = np.linspace(0, spare, count).round().astype(np.int64)

    notes = stand_in_notes(list(taken), names)
    notes += [f"Used without lead {lead}" for lead in wanted if lead not in taken]
    in_gap = np.zeros(signal.shape[1], bool)
    for first, end in np.concatenate(gaps) / recording.rate:
        in_gap[round(first * config.rate) : round(end * config.rate)] |= end - first > HARMLESS_GAP_SECONDS
    if in_gap.any():
        # A straight line across a long gap would pass for a pause of the heart.
        starts = starts[[in_gap[start : start + size].mean() <= MOST_GAP_SHARE for start in starts]]
        notes.append("Gaps in the signal were bridged, and windows with long ones dropped")
    if not len(starts):
        raise UnusableRecordError("gaps in the signal", "over a quarter of each window is missing")
    return Windows(np.stack([signal[:, start : start + size] for start in starts]), starts, [*names], notes)


def _sound_leads(recording: Recording, wanted: list[str], may_lack: int) -> dict[str, tuple[str, Floats]]:
    """For each wanted lead that can be had, the name and samples of the one taken."""
    held = dict(zip(map(lead_name, recording.leads), recording.signal, strict=True))
    faults = {name: fault for name, lead in held.items() if (fault := lead_fault(lead, recording.rate))}
    sound = [name not in faults for name in held]
    usable = replace(
        recording, signal=recording.signal[sound], leads=tuple(n for n in held if n not in faults)
    )
    with suppress(UnusableRecordError):  # Most records have every lead.
        if list(picked := pick_leads(usable, wanted)) == wanted:
            return {lead: (lead, samples) for lead, samples in picked.items()}
    taken = {}
    for lead in wanted:
        with suppress(UnusableRecordError):
            (taken[lead],) = pick_leads(usable, [lead]).items()
    if len(lacking := [lead for lead in wanted if lead not in taken]) > may_lack:
        causes = ", ".join(f"{lead} is {faults.get(lead, 'absent')}" for lead in lacking)
        raise UnusableRecordError("too few sound leads", causes)
    return taken
