"""Leads are chosen by name, never by position."""

from ecgfed_core.data.recording import Floats, Recording
from ecgfed_core.errors import UnusableRecordError

STANDARD_LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
_SPELLINGS = {name.upper(): name for name in STANDARD_LEADS} | {"MLI": "I", "MLII": "II", "MLIII": "III"}
# Einthoven's and Goldberger's relations: the parts of I and of II in each other limb lead.
DERIVED = {"III": (-1.0, 1.0), "aVR": (-0.5, -0.5), "aVL": (1.0, -0.5), "aVF": (-0.5, 1.0)}


def lead_name(spelling: str) -> str:
    """The standard name of a lead; an unknown one keeps its own."""
    return _SPELLINGS.get(spelling.strip().upper(), spelling.strip())


def pick_leads(recording: Recording, wanted: list[str]) -> dict[str, Floats]:
    """The wanted leads in order, under the names of those taken: a stand-in keeps its own."""
    held = dict(zip(map(lead_name, recording.leads), recording.signal, strict=True))
    picked = {}
    for lead in wanted:
        if lead in held:
            picked[lead] = held[lead]
        elif lead in DERIVED and {"I", "II"} <= held.keys():
            picked[lead] = DERIVED[lead][0] * held["I"] + DERIVED[lead][1] * held["II"]
        elif (stand_in := recording.stand_ins.get(lead, "")) in held.keys() - picked.keys() - set(wanted):
            picked[stand_in] = held[stand_in]
        else:
            raise UnusableRecordError(f"no lead {lead}", f"it has {', '.join(held)}")
    return picked
