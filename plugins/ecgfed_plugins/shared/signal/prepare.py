"""One recording to beats: the same steps for training, scoring and predicting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from ecgfed_core import RunConfig, UnusableRecordError
from ecgfed_core.contracts import UNLABELLED, Annotations, Floats, Integers, Recording, lead_name, pick_leads
from ecgfed_plugins.shared.signal.beats import Beats, cut_beats, has_window, match_peaks
from ecgfed_plugins.shared.signal.quality import (
    HARMLESS_GAP_SECONDS,
    bridge_gaps,
    lead_fault,
    looks_like_noise,
)

SHORTEST_SECONDS = 1.5
# 15 a minute. With fewer, the peaks are more likely artefacts than a heart.
FEWEST_BEATS_A_SECOND = 0.25


@dataclass(frozen=True)
class Prepared:
    """`peaks` are all that were found, cut or not; `missed` holds the labels of annotated beats not found."""

    beats: Beats
    peaks: Integers
    missed: Integers
    leads: tuple[str, ...]
    found_on: tuple[str, ...]
    notes: list[str]


def prepare(recording: Recording, config: RunConfig) -> Prepared:
    """Raises `UnusableRecordError` where the recording can give no sound beat."""
    seconds = check_length(recording)
    wanted, segmenter = config.lead_names, config.segmenter
    recording, gaps = usable_leads(recording, wanted, config.rate)
    leads = recording.leads[: len(wanted)]
    notes = stand_in_notes(wanted, leads)
    peaks, marks = segmenter.find(recording), recording.annotations
    if not marks and 0 < len(peaks) < seconds * FEWEST_BEATS_A_SECOND:
        raise UnusableRecordError("too few beats", f"{len(peaks)} in {seconds:.0f} s")
    labels, missed = np.full(len(peaks), recording.label), Annotations.empty()
    if marks and recording.label == UNLABELLED:
        labels, missed = match_peaks(peaks, marks, config.rate)
    window, pad = (segmenter.before, segmenter.after), segmenter.edges == "pad"
    cleaned = config.filter.apply(recording.signal[: len(wanted)], config.rate)
    beats = cut_beats(
        cleaned, config.rate, Annotations(peaks, labels), *window, pad, "pattern" in config.model.inputs()
    )
    if len(gaps):
        # Beats may hide in a gap, so the intervals of its neighbours are wrong too.
        reach = np.maximum(beats.rr * config.rate, window)
        beats = beats.only(~_touch(gaps, beats.samples - reach[:, 0], beats.samples + reach[:, 1]))
        notes.append("Beats beside gaps in the signal were dropped")
    if not len(beats.samples):
        raise UnusableRecordError("no beats")
    if not marks and looks_like_noise(beats.signal):
        raise UnusableRecordError("noise", "its beats are neither steep nor alike")
    counted = has_window(missed.samples, *window, cleaned.shape[1]) | pad
    return Prepared(beats, peaks, missed.labels[counted], leads, segmenter.leads_used(recording), notes)


def check_length(recording: Recording) -> float:
    """In seconds."""
    if (seconds := recording.signal.shape[1] / recording.rate) < SHORTEST_SECONDS:
        raise UnusableRecordError("too short", f"{seconds:.2g} s")
    return float(seconds)


def stand_in_notes(wanted: Sequence[str], taken: Sequence[str]) -> list[str]:
    return [
        f"{own} stands in for lead {lead}" for lead, own in zip(wanted, taken, strict=True) if own != lead
    ]


def usable_leads(recording: Recording, wanted: list[str], rate: float) -> tuple[Recording, Integers]:
    """The wanted leads and then the other sound ones, finite and at `rate`, and the former's long gaps."""
    picked = pick_leads(recording, wanted)
    for name, lead in picked.items():
        if fault := lead_fault(lead, recording.rate):
            raise UnusableRecordError(f"{fault} lead", name)
    held = dict(zip(map(lead_name, recording.leads), recording.signal, strict=True))
    usable = picked | {
        name: lead
        for name, lead in held.items()
        if name not in picked and not lead_fault(lead, recording.rate)
    }
    leads, gaps = zip(*(bridge_gaps(lead, recording.rate) for lead in usable.values()), strict=True)
    long = np.concatenate(gaps[: len(wanted)])
    long = long[np.diff(long)[:, 0] > HARMLESS_GAP_SECONDS * recording.rate]
    # A day of signal is too much to copy for nothing.
    untouched = list(usable) == list(held) and not any(map(len, gaps))
    signal = resample(recording.signal if untouched else np.stack(leads), recording.rate, rate)

    def rescale(samples: Integers) -> Integers:
        return np.asarray(np.rint(samples * (rate / recording.rate)).clip(0, signal.shape[1] - 1), np.int64)

    marks = recording.annotations and replace(
        recording.annotations, samples=rescale(recording.annotations.samples)
    )
    return replace(recording, signal=signal, rate=rate, leads=tuple(usable), annotations=marks), rescale(long)


def resample(signal: Floats, old_rate: float, rate: float) -> Floats:
    if old_rate == rate:
        return signal
    from scipy.signal import resample_poly

    ratio = (Fraction(rate) / Fraction(old_rate)).limit_denominator(10_000)
    # The filter's gain ripples from sample to sample, which would turn an offset into a hum.
    offset = signal.mean(1, keepdims=True)
    resampled = resample_poly(signal - offset, ratio.numerator, ratio.denominator, axis=1, padtype="edge")
    return np.asarray(resampled + offset, np.float32)


def _touch(gaps: Integers, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Whether each span meets a gap: more gaps begin before it ends than end before it begins."""
    begins, ends = np.sort(gaps, 0).T
    touching: np.ndarray = np.searchsorted(begins, lasts) > np.searchsorted(ends, firsts, "right")
    return touching
