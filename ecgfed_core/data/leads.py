"""Leads are chosen by name, never by position."""

from dataclasses import replace

from ecgfed_core.data.recording import Recording

_STANDARD = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
_SPELLINGS = {name.upper(): name for name in _STANDARD} | {"MLI": "I", "MLII": "II", "MLIII": "III"}


def lead_name(spelling: str) -> str:
    """The standard name of a lead; an unknown one keeps its own."""
    return _SPELLINGS.get(spelling.strip().upper(), spelling.strip())


def pick_leads(recording: Recording, wanted: list[str]) -> Recording | None:
    """The wanted leads in order, `stand_ins` holding those that were used; None if one is missing."""
    held = [lead_name(lead) for lead in recording.leads]
    taken = [lead if lead in held else recording.stand_ins.get(lead) for lead in wanted]
    if len(set(taken) & set(held)) < len(wanted):
        return None
    rows = [held.index(lead) for lead in taken if lead]
    used = {lead: held[row] for lead, row in zip(wanted, rows, strict=True) if held[row] != lead}
    return replace(recording, signal=recording.signal[rows], leads=tuple(wanted), stand_ins=used)
