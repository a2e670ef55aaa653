"""A dataset turned into examples by the task, cached by everything that can change their result."""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from itertools import takewhile
from pathlib import Path

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.data.cache import clear_abandoned, writing
from ecgfed_core.data.cohort import INDEX, Cohort, KeptRecord, RecordNote, write_cohort
from ecgfed_core.data.recording import Source
from ecgfed_core.data.screening import Screening
from ecgfed_core.errors import EcgfedError, NoExamplesError
from ecgfed_core.observer import Observer
from ecgfed_core.storage import cache_home, file_digest

NAMES_IN_A_NOTE = 8


def load_cohort(config: RunConfig, observer: Observer, *, trained: bool = False) -> Cohort:
    """The run's examples, from the cache if they are there.

    Labels that contradict each other are refused, unless the run is already `trained` on them.
    """
    sources, shape = config.dataset.sources(observer), config.shape
    fingerprint = fingerprint_of(sources)
    steps = (*config.dataset.members(), config.filter, config.segmenter, config.task.fixed_to(shape))
    recipe = [
        config.model.inputs(),
        [step.table() for step in steps],
        _code_digests([Cohort, *map(type, steps)]),
    ]
    folder = cache_home() / _digest([fingerprint, shape.model_dump(), recipe])[:32]
    clear_abandoned(cache_home())
    screening = Screening(config)
    if not (folder / INDEX).exists():
        with writing(folder):
            if not (folder / INDEX).exists():
                notes = list[RecordNote]()
                kept = _kept(screening, sources, notes, observer)
                sites = (source.site for source in sources)
                write_cohort(folder, shape, kept, fingerprint, notes, screening.patient_of, sites)
    cohort = Cohort.open(folder)
    if not trained and (problem := screening.contradiction(cohort.notes)):
        raise EcgfedError(f"{config.dataset.title}: {problem}")
    for note in summarise_notes(cohort.notes):
        observer.note(note)
    return cohort


def fingerprint_of(sources: Iterable[Source]) -> str:
    return _digest([astuple(source) for source in sources])


def _kept(
    screening: Screening, sources: list[Source], notes: list[RecordNote], observer: Observer
) -> Iterator[KeptRecord]:
    config, kept = screening.config, 0
    for done, source in enumerate(sources):
        observer.progress("Reading records", done, len(sources))
        record = screening.screen(source)
        notes += record.notes
        if record.examples:
            kept += 1
            yield KeptRecord(source, record.examples, record.signature)
    observer.progress("Reading records", len(sources), len(sources))
    if not kept:
        example = [f"{note.record}: {note.detail}." for note in notes if note.detail][:1]
        advice = "Check 'leads' and the dataset's options."
        raise NoExamplesError(
            " ".join([f"{config.dataset.title} gave no examples.", *summarise_notes(notes), *example, advice])
        )


def summarise_notes(notes: Iterable[RecordNote]) -> list[str]:
    records: dict[str, list[str]] = defaultdict(list)
    for note in notes:
        records[f"Left out ({note.reason})" if note.left_out else note.reason].append(note.record)
    return [f"{heading}: {_listed(names)}." for heading, names in records.items()]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_IN_A_NOTE} more" if len(names) > NAMES_IN_A_NOTE else ""
    return f"record{'s' * (len(names) > 1)} {', '.join(names[:NAMES_IN_A_NOTE])}{more}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _code_digests(kinds: Iterable[type]) -> list[str]:
    """Editing a plugin must not bring back its old examples: hash all of its package, or its lone file."""
    digests, files = [], set[Path]()
    for kind in kinds:
        if not (name := getattr(sys.modules.get(kind.__module__), "__file__", None)):
            # Typed into a notebook: there is no source to hash, so this definition gets its own entry.
            digests.append(f"{_PROCESS}-{id(kind)}")
        elif (file := Path(name)) not in files:
            packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents))
            files.update(packages[-1].rglob("*.py") if packages else [file])
    return digests + [file_digest(path) for path in sorted(files)]


_PROCESS = np.random.SeedSequence().entropy
