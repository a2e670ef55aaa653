"""The files that predict writes: a table, and WFDB annotations."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ecgfed_core import EcgfedError, TrainedModel, write_csv, write_file
from ecgfed_plugins.commands.predict.prediction import Labelled
from ecgfed_plugins.commands.predict.reading import Unusable
from ecgfed_plugins.dataset.aami import CLASSES
from ecgfed_plugins.shared.files import check_replaceable
from ecgfed_plugins.shared.notice import NOTICE

# The table of a model that classifies beats has these columns even if no record is usable.
BEAT_FACTS = ("leads", "detector", "detector_leads")
ANNOTATOR = "ecgfed"


def check_table_replaceable(out: Path) -> None:
    check_replaceable(out, b"record,", "a table of predictions", first_line_ends=b",reason,notice")


def write_table(out: Path, answers: Iterable[Labelled | Unusable], model: TrainedModel) -> None:
    write_csv(out, _rows(iter(answers), model))


def _rows(answers: Iterator[Labelled | Unusable], model: TrainedModel) -> Iterator[Sequence[object]]:
    task, shape = model.config.task, model.shape
    of_beats = task.targets == "class" and shape.example == "beat"
    placed, warns = of_beats or shape.unit != "record", not of_beats
    # Only a usable record tells which facts the task gives.
    facts, first = list(BEAT_FACTS if of_beats else ()), []
    for answer in answers:
        first.append(answer)
        if isinstance(answer, Labelled):
            facts = list(answer.facts)
            break
    columns = task.answers(np.zeros((1, shape.outputs), np.float32), model.thresholds, shape)
    middle = [*["sample", "seconds"] * placed, *columns, *facts, *["warning"] * warns]
    yield ["record", *middle, "reason", "notice"]
    for answer in chain(first, answers):
        if isinstance(answer, Unusable):
            yield [answer.record, *[None] * len(middle), answer.reason, NOTICE]
            continue
        if unknown := answer.facts.keys() - facts:
            raise EcgfedError(f"{task.title} gives '{min(unknown)}' for some records only. Give it for all.")
        rest = [*map(answer.facts.get, facts), *[". ".join(answer.notes)] * warns, None, NOTICE]
        samples = [None] if answer.samples is None else answer.samples.tolist()
        for sample, *row in zip(samples, *answer.columns.values(), strict=True):
            place = [sample, None if sample is None else f"{sample / answer.rate:.3f}"] * placed
            yield [answer.record, *place, *row, *rest]


def check_annotatable(model: TrainedModel) -> None:
    of_beats = model.config.task.targets == "class" and model.shape.unit == "beat"
    if not (of_beats and set(model.shape.classes) <= set(CLASSES)):
        raise EcgfedError(f"--annotations needs a model of the beat classes {', '.join(CLASSES)}. Remove it.")


def write_annotations(folder: Path, answer: Labelled) -> None:
    """The AAMI classes' names are WFDB symbols too. A leading comment carries the notice."""
    import wfdb

    symbols = answer.answers
    # wfdb allows few characters in a name, and records whose names differ only in others must stay apart.
    with tempfile.TemporaryDirectory() as scratch:
        samples, notes = np.r_[1, np.asarray(answer.samples)].clip(1), [NOTICE, *[""] * len(symbols)]
        wfdb.wrann(
            "r", ANNOTATOR, samples, ['"', *symbols], aux_note=notes, fs=answer.rate, write_dir=scratch
        )
        name = Path(f"{answer.record}.{ANNOTATOR}")
        write_file(folder / name.relative_to(name.anchor), Path(scratch, f"r.{ANNOTATOR}").read_bytes())
