"""The whole command as one call."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ecgfed_core import Catalog, Observer, RunFile, write_csv
from ecgfed_plugins.commands.inspect.collection import Collection
from ecgfed_plugins.commands.inspect.findings import Examiner, Row
from ecgfed_plugins.commands.inspect.output import PEAKS, Output
from ecgfed_plugins.commands.inspect.settings import Settings
from ecgfed_plugins.commands.inspect.traces import split_into_parts
from ecgfed_plugins.dataset.formats import ReadOptions
from ecgfed_plugins.dataset.lookahead import map_ahead


def inspect(
    path: str | Path,
    out: str | Path,
    *,
    read_options: ReadOptions | None = None,
    overrides: Mapping[str, Any] | None = None,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> list[Row]:
    """Write index.html and peaks.csv under `out`, for a recording, a folder of them or a manifest.

    `observer` is told why a run could not start on them, if it could not.
    """
    path, observer, output = Path(path).expanduser(), observer or Observer(), Output(Path(out).expanduser())
    settings = Settings(RunFile.find({}, Catalog(plugins)), overrides or {})
    database = settings.database_around(path)
    settings, choices = settings.suited_to(database or path)
    if database:
        choices.insert(0, f"This is part of {database}, so it is judged as by a run on that folder.")
    config = settings.shown()
    output.check_replaceable()
    collection = Collection(path, read_options or ReadOptions(), settings, output.folder / PEAKS, database)
    config = config.model_copy(update={"leads": config.leads or list(collection.default_leads())})
    run = settings.as_run(config, collection.dataset)
    examiner, names, rows = Examiner(collection, run, config), collection.members, list[Row]()

    def peaks() -> Iterator[tuple[object, object]]:
        """Record by record, so that memory does not grow with their number."""
        yield "record", "sample"
        for name, (row, drawing) in zip(names, map_ahead(examiner.examine, names), strict=True):
            if drawing:
                output.write_parts(len(rows), split_into_parts(drawing))
                yield from ((name, sample) for sample in drawing.peaks.tolist())
            rows.append(row)
            observer.progress("Inspecting", len(rows), len(names))

    output.clear()
    write_csv(output.folder / PEAKS, peaks())
    problems = [*collection.problems, examiner.contradiction(rows)]
    if collection.dataset and not collection.problems:
        problems += [*collection.dataset.problems(run)] or run.task.problems(run)
    notes = [f"A run could not start on this as it is. {problem}" for problem in problems if problem]
    for note in (*choices, *notes):
        observer.note(note)
    output.write_index(collection.path.name, rows, notes, config, part_of=database)
    return rows
