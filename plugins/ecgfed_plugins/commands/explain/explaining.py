"""A run's explanations, in one call."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ecgfed_core import (
    FORMAT,
    Catalog,
    EcgfedError,
    Observer,
    RunConfig,
    RunFolder,
    TrainedModel,
    check_installed,
    check_options,
    load_model,
    reopen_data,
    stream,
    write_file,
    write_json,
)
from ecgfed_core.contracts import Explainer, Plugin
from ecgfed_plugins.commands.explain import CASES_PER_CLASS, DEFAULT_EXPLAINER, page
from ecgfed_plugins.commands.explain.cases import Case, examples_of, new_cases, tested_cases
from ecgfed_plugins.commands.explain.constants import Constants
from ecgfed_plugins.commands.explain.figures import Strip, as_png, draw
from ecgfed_plugins.commands.explain.measures import Batch, measure
from ecgfed_plugins.commands.predict.reading import Reader
from ecgfed_plugins.dataset.formats import ReadOptions

LONGEST_NAME = 24


@dataclass(frozen=True)
class Explanation:
    """`figures` is what `json` holds."""

    summary: str
    figures: dict[str, Any]
    pictures: list[Path]
    json: Path
    page: Path


def explain_run(
    run: str | Path,
    path: str | Path | None = None,
    *,
    explainer: str | Explainer | None = None,
    options: Mapping[str, Any] | None = None,
    site: str | None = None,
    out: str | Path | None = None,
    per_class: int = CASES_PER_CLASS,
    read_options: ReadOptions | None = None,
    lead: str | None = None,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> Explanation:
    """Explain the recordings under `path`, or else the run's test data, as `ecgfed explain` does."""
    plugins, observer, folder = list(plugins), observer or Observer(), Path(out or Path(run) / "explanations")
    model = load_model(run, site=site, plugins=plugins)
    model.network.requires_grad_(False)
    config, shape = model.config, model.shape
    method = _choose(explainer, options or {}, config, Catalog(plugins))
    page.check_replaceable(index := folder / "index.html")
    if path is None:
        if lead or read_options not in (None, ReadOptions()):
            raise EcgfedError("--rate, --units, --leads and --lead are for new recordings. Give their path.")
        cohort, held = reopen_data(RunFolder(Path(run)), config, observer, site)
        cases, notes = tested_cases(model, cohort, held.test), list[str]()
        if not cases:
            raise EcgfedError(f"{site or run} has no test data to explain. Give the path of a recording.")
    else:
        cases, notes = new_cases(model, Reader(model, read_options, lead), path, observer)
    for note in notes:
        observer.note(note)
    cases = [cases[place] for place in stream(config.seed, "examples").permutation(len(cases))]

    labels = range(len(shape.classes))
    observer.progress("Explaining", 0, len(labels) + 1)
    measured = [case for label in labels for case in [c for c in cases if c.called == label][:per_class]]
    figures: dict[str, Any] = {
        "format": FORMAT,
        "explainer": method.table(),
        "model": config.model.name,
        "site": site,
        "data": "test" if path is None else "new",
        "simulated_data": config.dataset.is_simulated(),
        "unit": shape.unit,
        **measure(model, method, measured),
    }
    strips, pictures = {}, []
    for label, (name, stem) in enumerate(zip(shape.classes, _stems(shape.classes), strict=True)):
        observer.progress("Explaining", label + 1, len(labels) + 1)
        picture = folder / f"{method.name}-{stem}.png"
        if shown := examples_of(cases, label, 4 if len(shape.leads) == 1 else 2):
            strips[name] = _strips(model, method, shown, Constants(**figures["constant"]))
            write_file(picture, as_png(draw(strips[name], shape, f"{name}: {page.subject(figures)}")))
            pictures.append(picture)
        else:
            # One from an earlier call would pass for this one's.
            picture.unlink(missing_ok=True)
    write_json(json := folder / f"{method.name}.json", figures)
    write_file(index, page.render(figures, method, shape, strips, notes).encode(errors="replace"))
    return Explanation(page.summary(figures), figures, pictures, json, index)


def _choose(
    wanted: str | Explainer | None, options: Mapping[str, Any], config: RunConfig, catalog: Catalog
) -> Explainer:
    """The one asked for, else the run's own, else the default. No other installed one is touched."""
    options = {key.removeprefix("explainer."): value for key, value in options.items()}
    chosen, own = wanted or config.explainer or DEFAULT_EXPLAINER, config.explainer
    if own and chosen == own.name:
        chosen = own
    if isinstance(chosen, str):
        chosen = _configured(catalog.find("explainer", chosen), options)
    elif options:
        chosen = _configured(type(chosen), chosen.model_dump(exclude_unset=True) | dict(options))
    if unmet := list(config.unmet_needs(chosen)):
        raise EcgfedError(" ".join(unmet))
    check_installed([chosen])
    return chosen


def _configured(plugin: type[Plugin], options: Mapping[str, Any]) -> Explainer:
    problems: list[str] = []
    explainer = check_options(plugin, options, "", problems)
    if not isinstance(explainer, Explainer):
        raise EcgfedError(
            f"explainer '{plugin.name}': {' '.join(problems)} Give its options as --set KEY=VALUE."
        )
    return explainer


def _stems(classes: Sequence[str]) -> list[str]:
    """Names for files, which stay distinct where case is ignored."""
    stems = [re.sub(r"[^\w-]", "_", name)[:60] for name in classes]
    distinct = len(set(map(str.casefold, stems))) == len(stems)
    return stems if distinct else [f"{number}-{stem}" for number, stem in enumerate(stems)]


def _strips(
    model: TrainedModel, explainer: Explainer, cases: Sequence[Case], constants: Constants
) -> list[Strip]:
    classes, strips = model.shape.classes, []
    heat = constants.heat(Batch.of(model, cases).weights(explainer))
    for case, weights in zip(cases, heat, strict=True):
        call = f"{classes[case.called]} (p = {case.probability:.2f})"
        if case.truth is None:
            title = f"Called {call}"
        else:
            title = f"Right: {call}" if case.truth == case.called else f"Wrong: called {call}"
        record = case.record if len(case.record) <= LONGEST_NAME else f"…{case.record[-LONGEST_NAME:]}"
        caption = f"{record} at {case.seconds:.1f} s"
        if (rr := dict(zip(model.config.model.inputs(), case.inputs, strict=True)).get("rr")) is not None:
            caption += f"; RR {1000 * rr[0]:.0f} ms, then {1000 * rr[1]:.0f} ms"
        # The first note says so if another lead stands in for the one named.
        caption = "\n".join([caption, *case.notes[:1]])
        strips.append(Strip(case.inputs[0].numpy(), weights, title, caption, not constants.lead_weights))
    return strips
