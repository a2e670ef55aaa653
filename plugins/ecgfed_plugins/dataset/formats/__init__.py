"""Recordings in files: WFDB, EDF and text."""

from ecgfed_plugins.dataset.formats.files import find_recordings, fingerprint
from ecgfed_plugins.dataset.formats.read_options import NeedsOptionError, ReadOptions
from ecgfed_plugins.dataset.formats.reading import read_recording

__all__ = ["NeedsOptionError", "ReadOptions", "find_recordings", "fingerprint", "read_recording"]
