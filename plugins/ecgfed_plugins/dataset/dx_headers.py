"""WFDB records whose headers list SNOMED codes in a `#Dx:` line."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from ecgfed_core import EcgfedError, Observer
from ecgfed_plugins.dataset.diagnoses import Diagnoses, DiagnosisDataset, IndexRow, classes_with
from ecgfed_plugins.dataset.formats.files import (
    READABLE,
    TEXT,
    file_names,
    find_recordings,
    header_lines,
    header_text,
    open_text,
    walk,
)
from ecgfed_plugins.dataset.layouts.folders import may_be_an_ecg
from ecgfed_plugins.dataset.patients import OneRecordPerPatient
from ecgfed_plugins.dataset.physionet import CHECKSUMS, Project

DX_LINE = re.compile(r"^#\s*Dx\s*:(.*)$", re.MULTILINE)
# The publishers of ecg-arrhythmia count as many patients as records. The challenges keep its records' names.
ECG_ARRHYTHMIA_RECORD = re.compile(r"JS\d{5}")
FILES_SAMPLED = 200
FIRST_HEADERS = 256
LONGEST_HEADER = 1 << 16


class DxHeaders(DiagnosisDataset):
    diagnoses: Diagnoses
    alone: list[str] = Field([], description="Codes that count only as a record's sole code.")
    one_record_per_patient: OneRecordPerPatient = None

    def classes(self) -> tuple[str, ...]:
        return tuple(self.diagnoses)

    def _index(self, observer: Observer) -> Iterator[IndexRow]:
        copy, headers = self._copy(), self._headers(observer)
        stems = Counter(map(_stem, headers))
        # Diagnoses are in the headers alone, so a capped run fetches growing batches until it is full.
        start, size = 0, FIRST_HEADERS if self.per_class else len(headers)
        while batch := headers[start : start + size]:
            copy.download(batch, observer)
            copy.verify(batch)
            for header in batch:
                stem = _stem(header)
                name = stem if stems[stem] == 1 else header.removesuffix(".hea")
                yield self._entry(name, header, copy.folder / header)
            start, size = start + size, 2 * size

    def _headers(self, observer: Observer) -> list[str]:
        copy = self._copy()
        if self._is_publishers(copy):
            return copy.listed(".hea")
        # A signal file is found only if no header names it, and is then listed as left out.
        found = (path for path in find_recordings(copy.folder) if path.suffix in (".hea", ".dat", ".mat"))
        headers = sorted({path.relative_to(copy.folder).with_suffix(".hea").as_posix() for path in found})
        if not headers:
            raise EcgfedError(f"{copy.folder} holds no .hea files. Set path to a folder of WFDB records.")
        if copy.url:
            observer.note(
                f"{self.name}: without {CHECKSUMS}, only the {len(headers):,} records at hand are read."
            )
        return headers

    @staticmethod
    def _is_publishers(copy: Project) -> bool:
        """A download brings the checksums first, so headers without them were put there by hand."""
        folder = copy.folder
        return bool(copy.url) and ((folder / CHECKSUMS).exists() or not any(folder.rglob("[!.]*.hea")))

    def _entry(self, name: str, header: str, path: Path) -> IndexRow:
        if not path.is_file():
            return IndexRow(name, name, files=(header,), fault="missing header")
        lines = header_lines(text := header_text(path))
        if len(lines) < 2 or lines[0][1:2] != [str(len(lines) - 1)]:
            return IndexRow(name, name, files=(header,), fault="broken header")
        stated = DX_LINE.findall(text[:LONGEST_HEADER])
        codes = set(re.findall(r"\d+", " ".join(stated)))
        if not codes and self.targets == "class":
            return IndexRow(name, name, files=(header,), fault="no diagnosis")
        counted = codes if len(codes) == 1 else codes - set(self.alone)
        folder = header[: header.rfind("/") + 1]
        files = (header, *sorted(folder + signal for signal in file_names(lines)))
        entry = IndexRow(name, name, files=files, labels=classes_with(counted, self.diagnoses))
        # An empty list says that there is no diagnosis. "Unknown", or no list, says nothing.
        return entry if codes or (stated and not "".join(stated).strip()) else self._undiagnosed(entry)


def _stem(header: str) -> str:
    return header.rpartition("/")[2].removesuffix(".hea")


def mostly_diagnosed(folder: Path) -> bool:
    """A few such records among others do not make a folder a database."""
    files = sorted((file for file in walk(folder) if file.suffix.lower() in READABLE), key=str)
    sample = [
        file
        for file in files[:: 1 + len(files) // FILES_SAMPLED]
        if file.suffix.lower() not in TEXT or may_be_an_ecg(file)
    ]
    return 2 * sum(map(is_diagnosed, sample)) > len(sample)


def is_diagnosed(header: Path) -> bool:
    try:
        with open_text(header) as file:
            return bool(DX_LINE.search(file.read(LONGEST_HEADER)))
    except OSError:
        return False
