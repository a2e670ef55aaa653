from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError, FinishedRun, showing_progress, terminal
from ecgfed_plugins.shared.files import check_replaceable
from ecgfed_plugins.shared.notice import NOTICE
from ecgfed_plugins.shared.read_flags import Leads, Rate, StandIn, Units, read_options_from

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
) -> None:
    """Label new recordings with a run's model."""
    from ecgfed_core import load_model
    from ecgfed_plugins.commands.predict import prediction
    from ecgfed_plugins.commands.predict.prediction import Labelled, Unusable

    read_options = read_options_from(rate, units, leads)
    check_replaceable(out, ",".join(prediction.COLUMNS).encode(), "a table of predictions")
    model = load_model(run)
    classes = model.shape.classes
    if annotations:
        prediction.check_annotatable(model)
    labels, methods, unusable = Counter[str](), Counter[str](), list[Unusable]()

    def watched(answers: Iterable[Labelled | Unusable]) -> Iterator[Labelled | Unusable]:
        for answer in answers:
            if isinstance(answer, Unusable):
                unusable.append(answer)
            else:
                labels.update(classes[label] for label in answer.probabilities.argmax(1))
                found = f"Beats found by {answer.detector} on {' '.join(answer.detector_leads)}"
                methods.update([f"{found}, labelled from {' '.join(answer.leads)}", *answer.notes])
                if annotations:
                    prediction.write_annotations(annotations, answer, classes)
            yield answer

    with showing_progress() as observer:
        answers = prediction.predict(
            model, paths, read_options=read_options, lead=lead, skip=out, observer=observer
        )
        prediction.write_table(out, watched(answers), classes)
    console = terminal()
    for method, count in methods.most_common(SHOWN):
        console.print(f"{method}: {count} record(s)")
    for answer in unusable[:SHOWN]:
        console.print(f"No label for {answer.record}: {answer.reason}", style="yellow")
    if not labels:
        raise EcgfedError(f"No recording could be labelled. {out} gives each one's reason.")
    counts = ", ".join(f"{name} {labels[name]:,}" for name in classes)
    console.print(f"Labels by {model.shape.unit}: {counts}; {len(unusable)} record(s) unusable", style="bold")
    origin = " The model was trained on simulated ECGs." if model.config.dataset.is_simulated() else ""
    console.print(f"{NOTICE}.{origin}", style="yellow")
    console.print(str(out))
