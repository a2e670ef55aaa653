"""WFDB records: a header, its signal files, and beat annotations if there are any."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ecgfed_core import UnusableRecordError
from ecgfed_core.contracts import Annotations, Floats
from ecgfed_plugins.dataset.aami import beat_annotations
from ecgfed_plugins.dataset.formats.channels import ecg_channels, split_labels
from ecgfed_plugins.dataset.formats.fields import comment_fields
from ecgfed_plugins.dataset.formats.files import Lines, header_lines
from ecgfed_plugins.dataset.formats.limits import (
    BLOCK_VALUES,
    MAX_CHANNELS,
    MAX_HEADER_BYTES,
    MAX_HEADER_LINE,
    check_limit,
    check_size,
)
from ecgfed_plugins.dataset.formats.stored import Stored, failing_as
from ecgfed_plugins.dataset.formats.units import scale_of
from ecgfed_plugins.dataset.formats.wfdb_header import readable_header

# What wfdb divides by where a header gives no gain.
ASSUMED_GAIN = 200
# A signal format with one sample in each frame, and no skew.
_PLAIN_FORMAT = re.compile(r"\d+(x1)?(\+\d+)?")


def read_wfdb(path: Path, lines: Lines, files: list[Path], limit: int | None) -> Stored:
    """`lines` are the header's, and `files` those of the record that exist."""
    for header in (file for file in files if file.suffix.lower() == ".hea"):
        _check_header(header, lines if header == path else header_lines(header))
    with readable_header(path, lines) as header:
        if not any(file.suffix == ".atr" for file in files) and _is_short_and_plain(lines, limit):
            # Whatever is wrong with it, the careful way says what.
            with suppress(UnusableRecordError):
                return _read_at_once(header)
        return _read(header, lines, limit)


def _is_short_and_plain(lines: Lines, limit: int | None) -> bool:
    """One segment of a stated length, which is within every limit without wfdb's help."""
    record, *signals = lines or [[]]
    if len(record) < 4 or "/" in record[0] or not record[3].isdecimal() or record[1] != str(len(signals)):
        return False
    frames = int(record[3])
    return (
        0 < len(signals) <= MAX_CHANNELS
        and 0 < frames <= min(limit or frames, BLOCK_VALUES // len(signals))
        and all(map(_PLAIN_FORMAT.fullmatch, {"".join(signal[1:2]) for signal in signals}))
    )


def _read_at_once(path: Path) -> Stored:
    """wfdb parses the header in each call, which for ten seconds of ECG costs more than the signal does."""
    import wfdb

    with failing_as("broken record"):
        data = wfdb.read_record(path, layout="uniform", resolution=32)
    channels = data.metadata.signals
    names = _names(channels)
    chosen = ecg_channels(names)
    signal = np.ascontiguousarray(data.signals.values.T[chosen])
    stored = _stored(signal, float(data.metadata.fs), [channels[index] for index in chosen])
    return replace(stored, fields=comment_fields(data.metadata.comments))


def _read(path: Path, lines: Lines, limit: int | None) -> Stored:
    import wfdb

    with failing_as("broken header"):
        header = wfdb.read_header(path)
        segmented = isinstance(header, wfdb.MultiSegmentHeader)
        channels = (wfdb.read_multi_segment_headers(path).signal_header if segmented else header).signals
        # wfdb assumes 250 Hz for a record line that ends before the rate.
        frame_rate = header.fs if len(lines[0]) > 2 else None
    check_limit(len(channels), MAX_CHANNELS, "channels")
    frame = sum(channel.samples_per_frame or 1 for channel in channels)
    check_limit(frame, BLOCK_VALUES, "samples in a frame")
    check_limit(
        frame * max((channel.skew or 0 for channel in channels), default=0), BLOCK_VALUES, "samples of skew"
    )
    names = _names(channels)
    chosen = ecg_channels(names)
    per_frame = max(channels[index].samples_per_frame or 1 for index in chosen)
    chosen = [index for index in chosen if (channels[index].samples_per_frame or 1) == per_frame]
    rate = frame_rate and float(frame_rate * per_frame)

    def block(start: int, stop: int | None) -> list[Floats]:
        data = wfdb.read_record(
            path, layout="expanded", start=start, stop=stop, channels=chosen, resolution=32
        )
        return list(data.signals.values)

    with failing_as("broken signal file"):
        if header.n_frames:
            check_size(len(chosen), header.n_frames * per_frame, rate)
            frames, step = min(header.n_frames, limit or header.n_frames), 1 + BLOCK_VALUES // frame
            if frames > step:  # A header may claim more than its files hold; find out before making room.
                block(frames - 1, frames)
            signal = np.empty((len(chosen), frames * per_frame), np.float32)
            for start in range(0, frames, step):
                stop = min(start + step, frames)
                signal[:, start * per_frame : stop * per_frame] = block(start, stop)
        else:  # wfdb reads parts only of a record whose length is stated.
            signal = np.array(block(0, None), np.float32)
    beats = None if limit else _beats(path.with_suffix(".atr"), header.fs, per_frame, signal.shape[1])
    stored = _stored(signal, rate, [channels[index] for index in chosen])
    return replace(stored, annotations=beats, fields=comment_fields(header.comments or ()))


def _names(channels: Iterable[Any]) -> list[str]:
    return [name for name, _ in split_labels(channel.name or "" for channel in channels)]


def _stored(signal: Floats, rate: float | None, channels: list[Any]) -> Stored:
    for lead, channel in zip(signal, channels, strict=True):
        if not channel.adc_gain:
            lead *= ASSUMED_GAIN
    scales = [scale_of(channel.units) if channel.adc_gain else None for channel in channels]
    return Stored(signal, rate, _names(channels), scales)


def _check_header(header: Path, lines: Lines) -> None:
    check_limit(header.stat().st_size, MAX_HEADER_BYTES, "bytes of header")
    if any(len(" ".join(fields)) > MAX_HEADER_LINE for fields in lines):
        raise UnusableRecordError(
            "broken header", f"a line of {header.name} has over {MAX_HEADER_LINE:,} characters. Shorten it"
        )


def _beats(path: Path, frame_rate: float, per_frame: int, length: int) -> Annotations | None:
    import wfdb

    if not path.is_file():
        return None
    with failing_as("broken annotations"):
        marks = wfdb.read_annotations(path)
        # Annotations may count time more finely than the signal does.
        samples = np.rint(marks.sample * (per_frame * frame_rate / (marks.fs or frame_rate)))
        beats = beat_annotations(samples, marks.symbol)
    samples, first = np.unique(beats.samples, return_index=True)
    inside = (samples >= 0) & (samples < length)
    return Annotations(samples[inside], beats.labels[first][inside])
