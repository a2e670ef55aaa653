"""The whole command as one call."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ecgfed_core import Catalog, EcgfedError, Observer, RunConfig, RunFile, check_installed, write_csv
from ecgfed_plugins.commands.inspect.collection import Collection
from ecgfed_plugins.commands.inspect.findings import Examiner, Row
from ecgfed_plugins.commands.inspect.output import PEAKS, Output
from ecgfed_plugins.commands.inspect.traces import split_into_parts
from ecgfed_plugins.dataset.formats import ReadOptions
from ecgfed_plugins.dataset.lookahead import map_ahead

SETTABLE = ("filter", "segmenter", "leads", "rate")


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
    observer, overrides = observer or Observer(), overrides or {}
    _check_settable(overrides)
    file, output = RunFile.find({}, Catalog(plugins)), Output(Path(out).expanduser())
    config = _detecting(file, overrides)
    output.check_replaceable()
    collection = Collection(
        Path(path).expanduser(), read_options or ReadOptions(), file, skip=output.folder / PEAKS
    )
    config = config.model_copy(update={"leads": config.leads or list(collection.default_leads())})
    run = _as_run(config, collection, overrides, file)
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
        problems += collection.dataset.problems(run)
    notes = [f"A run could not start on this as it is. {problem}" for problem in problems if problem]
    for note in notes:
        observer.note(note)
    output.write_index(collection.path.name, rows, notes, config)
    return rows


def _as_run(
    config: RunConfig, collection: Collection, overrides: Mapping[str, Any], defaults: RunFile
) -> RunConfig:
    """With the dataset, and with the default segmenter where a run would use that and no detector."""
    if not collection.dataset:
        return config
    run = config.model_copy(update={"dataset": collection.dataset}).settled()
    if any(key.partition(".")[0] == "segmenter" for key in overrides):
        return run
    default = defaults.changed(overrides=overrides).assemble().segmenter
    return run if run.unmet_needs(default) else run.model_copy(update={"segmenter": default})


def _detecting(defaults: RunFile, overrides: Mapping[str, Any]) -> RunConfig:
    """The page shows a detector's beats, even where a run would take annotated ones."""
    detector = defaults.registry.fallbacks["segmenter"]
    config = defaults.under({"segmenter": detector}).changed(overrides=overrides).assemble()
    check_installed([config.filter, config.segmenter, config.task])
    return config


def _check_settable(overrides: Mapping[str, Any]) -> None:
    for key in overrides:
        if key.partition(".")[0] not in SETTABLE:
            raise EcgfedError(
                f"--set {key}: inspect takes only {', '.join(SETTABLE)}. "
                "Describe the files with --rate, --units and --leads."
            )
