"""The whole command as one call."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ecgfed_core import Catalog, EcgfedError, Observer, RunConfig, check_installed, write_csv
from ecgfed_core.config.combinations import unmet_needs
from ecgfed_core.config.registry import Registry
from ecgfed_core.config.runfile import resolve
from ecgfed_core.config.tables import override
from ecgfed_core.config.validation import assemble
from ecgfed_core.data.screening import contradiction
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
    catalog, observer = Catalog(plugins), observer or Observer()
    config, output = _configure(overrides or {}, catalog), Output(Path(out).expanduser())
    output.check_replaceable()
    collection = Collection(
        Path(path).expanduser(), read_options or ReadOptions(), catalog, skip=output.folder / PEAKS
    )
    config = config.model_copy(update={"leads": config.leads or list(collection.default_leads())})
    run = _as_run(config, collection, overrides or {}, catalog)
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
    problems = [*collection.problems, contradiction(note for row in rows for note in row.notes)]
    if collection.dataset and not collection.problems:
        problems += collection.dataset.problems(run)
    notes = [f"A run could not start on this as it is. {problem}" for problem in problems if problem]
    for note in notes:
        observer.note(note)
    output.write_index(collection.path.name, rows, notes, config)
    return rows


def _as_run(
    config: RunConfig, collection: Collection, overrides: Mapping[str, Any], catalog: Catalog
) -> RunConfig:
    """With the dataset, and with the default segmenter where a run would use that and no detector."""
    if not collection.dataset:
        return config
    run = config.model_copy(update={"dataset": collection.dataset})
    default = assemble(resolve({}, catalog)[0], catalog, "inspect").segmenter
    chosen = any(key.partition(".")[0] == "segmenter" for key in overrides)
    if chosen or any(unmet_needs(default, [collection.dataset])):
        return run
    return run.model_copy(update={"segmenter": default})


def _configure(overrides: Mapping[str, Any], catalog: Catalog) -> RunConfig:
    table, _ = resolve({"segmenter": Registry.load().detector}, catalog)
    for key, value in overrides.items():
        if key.partition(".")[0] not in SETTABLE:
            raise EcgfedError(
                f"--set {key}: inspect takes only {', '.join(SETTABLE)}. "
                "Describe the files with --rate, --units and --leads."
            )
        table = override(table, key, value)
    config = assemble(table, catalog, "inspect")
    check_installed([config.filter, config.segmenter])
    return config
