"""How many records and patients a run read, left out, trained on and tested."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ecgfed_core import EcgfedError, Observer, RunConfig, RunFolder, reopen_data, write_json
from ecgfed_plugins.commands.report.contents import Contents
from ecgfed_plugins.commands.report.sections import Cell, Section, Table, count

FLOW = "patient_flow.json"
_STAGES = {"kept": "Kept", "train": "Training", "validation": "Validation", "test": "Test"}


def write_flow(folder: RunFolder, config: RunConfig) -> None:
    """While the data is at hand. A server has none, and under privacy exact counts are not released."""
    metrics, split = folder.read_metrics(), config.split
    if metrics["privacy"] or metrics.get("records") is None:
        return
    trained = folder
    if folds := "folds" in metrics:
        trained = RunFolder(folder.folds / "0")
        config = config.model_copy(update={"split": split.model_copy(update={"fold": 0})})
    try:
        cohort, holding = reopen_data(trained, config, Observer())
    except EcgfedError:  # The data has gone or changed since, and the card says what it lacks.
        return
    held = vars(holding)
    stages = {"test": np.concatenate(list(held.values()))} if folds else held
    named = config.dataset.names_patients()
    counts = {
        stage: {
            "records": len(np.unique(cohort.records[rows])),
            "patients": len(np.unique(cohort.patients[rows])) if named else None,
        }
        for stage, rows in stages.items()
    }
    kept = {
        "records": len(cohort.record_names),
        "patients": len({*cohort.record_patients}) if named else None,
    }
    write_json(folder.path / FLOW, {"kept": kept} | counts)


def read_flow(folder: RunFolder) -> dict[str, Any] | None:
    path = folder.path / FLOW
    try:
        flow = json.loads(path.read_bytes())
        return {stage: flow[stage] for stage in _STAGES if stage in flow}
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise EcgfedError(f"{path} is damaged ({error}). Restore it, or delete it to do without.") from None


def flow_section(run: Contents, flow: Mapping[str, Any] | None) -> Section:
    metrics, records, tables, caveats = run.metrics, run.metrics.get("records"), [], []
    if metrics["privacy"]:
        said = (
            "Under differential privacy the sites release no exact count of their records or of those left "
            "out. Below is what they did release, and the training sizes carry noise."
        )
    elif records is None:
        said = "Only the sites know how many records they read and left out. Each site's own card has that."
    else:
        said = "Records are counted from those that the dataset's options select."
        said += " No record was left out." * (not records["left_out"])
        tables += _stages(run, records, flow)
        if not flow:
            caveats.append("The folder has no count of the patients in each set.")
        elif flow["kept"]["patients"] is None:
            caveats.append("The data names no patients, so two records may be of one person.")
        if metrics["split"] == "beat":
            caveats.append("The split is by beat, so one record can be in several sets.")
    return Section("Patient flow", [said], caveats, [*tables, _by_site(run)])


def _stages(run: Contents, records: Mapping[str, Any], flow: Mapping[str, Any] | None) -> list[Table]:
    left_out, flow = records["left_out"], flow or {}
    rows = [(f"Left out: {reason}", count(number), "") for reason, number in left_out.items()]
    if flow:
        rows.insert(0, ("Read", count(flow["kept"]["records"] + sum(left_out.values())), ""))
    titles = _STAGES | ({"test": f"Tested, each in one of {run.folds} folds"} if run.folds else {})
    rows += [(titles[stage], count(own["records"]), count(own["patients"])) for stage, own in flow.items()]
    mended = [[Cell(reason), Cell(count(number))] for reason, number in records["mended"].items()]
    tables = [
        Table("", ["Stage", "Records", "Patients"], [list(map(Cell, row)) for row in rows]),
        Table("", ["Kept, with this change", "Records"], mended),
    ]
    return [table for table in tables if table.rows]


def _by_site(run: Contents) -> Table:
    units, private = run.trained_on[1], bool(run.metrics["privacy"])

    def tested(test: Mapping[str, Any] | None) -> int | None:
        if not test or not run.scoring.has_scores(test):
            return None
        if run.scoring.targets == "labels":
            return int(max(row["known"] for row in test["per_class"].values()))
        return run.scoring.size(test)

    columns = {
        f"Training {units}{' (noised)' * private}": [
            site.get(f"train_{units}") for site in run.metrics["sites"].values()
        ],
        f"Test {run.metrics['test']['unit']}s{' (noised)' * run.is_noised}": [
            tested(site["test"]) for site in run.metrics["sites"].values()
        ],
    }
    shown = {title: sizes for title, sizes in columns.items() if any(size is not None for size in sizes)}
    rows = [
        [Cell(name), *(Cell(count(size)) for size in sizes)]
        for name, *sizes in zip(run.metrics["sites"], *shown.values(), strict=True)
    ]
    return Table("", ["Site", *shown], rows)
