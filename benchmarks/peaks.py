"""R peaks on MIT-BIH: each detector's errors, alignment and CPU time, beside plain BioSPPy.

A peak within 150 ms of an annotated beat finds it, once. Only flutter episodes are left out. A 10 s piece is
detected and scored as a record of its own, with the beats at its edges.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
import wfdb
from numpy.typing import NDArray
from scipy.signal import resample_poly

from ecgfed_core.data.recording import Integers, Recording, Source
from ecgfed_plugins.dataset.mitdb import DS1, DS2, RECORDS, Mitdb
from ecgfed_plugins.segmenter.hamilton import Hamilton
from ecgfed_plugins.segmenter.qrs import Qrs
from ecgfed_plugins.shared.files import data_home

Detector = Callable[[Recording], Integers]
Seconds = NDArray[np.float64]

TOLERANCE = 0.15
GROUPS = {"DS1": DS1.split(), "DS2": DS2.split(), "all": RECORDS}


@dataclass(frozen=True)
class Case:
    """A recording, the times of its beats, and the (start, end) of its flutter episodes."""

    recording: Recording
    beats: Seconds
    flutter: Seconds

    @classmethod
    def read(cls, name: str) -> Case:
        recording = Mitdb().read(Source(name, name, ""))
        assert recording.annotations
        marks = wfdb.read_annotations(data_home() / "mitdb" / name, annotator="atr")
        flutter = np.asarray(marks.sample)[np.isin(marks.symbol, ["[", "]"])].reshape(-1, 2)
        return cls(recording, recording.annotations.samples / recording.rate, flutter / recording.rate)

    def resampled(self, rate: int) -> Case:
        ratio = Fraction(rate) / Fraction(self.recording.rate)
        signal = resample_poly(self.recording.signal, *ratio.as_integer_ratio(), axis=1, padtype="edge")
        return replace(self, recording=Recording(signal.astype(np.float32), rate, self.recording.leads))

    def pieces(self, seconds: int) -> Iterator[Case]:
        whole, size = self.recording, round(seconds * self.recording.rate)
        for start in range(0, whole.signal.shape[1], size):
            piece = Recording(whole.signal[:, start : start + size], whole.rate, whole.leads)
            beats = self.beats - start / whole.rate
            yield Case(piece, beats[(beats >= 0) & (beats < seconds)], self.flutter - start / whole.rate)

    def outside_flutter(self, times: Seconds) -> Seconds:
        return np.compress(np.searchsorted(self.flutter.ravel(), times) % 2 == 0, times)


@dataclass
class Score:
    beats: int = 0
    peaks: int = 0
    cpu_seconds: float = 0
    offsets: list[float] = field(default_factory=list)

    def __add__(self, other: Score) -> Score:
        return Score(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    @property
    def missed(self) -> int:
        return self.beats - len(self.offsets)

    @property
    def false(self) -> int:
        return self.peaks - len(self.offsets)

    @property
    def error(self) -> float:
        return (self.missed + self.false) / self.beats


def match(beats: Seconds, peaks: Seconds) -> list[float]:
    """The offsets of a largest one-to-one pairing, which taking both in time order gives."""
    offsets, waiting = [], peaks.tolist()[::-1]
    for beat in beats.tolist():
        while waiting and waiting[-1] < beat - TOLERANCE:
            waiting.pop()
        if waiting and waiting[-1] <= beat + TOLERANCE:
            offsets.append(waiting.pop() - beat)
    return offsets


def score(detect: Detector, cases: Iterable[Case]) -> Score:
    total = Score()
    for case in cases:
        start = time.process_time()
        found = detect(case.recording)
        spent = time.process_time() - start
        beats, peaks = case.outside_flutter(case.beats), case.outside_flutter(found / case.recording.rate)
        total += Score(len(beats), len(peaks), spent, match(beats, peaks))
    return total


def plain_biosppy(recording: Recording) -> Integers:
    """The steps of `biosppy.signals.ecg.ecg` that lead to its peaks, on the lead that `hamilton` takes."""
    from biosppy.signals import ecg, tools

    lead, rate = recording.signal[recording.leads.index(Hamilton().leads_used(recording)[0])], recording.rate
    filtered = tools.filter_signal(lead, "FIR", "bandpass", int(1.5 * rate), [0.67, 45], rate)[0]
    filtered -= filtered.mean()
    (peaks,) = ecg.hamilton_segmenter(filtered, rate)
    return np.asarray(ecg.correct_rpeaks(filtered, peaks, rate, tol=0.05)[0], np.int64)


def variants(case: Case) -> Iterator[tuple[str, Iterable[Case]]]:
    yield "10 s", case.pieces(10)
    for rate in (100, 1000):
        resampled = case.resampled(rate)
        yield f"{rate} Hz", [resampled]
        yield f"{rate} Hz, 10 s", resampled.pieces(10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", choices=GROUPS, default="all", help="Tune on DS1 only.")
    records = GROUPS[parser.parse_args().records]
    detectors = {"BioSPPy": plain_biosppy, "hamilton": Hamilton().find, "qrs": Qrs().find}
    for detect in detectors.values():  # Imports are not timed.
        detect(next(Case.read(records[0]).pieces(10)).recording)

    scores: dict[str, dict[str, Score]] = {}
    for name in records:
        case = Case.read(name)
        row = {title: score(detect, [case]) for title, detect in detectors.items()}
        row |= {f"qrs, {title}": score(Qrs().find, cases) for title, cases in variants(case)}
        for title, result in row.items():
            scores.setdefault(title, {})[name] = result

    groups = {group: names for group, names in GROUPS.items() if set(names) <= set(records)}
    columns = [*groups, "missed", "false", "median ms", "95th pct ms", "CPU s", "x BioSPPy"]
    print(f"{'':20}" + "".join(f"{column:>12}" for column in columns))
    peer = sum(scores["BioSPPy"].values(), Score())
    for title, by_record in scores.items():
        total = sum(by_record.values(), Score())
        cells = [
            f"{sum((by_record[name] for name in names), Score()).error:.3%}" for names in groups.values()
        ]
        cells += [str(total.missed), str(total.false)]
        cells += [f"{1000 * offset:.1f}" for offset in np.percentile(np.abs(total.offsets), [50, 95])]
        cells += [f"{total.cpu_seconds:.2f}", f"{peer.cpu_seconds / total.cpu_seconds:.1f}"]
        print(f"{title:20}" + "".join(f"{cell:>12}" for cell in cells))


if __name__ == "__main__":
    main()
