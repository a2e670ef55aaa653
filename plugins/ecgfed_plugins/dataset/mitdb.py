from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from ecgfed_core import EcgfedError, Observer, did_you_mean
from ecgfed_core.contracts import ANNOTATIONS, Capability, NamedSplit, Recording, Source
from ecgfed_plugins.dataset.aami import CLASSES
from ecgfed_plugins.dataset.layouts.manifest import has_manifest
from ecgfed_plugins.dataset.listing import FileDataset, Listed
from ecgfed_plugins.dataset.physionet import PHYSIONET, Project

# de Chazal et al., 2004. The paced records are in neither half.
DS1 = "101 106 108 109 112 114 115 116 118 119 122 124 201 203 205 207 208 209 215 220 223 230"
DS2 = "100 103 105 111 113 117 121 123 200 202 210 212 213 214 219 221 222 228 231 232 233 234"
RECORDS = sorted(f"{DS1} {DS2} 102 104 107 217".split())
SAME_PATIENT = {"202": "201"}
SUFFIXES = (".hea", ".dat", ".atr")


class Mitdb(FileDataset):
    """The MIT-BIH Arrhythmia Database: 48 half-hour records of 47 people, in AAMI classes."""

    name = "mitdb"
    record_filters = ("records",)

    records: list[str] | None = Field(None, min_length=1, description="Record numbers; all 48 if not given.")
    stand_ins: bool = Field(True, description="A record without II or V1 gives the lead in that place.")
    path: str | None = Field(None, description="A folder of the files; else $ECGFED_DATA/mitdb, downloaded.")
    mirror: str = Field(PHYSIONET, description="Where to download from.")

    @field_validator("records", mode="before")
    @classmethod
    def _known_records(cls, records: object) -> object:
        if not isinstance(records, list):
            return records
        names = sorted({str(record) for record in records})
        if unknown := [name for name in names if name not in RECORDS]:
            raise ValueError(f"there is no record '{unknown[0]}'. {did_you_mean(unknown[0], RECORDS)}")
        return names

    @classmethod
    def options_for(cls, path: Path) -> dict[str, Any] | None:
        for folder in (path, path / "mitdb"):
            headers = {header.stem for header in folder.glob("[!.]*.hea")}
            if headers and headers <= set(RECORDS) and not has_manifest(folder):
                return {"path": str(folder)} | (
                    {"records": sorted(headers)} if len(headers) < len(RECORDS) else {}
                )
        return None

    def offers(self) -> Collection[Capability]:
        return {ANNOTATIONS}

    def classes(self) -> tuple[str, ...]:
        return CLASSES

    def default_leads(self) -> tuple[str, ...]:
        return ("II",)

    def named_splits(self) -> Mapping[str, NamedSplit]:
        return {"ds1-ds2": NamedSplit(frozenset(DS1.split()), frozenset(DS2.split()))}

    def sources(self, observer: Observer) -> list[Source]:
        records, project = self.records or RECORDS, self._copy()
        files = [record + suffix for record in records for suffix in SUFFIXES]
        project.download(files, observer)
        digests = project.digests(files)
        return [
            Source(
                record, SAME_PATIENT.get(record, record), "".join(digests[record + end] for end in SUFFIXES)
            )
            for record in records
        ]

    def listing(self) -> dict[str, Listed]:
        return {record: Listed(self._copy().folder / f"{record}.hea") for record in self.records or RECORDS}

    def read(self, source: Source) -> Recording:
        from ecgfed_plugins.dataset.formats import NeedsOptionError, read_recording

        stem = self._copy().folder / source.name
        try:
            recording = read_recording(stem.with_suffix(".hea"))
        except EcgfedError as error:  # Leaving a record out would change a published benchmark.
            cause = error.problem if isinstance(error, NeedsOptionError) else error
            raise EcgfedError(f"Record {stem} cannot be read ({cause}). Replace its three files.") from None
        # Most records are II and V1. The rest have V5 in the first place, or V2, V4 or V5 in the second.
        first, *others = sorted(recording.leads, key=lambda lead: lead != "II")
        stand_ins = dict(zip(("II", "V1"), (first, *others), strict=False)) if self.stand_ins else {}
        return replace(recording, stand_ins=stand_ins)

    def _copy(self) -> Project:
        return Project.locate("mitdb", "1.0.0", self.path, self.mirror)
