import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from ecgfed_core import EcgfedError, Observer, RunConfig, did_you_mean
from ecgfed_plugins.dataset.challenge_sources import ONE_RECORD_EACH, SOURCES, codes, recorded
from ecgfed_plugins.dataset.diagnoses import Diagnoses, IndexRow
from ecgfed_plugins.dataset.dx_headers import ECG_ARRHYTHMIA_RECORD, DxHeaders, is_diagnosed, mostly_diagnosed
from ecgfed_plugins.dataset.formats.files import walk
from ecgfed_plugins.dataset.layouts.manifest import has_manifest
from ecgfed_plugins.dataset.targets import Unrecorded, declared_at, unknown_labels, unknown_sites

LABELS = {
    "AF": codes("AF", "AFL"),
    "SB": codes("SB"),
    "STach": codes("STach"),
    "IAVB": codes("IAVB", "LPR"),
    "RBBB": codes("RBBB", "CRBBB"),
    "LBBB": codes("LBBB", "CLBBB"),
    "LAD": codes("LAD"),
    "PAC": codes("PAC", "SVPB"),
    "TAb": codes("TAb"),
}
# A source keeps each thousand records in a folder such as g1.
GROUP = re.compile(r"g\d+")
# It has 21,799 records of so many people.
REPEATING, PEOPLE = "ptb-xl", 18_869
SOURCE_FOLDERS = (".", "*", "training/*", "[0-9]*/training/*")


class Challenge2021(DxHeaders):
    """PhysioNet's 2021 Challenge: twelve leads with several diagnoses, and a site for each source."""

    name = "challenge2021"
    project, version = "challenge-2021", "1.0.3"
    only_for = ("labels", "number")
    record_filters = (*DxHeaders.record_filters, "sites", "unrecorded")

    targets: str = Field("labels", description=DxHeaders.model_fields["targets"].description)
    diagnoses: Diagnoses = Field(LABELS, description="Each label, with its SNOMED codes, in quotes.")
    sites: list[str] | None = Field(
        None, min_length=1, description="The sources to read; else all there are."
    )
    unrecorded: Unrecorded = Field(
        None,
        description="Labels never recorded: by source, in place of those known, or a list to add to all.",
    )

    @model_validator(mode="after")
    def _unrecorded_are_labels(self) -> Self:
        for problem in unknown_labels(self.unrecorded, self.diagnoses):
            raise ValueError(problem)
        return self

    @classmethod
    def options_for(cls, path: Path) -> dict[str, Any] | None:
        if not path.is_dir() or has_manifest(path):
            return None
        headers = (
            header for folder in _record_folders(path) for header in islice(folder.glob("[!.]*.hea"), 5)
        )
        return {"path": str(path)} if any(map(is_diagnosed, headers)) and mostly_diagnosed(path) else None

    def names_patients(self) -> bool:
        folder = self._copy().folder
        if self.one_record_per_patient:
            return True
        if not self.path or not folder.is_dir():
            return set(self.sites or SOURCES) <= ONE_RECORD_EACH
        return all(
            ECG_ARRHYTHMIA_RECORD.fullmatch(file.stem)
            for file in walk(folder)
            if file.suffix == ".hea" and (not self.sites or _source_of(file.parent) in self.sites)
        )

    def problems(self, config: RunConfig) -> Iterable[str]:
        promise = config.privacy.promise()
        if promise and promise.unit == "patient" and self.one_record_per_patient and self._repeats_patients():
            yield (
                f"the whole of {REPEATING} has several records of some patients, and its headers do not say "
                'whose. Set privacy.unit = "record", or leave it out of dataset.sites.'
            )

    def _repeats_patients(self) -> bool:
        """Whether that is certain: the source would be downloaded, or has more records than people."""
        copy = self._copy()
        if REPEATING not in (self.sites or SOURCES):
            return False
        if self._is_publishers(copy):
            return True
        own = (folder for folder in _record_folders(copy.folder) if _source_of(folder) == REPEATING)
        return len({header for folder in own for header in folder.glob("*.hea")}) > PEOPLE

    def _index(self, observer: Observer) -> Iterator[IndexRow]:
        root = self._copy().folder

        @cache
        def origin(folder: str) -> tuple[str, tuple[int, ...]]:
            site = _source_of(root / folder)
            return site, self._unrecorded_at(site)

        for entry in super()._index(observer):
            site, unrecorded = origin(entry.files[0].rpartition("/")[0])
            labels = tuple(label for label in entry.labels if label not in unrecorded)
            yield replace(entry, site=site, labels=labels, unrecorded=entry.unrecorded or unrecorded)

    def _headers(self, observer: Observer) -> list[str]:
        root, headers = self._copy().folder, super()._headers(observer)
        sites = {
            folder: _source_of(root / folder) for folder in {name.rpartition("/")[0] for name in headers}
        }
        present = sorted(set(sites.values()))
        for problem in unknown_sites(self.unrecorded, sorted({*present, *SOURCES})):
            raise EcgfedError(f"dataset.{problem}")
        for site in self.sites or ():
            if site not in present:
                raise EcgfedError(
                    f"dataset.sites: {root} has no source '{site}'. {did_you_mean(site, present)}"
                )
        return [name for name in headers if sites[name.rpartition("/")[0]] in (self.sites or present)]

    def _unrecorded_at(self, site: str) -> tuple[int, ...]:
        declared = declared_at(self.unrecorded, site)
        replaces = declared is not None and isinstance(self.unrecorded, dict)
        return tuple(
            label
            for label, (name, own) in enumerate(self.diagnoses.items())
            if name.casefold() in map(str.casefold, declared or ())
            or not (replaces or recorded(site.casefold(), own))
        )


def _source_of(folder: Path) -> str:
    """The source of the records in a folder. A link keeps its own name."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100
    return (folder.parent if GROUP.fullmatch(folder.name) else folder).name


def _record_folders(path: Path) -> Iterator[Path]:
    """Where the Challenge would keep headers, seen from any level."""
    for source in (
        folder for level in SOURCE_FOLDERS for folder in ([path] if level == "." else path.glob(level))
    ):
        if source.name in SOURCES or source.parent.name == "training" or GROUP.fullmatch(source.name):
            yield source
        yield from (folder for folder in source.glob("g[0-9]*") if GROUP.fullmatch(folder.name))
