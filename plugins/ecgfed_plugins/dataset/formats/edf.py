"""EDF and continuous EDF+."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ecgfed_core import UnusableRecordError
from ecgfed_plugins.dataset.formats.channels import ecg_channels, split_labels
from ecgfed_plugins.dataset.formats.fields import age
from ecgfed_plugins.dataset.formats.limits import BLOCK_VALUES, MAX_CHANNELS, check_limit, check_size
from ecgfed_plugins.dataset.formats.stored import Stored, failing_as
from ecgfed_plugins.dataset.formats.units import scale_of

if TYPE_CHECKING:
    from edfio import Edf


def read_edf(path: Path, limit: int | None) -> Stored:
    import edfio

    with failing_as("broken EDF file"):
        edf = edfio.read_edf(path, header_encoding="latin-1")
        check_limit(edf.num_signals, MAX_CHANNELS, "channels")
        names = [name for name, _ in split_labels(channel.label for channel in edf.signals)]
        chosen = ecg_channels(names)
        rate = max(edf.signals[index].sampling_frequency for index in chosen)
        chosen = [index for index in chosen if edf.signals[index].sampling_frequency == rate]
        channels = [edf.signals[index] for index in chosen]
        length = edf.num_data_records * channels[0].samples_per_data_record
        check_size(len(channels), length, rate)
        if edf.reserved.startswith("EDF+D") and not edf.is_continuous:
            raise UnusableRecordError("interrupted recording", "export each continuous part as a file")
        length = min(length, limit or length)
        signal = np.empty((len(channels), length), np.float32)
        for lead, channel in zip(signal, channels, strict=True):
            for start in range(0, length, BLOCK_VALUES):
                stop = min(start + BLOCK_VALUES, length)
                lead[start:stop] = channel.get_data_slice(start / rate, stop / rate)
        scales = [
            scale_of(channel.physical_dimension)
            if channel.physical_min != channel.physical_max and channel.digital_min != channel.digital_max
            else None
            for channel in channels
        ]
    return Stored(signal, rate, [names[index] for index in chosen], scales, fields=_fields(edf))


def _fields(edf: Edf) -> dict[str, str]:
    """As EDF+ states them. Plain EDF may have any text there, and a date may be withheld."""
    fields = {"sex": edf.patient.sex} if edf.patient.sex in ("F", "M") else {}
    with suppress(ValueError, IndexError, OverflowError):
        born, recorded = edf.patient.birthdate, edf.recording.startdate
        before_birthday = (recorded.month, recorded.day) < (born.month, born.day)
        fields["age"] = age(str(recorded.year - born.year - before_birthday))
    return fields
