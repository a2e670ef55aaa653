"""Recordings in files: WFDB, EDF and text."""

from ecgfed_plugins.dataset.formats.files import find_recordings, fingerprint
from ecgfed_plugins.dataset.formats.hints import Hints, NeedsOptionError
from ecgfed_plugins.dataset.formats.reading import read_recording

__all__ = ["Hints", "NeedsOptionError", "find_recordings", "fingerprint", "read_recording"]
