"""The sentences that sum an explanation up, from its figures."""

from collections.abc import Mapping
from typing import Any

from ecgfed_core import counted
from ecgfed_plugins.commands.explain import DEFAULT_EXPLAINER

# Above this rank correlation, a network that has learnt nothing is explained much the same.
ALIKE = 0.5


def subject(figures: Mapping[str, Any]) -> str:
    whose = f"the local model of {figures['site']}" if figures["site"] else "the global model"
    data = "test data" if figures["data"] == "test" else "new recordings"
    simulated = ", trained on simulated ECGs," if figures["simulated_data"] else ""
    return f"{figures['explainer']['name']} for {whose}{simulated} on {data}"


def summary(figures: Mapping[str, Any]) -> str:
    return _of_measures(figures) if "measures" in figures else _of_heat(figures)


def _of_measures(figures: Mapping[str, Any]) -> str:
    called, number = figures["called"], figures["explained"] == "number"
    calls_of: dict[str, list[str]] = {}
    for name, group in called.items():
        for leading in group["important"][:1]:
            calls_of.setdefault(leading["title"], []).append(name)
    listed = "; ".join(f"{title} for {', '.join(names)}" for title, names in calls_of.items())
    sentences = [f"What matters most: {listed}."] if listed else []
    effect, form = ("takes {} back", "z.3g") if number else ("lowers the call's probability", "z.2f")
    for name, group in called.items() if number else [("", figures["all"])]:
        drop, share = group["drop"], group["named_share"]
        held = "none" if share is None else f"{share:.0%}"
        sentences.append(
            f"Over {counted(group['cases'], 'case')}, the named measures hold {held} of the evidence. "
            f"Setting them to usual {effect.format(name)} by "
            f"{drop['top']:{form}}, against {drop['random']:{form}} for random measures and "
            f"{drop['unusual']:{form}} for the most unusual."
        )
    if failed := [name for name, group in called.items() if not group["passes"]]:
        sentences.append(f"For {', '.join(failed)}, that does not show them to be the reason.")
    return " ".join(sentences)


def _of_heat(figures: Mapping[str, Any]) -> str:
    whole, alike, sentences = figures["all"], figures["randomised_correlation"], _masking(figures)
    if not whole["passes"]:
        sentences.append("That does not show the heat to be the reason for the calls.")
        if figures["explainer"]["name"] != DEFAULT_EXPLAINER:
            sentences.append(f"Try --explainer {DEFAULT_EXPLAINER}.")
    elif figures["explained"] != "class":  # Among classes one always fails: that of a flat line.
        failed = {name: group for name, group in figures["called"].items() if not group["passes"]}
        for reason, names in _by_reason(failed, figures["margin"]).items():
            sentences.append(f"For {', '.join(names)}, the heat fails that check: {reason}.")
    if fields := whole.get("field_changes"):
        sentences.append(f"The model also reads {', '.join(fields)}, which heat cannot show.")
    if figures["constant"]["timing"]:
        sentences.append("The heat falls at the same times whatever the ECG, so it is drawn on no patient.")
    sentences.append(f"With the network's weights randomised, the heat's rank correlation is {alike:z.2f}.")
    if alike > ALIKE:
        sentences.append("So much of it follows the waveform, whatever the model learnt.")
    if leads := whole.get("lead_weights"):
        heaviest = sorted(leads, key=leads.get, reverse=True)[:3]
        shares = ", ".join(f"{name} {leads[name]:.0%}" for name in heaviest)
        if figures["constant"]["lead_weights"]:
            sentences.append(f"The model weighs the leads the same whatever the ECG ({shares}).")
            sentences.append("That is no finding about any patient.")
        elif figures["explained"] == "class":  # Labels have little to do with each other.
            sentences.append(f"Heaviest leads: {shares}.")
    return " ".join(sentences)


def _by_reason(failed: Mapping[str, Any], margin: float) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, group in failed.items():
        trails = group["drop"]["top"] - group["drop"]["random"] > margin
        reason = (
            "it beats random steps, but trails the tallest"
            if trails
            else "it does not clearly beat random steps"
        )
        names.setdefault(reason, []).append(name)
    return names


def _masking(figures: Mapping[str, Any]) -> list[str]:
    masking = f"masking the top-weighted {figures['masked_share']:.0%} of steps"
    if figures["explained"] == "number":
        return [
            f"For {name}, over {counted(group['cases'], figures['unit'])}, {masking} "
            f"takes the answer back by "
            f"{_against(group['drop'], 'z.3g')}."
            for name, group in figures["called"].items()
        ]
    whole = figures["all"]
    unit, call = (figures["unit"], "called class") if figures["explained"] == "class" else ("call", "call")
    return [
        f"Over {counted(whole['cases'], unit)}, {masking} lowers the {call}'s probability by "
        f"{_against(whole['drop'], 'z.2f')}."
    ]


def _against(drop: Mapping[str, float], form: str) -> str:
    return (
        f"{drop['top']:{form}}, against {drop['random']:{form}} for random steps and "
        f"{drop['tallest']:{form}} for the tallest"
    )
