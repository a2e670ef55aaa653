from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, FinishedRun, counted, showing_progress, terminal
from ecgfed_plugins.commands.read_flags import Leads, Rate, StandIn, Units, UsedBy, read_options_from
from ecgfed_plugins.shared.notice import NOTICE

SHOWN = 10


def predict(
    run: FinishedRun,
    paths: Annotated[list[Path], typer.Argument(help="Recordings (WFDB, EDF or text), or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table to write.")] = Path(
        "predictions.csv"
    ),
    rate: Rate = None,
    units: Units = None,
    leads: Leads = None,
    lead: StandIn = None,
    annotations: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write WFDB annotations.")
    ] = None,
    site: UsedBy = None,
) -> None:
    """Label new recordings with a run's model."""
    from ecgfed_core import load_model
    from ecgfed_plugins.commands.predict import prediction, writing
    from ecgfed_plugins.commands.predict.prediction import Labelled
    from ecgfed_plugins.commands.predict.reading import Unusable

    read_options = read_options_from(rate, units, leads)
    writing.check_table_replaceable(out)
    model = load_model(run, used_by=site)
    targets, unit = model.config.task.targets, model.shape.unit
    if annotations:
        writing.check_annotatable(model)
    labels, methods, unusable, answered = Counter[str](), Counter[str](), list[Unusable](), 0

    def watched(answers: Iterable[Labelled | Unusable]) -> Iterator[Labelled | Unusable]:
        nonlocal answered
        for answer in answers:
            if isinstance(answer, Unusable):
                unusable.append(answer)
            else:
                answered += len(answer.answers)
                if targets == "class":
                    labels.update(answer.answers)
                elif targets == "labels":
                    labels.update(name for called in answer.answers for name in str(called).split(";"))
                methods.update(filter(None, [_method(answer.facts), *answer.notes]))
                if annotations:
                    writing.write_annotations(annotations, answer)
            yield answer

    with showing_progress() as observer:
        answers = prediction.predict(
            model, paths, read_options=read_options, lead=lead, skip=out, observer=observer
        )
        writing.write_table(out, watched(answers), model)
    console = terminal()
    for method, count in methods.most_common(SHOWN):
        console.print(f"{method}: {counted(count, 'record')}")
    for answer in unusable[:SHOWN]:
        console.print(f"No answer for {answer.record}: {answer.reason}", style="yellow")
    if not answered:
        raise EcgfedError(f"No recording could be labelled. {out} gives each one's reason.")
    counts = ", ".join(f"{name} {labels[name]:,}" for name in model.shape.classes)
    summary = f"Labels by {unit}: {counts}" if labels else f"Answers for {counted(answered, unit)}"
    console.print(f"{summary}; {counted(len(unusable), 'record')} unusable", style="bold")
    origin = " The model was trained on simulated ECGs." if model.config.dataset.is_simulated() else ""
    console.print(f"{NOTICE}.{origin}", style="yellow")
    console.print(str(out))


def _method(facts: Mapping[str, str]) -> str | None:
    if facts.keys() >= {"detector", "detector_leads", "leads"}:
        return "Beats found by {detector} on {detector_leads}, labelled from {leads}".format_map(facts)
    return f"Read from {facts['leads']}" if "leads" in facts else None
