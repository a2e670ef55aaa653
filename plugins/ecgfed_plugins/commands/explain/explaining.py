"""A run's explanations, in one call."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    check_installed,
    check_options,
    load_model,
    reopen_data,
    stream,
    write_file,
    write_json,
)
from ecgfed_core.contracts import MEASURES, Explainer, Plugin
from ecgfed_plugins.commands.explain import (
    BEATS_PER_CLASS,
    DEFAULT_EXPLAINER,
    EXPLAINER_OF_MEASURES,
    STRIPS_PER_CLASS,
    page,
)
from ecgfed_plugins.commands.explain.answers import new_answers, reads_beats, tested_answers
from ecgfed_plugins.commands.explain.contributions import ByMeasure
from ecgfed_plugins.commands.explain.figures import as_png, draw, picture_of
from ecgfed_plugins.commands.explain.methods import by_heat, by_measure
from ecgfed_plugins.commands.explain.questions import Question, question_of
from ecgfed_plugins.commands.explain.summary import subject, summary
from ecgfed_plugins.commands.explain.verdict import Background, verdict
from ecgfed_plugins.commands.predict.reading import Reader
from ecgfed_plugins.dataset.formats import ReadOptions


@dataclass(frozen=True)
class Explanation:
    """`figures` is what `json` holds."""

    verdict: str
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
    per_class: int | None = None,
    read_options: ReadOptions | None = None,
    lead: str | None = None,
    model: str | Callable[..., Any] | None = None,
    plugins: Iterable[object] = (),
    observer: Observer | None = None,
) -> Explanation:
    """Explain the recordings under `path`, or else the run's test data, as `ecgfed explain` does.

    `model` is your own network, if it was passed to `run` or its file has moved.
    """
    if per_class is not None and per_class < 1:
        raise EcgfedError(f"per_class is {per_class}. Give 1 or more.")
    plugins, observer, folder = list(plugins), observer or Observer(), Path(out or Path(run) / "explanations")
    trained = load_model(run, site=site, model=model, plugins=plugins)
    trained.network.requires_grad_(False)
    config, shape = trained.config, trained.shape
    method = _choose(explainer, options or {}, config, Catalog(plugins))
    question = question_of(trained, signed=isinstance(method, ByMeasure))
    page.check_replaceable(index := folder / "index.html")
    if path is None:
        if lead or read_options not in (None, ReadOptions()):
            raise EcgfedError("--rate, --units, --leads and --lead are for new recordings. Give their path.")
        cohort, held = reopen_data(RunFolder(Path(run)), config, observer, site)
        if not len(held.test):
            raise EcgfedError(f"{site or run} has no test data to explain. Give the path of a recording.")
        answers, notes = tested_answers(trained, cohort, held.test), list[str]()
    else:
        answers, notes = new_answers(trained, Reader(trained, read_options, lead), path, observer)
    for note in notes:
        observer.note(note)
    order = stream(config.seed, "examples").permutation(len(answers))
    cases = [case for place in order for case in question.cases(answers[place])]

    beats, steps = reads_beats(shape), len(question.subjects) + 1
    observer.progress("Explaining", 0, steps)
    measured = question.measured(cases, per_class or (BEATS_PER_CLASS if beats else STRIPS_PER_CLASS))
    shown = [question.examples(cases, call, _shown(question)) for call in range(len(question.subjects))]
    if isinstance(method, ByMeasure):
        explained = by_measure(question, method, measured, [case for own in shown for case in own])
    else:
        explained = by_heat(question, method, measured)
    figures: dict[str, Any] = {
        "format": FORMAT,
        "explainer": method.table(),
        "model": config.model.name,
        "site": site,
        "data": "test" if path is None else "new",
        "simulated_data": config.dataset.is_simulated(),
        "unit": shape.unit,
        "explained": question.kind,
        **explained.figures,
    }
    panels, pictures = dict[str, list[page.Panel]](), list[Path]()
    for call, (name, stem) in enumerate(zip(question.subjects, _stems(question.subjects), strict=True)):
        picture = folder / f"{method.name}-{stem}.png"
        if strips := list(map(explained.strip_of, shown[call])):
            write_file(picture, as_png(draw(strips, shape, f"{name}: {subject(figures)}")))
            pictures.append(picture)
            # A picture to a strip, so that a narrow screen can stack them.
            panels[name] = [page.Panel(own, picture_of(own, shape)) for own in strips]
        else:
            # One from an earlier call would pass for this one's.
            picture.unlink(missing_ok=True)
        observer.progress("Explaining", call + 2, steps)
    background = Background.of(RunFolder(Path(run)), config, site)
    judged = verdict(figures, background.doubts)
    figures["trust"] = judged.trust
    write_json(json := folder / f"{method.name}.json", figures)
    html = page.render(figures, method, explained, shape, panels, notes, background)
    write_file(index, html.encode(errors="replace"))
    return Explanation(str(judged), summary(figures), figures, pictures, json, index)


def _shown(question: Question) -> int:
    """How many cases fit in a picture."""
    if question.signed or not reads_beats(question.model.shape):
        return 1
    return 4 if len(question.model.shape.leads) == 1 else 2


def _choose(
    wanted: str | Explainer | None, options: Mapping[str, Any], config: RunConfig, catalog: Catalog
) -> Explainer:
    """The one asked for, else the run's own, else the default. No other installed one is touched."""
    options = {key.removeprefix("explainer."): value for key, value in options.items()}
    default = EXPLAINER_OF_MEASURES if MEASURES in config.model.offers() else DEFAULT_EXPLAINER
    chosen, own = wanted or config.explainer or default, config.explainer
    if own and chosen == own.name:
        chosen = own
    if isinstance(chosen, str):
        chosen = _configured(catalog.find("explainer", chosen), options)
    elif options:
        chosen = _configured(type(chosen), chosen.model_dump(exclude_unset=True) | dict(options))
    if unmet := list(config.unmet_needs(chosen)):
        raise EcgfedError(" ".join(unmet))
    check_installed([chosen])
    return chosen.settled(config)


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
