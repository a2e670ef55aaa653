from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from ecgfed_core import EcgfedError
from ecgfed_core.cli.options import FinishedRun
from ecgfed_core.console import showing_progress, terminal
from ecgfed_plugins.inference import NOTICE

SHOWN = 10


def predict(
    run: FinishedRun,
    paths: Annotated[list[Path], typer.Argument(help="Recordings (WFDB, EDF or text), or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The table to write.")] = Path(
        "predictions.csv"
    ),
    rate: Annotated[float | None, typer.Option(min=1, help="In Hz, for files that do not say.")] = None,
    units: Annotated[str | None, typer.Option(help="mV, uV, V or units a millivolt, likewise.")] = None,
    leads: Annotated[
        str | None, typer.Option(metavar="I,II,...", help="The columns' names, likewise.")
    ] = None,
    lead: Annotated[
        str | None, typer.Option(help="Take this where a record lacks the model's one lead.")
    ] = None,
    annotations: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write WFDB annotations.")
    ] = None,
) -> None:
    """Label new recordings with a run's model."""
    from ecgfed_core import load_model
    from ecgfed_plugins.dataset.formats import Hints
    from ecgfed_plugins.inference import prediction
    from ecgfed_plugins.inference.prediction import Labelled, Unusable

    hints = Hints(rate, _units(units), tuple(leads.split(",")) if leads else None)
    prediction.check_replaceable(out)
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
                methods.update([f"{found}, labelled from {' '.join(answer.leads)}", *answer.remarks])
                if annotations:
                    prediction.write_annotations(annotations, answer, classes)
            yield answer

    with showing_progress() as observer:
        answers = prediction.predict(model, paths, hints=hints, lead=lead, skip=out, observer=observer)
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


def _units(text: str | None) -> str | float | None:
    try:
        return float(text) if text else None
    except ValueError:
        return text
