"""What a run's abbreviated classes stand for, where its settings show that, and which class is weakest."""

from collections.abc import Mapping
from typing import Any

from ecgfed_plugins.commands.report.scoring import Scoring

# ANSI/AAMI EC57's.
_BEATS = {
    "N": "normal or bundle branch block beat",
    "S": "supraventricular ectopic beat",
    "V": "ventricular ectopic beat",
    "F": "fusion of ventricular and normal beat",
    "Q": "paced or unclassifiable beat",
}
# Each abbreviation, with what it means when it is given just these SNOMED or SCP codes, or some of them.
_DIAGNOSES = {
    "AF": [
        ("atrial fibrillation", "164889003 AFIB"),
        ("atrial fibrillation or flutter", "164889003 164890007"),
    ],
    "AFL": [("atrial flutter", "164890007 AFLT")],
    "SB": [("sinus bradycardia", "426177001 SBRAD")],
    "STach": [("sinus tachycardia", "427084000 STACH")],
    "IAVB": [("first-degree AV block", "270492004 164947007 1AVB")],
    "RBBB": [("right bundle branch block", "59118001 713427006 CRBBB")],
    "LBBB": [("left bundle branch block", "164909002 733534002 CLBBB")],
    "LAD": [("left axis deviation", "39732003")],
    "PAC": [("premature atrial contraction", "284470004 63593006 PAC")],
    "TAb": [("T-wave abnormality", "164934002")],
}
# The score by which a class is weakest.
_JUDGED_BY = {"class": ("recall", "recall"), "labels": ("auroc", "AUROC")}


def meanings(config: Mapping[str, Any], metrics: Mapping[str, Any]) -> dict[str, str]:
    """A hospital's own LAD may be an artery, so a name alone is never enough."""
    datasets = config["dataset"] if isinstance(config["dataset"], list) else [config["dataset"]]
    known: dict[str, str] = {}
    for dataset in datasets:
        if "beat" in (metrics["test"]["unit"], dataset.get("per")):
            known |= _BEATS if set(metrics["classes"]) <= _BEATS.keys() else {}
        elif metrics["simulated_data"] and dataset.get("task") in ("diagnosis", "multilabel"):
            known |= {name: readings[0][0] for name, readings in _DIAGNOSES.items()}
        elif isinstance(diagnoses := dataset.get("diagnoses"), dict):
            for name, codes in diagnoses.items():
                fitting = [words for words, own in _DIAGNOSES.get(name, ()) if {*codes} <= {*own.split()}]
                known |= {name: fitting[0]} if fitting else {}
    # A class that others were merged into means more than its name says.
    tables = [table for table in (config, config.get("task"), *datasets) if isinstance(table, dict)]
    merged = {target for table in tables for target in (table.get("label_map") or {}).values()}
    return {name: known[name] for name in metrics["classes"] if name in known and name not in merged}


def spelt_out(name: str, meant: Mapping[str, str]) -> str:
    return f"{name} ({meant[name]})" if name in meant else name


def weakest(metrics: Mapping[str, Any]) -> list[str]:
    """The classes with the lowest test score, unless all have the same."""
    if not (judged := _JUDGED_BY.get(Scoring.of(metrics).targets)):
        return []
    rows = metrics["test"]["per_class"]
    scores = {name: row[judged[0]] for name, row in rows.items() if row[judged[0]] is not None}
    lowest = [name for name, score in scores.items() if score == min(scores.values())]
    return lowest if len(lowest) < len(scores) else []


def describe_weakest(metrics: Mapping[str, Any], meant: Mapping[str, str]) -> str:
    if not (names := weakest(metrics)):
        return ""
    (key, title), rows = _JUDGED_BY[Scoring.of(metrics).targets], metrics["test"]["per_class"]
    listed = " and ".join(spelt_out(name, meant) for name in names[:3])
    more = f" and {len(names) - 3} more" if names[3:] else ""
    return f"The model is weakest on {listed}{more}, where its {title} is {rows[names[0]][key]:.3f}."
