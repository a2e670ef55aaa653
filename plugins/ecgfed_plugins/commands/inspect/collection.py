"""Every recording at a path, and the dataset that a run with `--data PATH` would make of them."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ecgfed_core import EcgfedError, Observer, UnusableRecordError
from ecgfed_core.contracts import Dataset, Recording, Source
from ecgfed_plugins.commands.inspect.settings import Settings
from ecgfed_plugins.dataset.formats import NeedsOptionError, ReadOptions, read_recording
from ecgfed_plugins.dataset.formats.files import TEXT
from ecgfed_plugins.dataset.formats.units import given_scale
from ecgfed_plugins.dataset.layouts import Layout
from ecgfed_plugins.dataset.layouts.folders import list_folder
from ecgfed_plugins.dataset.layouts.listed_file import ListedFile, record_name
from ecgfed_plugins.dataset.layouts.manifest import find_manifest, read_manifest
from ecgfed_plugins.dataset.layouts.survey import survey_leads
from ecgfed_plugins.dataset.listing import FileDataset, Listed


@dataclass(frozen=True)
class Member:
    """A record is a run's `source`, or is `passed_over` for a reason. It is neither if no run can start."""

    file: Path | None
    label: str = ""
    source: Source | None = None
    passed_over: str = ""


class Collection:
    """Files that no dataset would take, such as unlabelled ones, are members all the same.

    `problems` are why a run could not start on them. A path that is part of a `database` is read as that.
    """

    def __init__(
        self, path: Path, read_options: ReadOptions, settings: Settings, skip: Path, database: Path | None
    ) -> None:
        if read_options.units is not None:
            given_scale(read_options.units)
        self.path, self._read_options = Path(os.path.abspath(path)), read_options  # noqa: PTH100
        self.dataset: Dataset | None = None
        self.problems: list[str] = []
        sources: dict[str, Source] = {}
        try:
            self.dataset = settings.dataset(database or self.path, read_options)
            sources = {source.name: source for source in self.dataset.sources(Observer())}
        except EcgfedError as error:
            self.problems.append(str(error))
        self._has_sources = bool(sources)
        if sources and not isinstance(self.dataset, FileDataset):
            self.members = {name: Member(None, source=source) for name, source in sources.items()}
            return
        # A dataset is given the path with its links resolved.
        real, skip = self.path.resolve() if self.dataset else self.path, skip.resolve()
        root = real if real.is_dir() else real.parent
        self._entries = [entry for entry in _list_entries(real, root) if entry.path.resolve() != skip]
        self._listed = {entry.path: entry for entry in self._entries}
        members = [
            member for member in self._members(sources) if member.file and member.file.resolve() != skip
        ]
        if database:
            members = [member for member in members if member.file in self._listed]
        if not members:
            raise EcgfedError(
                f"{self.path} holds no recording. Give WFDB, EDF or text files, or a folder of them."
            )
        self.members = _by_name(members, root)

    def default_leads(self) -> tuple[str, ...]:
        if self.dataset and self._has_sources:
            return self.dataset.default_leads()
        entries = {str(entry.path): entry for entry in self._entries}
        with suppress(EcgfedError):
            return survey_leads(self.path, Layout(entries, ()), self._read_options) if entries else ()
        # A run would stop at the files that need an option. The rest can still be judged.
        readable = {k: e for k, e in entries.items() if isinstance(e.preview(self._read_options), Recording)}
        return survey_leads(self.path, Layout(readable, ()), self._read_options) if readable else ()

    def read(self, file: Path) -> Recording:
        """Whatever the dataset makes of it. Raises `UnusableRecordError` where there is nothing to draw."""
        try:
            recording = read_recording(file, self._read_options)
        except NeedsOptionError as error:
            problem = error.problem.replace(str(file), "it")
            raise UnusableRecordError(f"needs --{error.option}", problem.rstrip(".")) from None
        return self._listed[file].with_fields(recording) if file in self._listed else recording

    def _members(self, sources: dict[str, Source]) -> list[Member]:
        listing: dict[str, Listed] = {}
        if isinstance(self.dataset, FileDataset):
            with suppress(EcgfedError):  # It is among the problems already.
                listing = self.dataset.listing()
        members = [
            Member(listed.path, listed.label, sources.get(name), listed.passed_over)
            for name, listed in listing.items()
        ]
        taken = {member.file for member in members}
        others = [entry for entry in self._entries if entry.path not in taken]
        if not self.dataset:
            return [Member(entry.path, entry.label) for entry in others]
        # The text files beside a database are its tables, unless they say that they are recordings.
        return members + [
            Member(entry.path, passed_over=f"not part of {self.dataset.title}" if listing else "")
            for entry in others
            if entry.path.suffix.lower() not in TEXT or isinstance(entry.preview(ReadOptions()), Recording)
        ]


def _by_name(members: list[Member], root: Path) -> dict[str, Member]:
    """As in a table of predictions: without the suffix, unless only that tells two apart."""
    keyed = {
        record_name(member.file, root): (member, member.file.suffix) for member in members if member.file
    }
    stems = {key: key.removesuffix(keyed[key][1]) for key in sorted(keyed)}
    uses = Counter([*stems.values(), *(key for key in stems if key != stems[key])])
    return {stem if uses[stem] == 1 else key: keyed[key][0] for key, stem in stems.items()}


def _list_entries(path: Path, root: Path) -> list[ListedFile]:
    return read_manifest(manifest) if (manifest := find_manifest(path)) else list_folder(path, root)
