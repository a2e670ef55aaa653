"""Dataset, filter and segmenter in a row, cached by everything that can change their result."""

import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ecgfed_core.config import RunConfig
from ecgfed_core.contracts import Plugin, Shape
from ecgfed_core.data.beats import Beats
from ecgfed_core.data.cohort import INDEX, Cohort, write_cohort
from ecgfed_core.data.leads import pick_leads
from ecgfed_core.data.recording import UNLABELLED, Source
from ecgfed_core.errors import EcgfedError
from ecgfed_core.observer import Observer
from ecgfed_core.storage import cache_home, file_digest

NAMES_IN_A_NOTE = 8


def load_cohort(config: RunConfig, observer: Observer) -> Cohort:
    """The run's beats, from the cache if they are there."""
    sources = config.dataset.sources(observer)
    fingerprint = _digest([(source.name, source.patient, source.fingerprint) for source in sources])
    steps = (config.dataset, config.filter, config.segmenter)
    recipe = [(step.table(), _code_digest(step)) for step in steps]
    folder = cache_home() / _digest([version("ecgfed"), fingerprint, config.lead_names, recipe])[:32]
    if not (folder / INDEX).exists():
        cache_home().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        notes: list[str] = []
        write_cohort(folder, _cut_all(config, sources, notes, observer), fingerprint, notes)
    cohort = Cohort.open(folder)
    for note in cohort.notes:
        observer.note(note)
    return cohort


def _cut_all(
    config: RunConfig, sources: list[Source], notes: list[str], observer: Observer
) -> Iterator[tuple[Source, Shape, Beats]]:
    remarks: dict[str, list[str]] = defaultdict(list)
    first: Shape | None = None
    for done, source in enumerate(sources):
        observer.progress("Cutting beats", done, len(sources))
        whole = config.dataset.read(source)
        recording = pick_leads(whole, config.lead_names)
        if recording is None:
            remarks[f"Left out for lack of leads {', '.join(config.lead_names)}"].append(source.name)
            continue
        if not np.isfinite(recording.signal).all():
            remarks["Left out for gaps in the signal"].append(source.name)
            continue
        cleaned = config.filter.apply(recording.signal, recording.rate)
        beats = config.segmenter.segment(replace(recording, signal=cleaned))
        if not (beats.labels != UNLABELLED).any():
            remarks["Left out for lack of a whole labelled beat"].append(source.name)
            continue
        for lead, stand_in in recording.stand_ins.items():
            remarks[f"{stand_in} stands in for lead {lead}"].append(source.name)
        shape = Shape(
            classes=list(config.dataset.classes()),
            leads=config.lead_names,
            rate=recording.rate,
            samples=beats.signal.shape[2],
            peak=beats.peak,
        )
        first = first or shape
        if shape != first:
            raise EcgfedError(
                f"Record {source.name} is sampled at {shape.rate:g} Hz and those before it at "
                f"{first.rate:g} Hz. Select records of one rate."
            )
        yield source, shape, beats
    observer.progress("Cutting beats", len(sources), len(sources))
    notes.extend(f"{remark}: {_listed(names)}." for remark, names in remarks.items())
    if first is None:
        advice = "Check `leads` and the dataset's options."
        raise EcgfedError(" ".join([f"{config.dataset.title} gave no beats.", *notes, advice]))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_IN_A_NOTE} more" if len(names) > NAMES_IN_A_NOTE else ""
    return f"record{'s' * (len(names) > 1)} {', '.join(names[:NAMES_IN_A_NOTE])}{more}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _code_digest(plugin: Plugin) -> str:
    """Editing a plugin must not bring back its old beats: hash its package, or its lone file."""
    module = sys.modules.get(type(plugin).__module__)
    if module is None or not getattr(module, "__file__", None):
        # Typed into a notebook: there is no source to hash, so this definition gets its own entry.
        return f"{_PROCESS}-{id(type(plugin))}"
    file = Path(str(module.__file__))
    in_package = (file.parent / "__init__.py").exists()
    return _digest(
        [file_digest(path) for path in (sorted(file.parent.rglob("*.py")) if in_package else [file])]
    )


_PROCESS = np.random.SeedSequence().entropy
