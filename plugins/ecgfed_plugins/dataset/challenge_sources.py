"""Which diagnoses each source of the 2021 Challenge recorded.

It follows the organisers' counts of each scored code in each whole source (dx_mapping_scored.csv in their
evaluation-2021 repository), and never the records at hand: one patient must not change another's targets.
"""

from collections.abc import Collection

# The scored SNOMED codes, by the organisers' abbreviations.
CODES = {
    "AF": "164889003", "AFL": "164890007", "BBB": "6374002", "Brady": "426627000", "CLBBB": "733534002",
    "CRBBB": "713427006", "IAVB": "270492004", "IRBBB": "713426002", "LAD": "39732003", "LAnFB": "445118002",
    "LBBB": "164909002", "LPR": "164947007", "LQRSV": "251146004", "LQT": "111975006", "NSIVCB": "698252002",
    "NSR": "426783006", "PAC": "284470004", "PR": "10370003", "PRWP": "365413008", "PVC": "427172004",
    "QAb": "164917005", "RAD": "47665007", "RBBB": "59118001", "SA": "427393009", "SB": "426177001",
    "STach": "427084000", "SVPB": "63593006", "TAb": "164934002", "TInv": "59931005", "VPB": "17338001",
}  # fmt: skip


def codes(*abbreviations: str) -> list[str]:
    return [CODES[name] for name in abbreviations]


def _all_but(*abbreviations: str) -> list[str]:
    return [code for name, code in CODES.items() if name not in abbreviations]


# The last three are ventricular ectopics, ST depression and ST elevation, which are not scored.
CPSC_NINE = {*codes("NSR", "AF", "IAVB", "LBBB", "RBBB", "PAC"), "164884008", "429622005", "164931005"}
NEVER_USED = {
    "chapman_shaoxing": codes(
        "BBB", "Brady", "CLBBB", "CRBBB", "IRBBB", "LAnFB", "PR", "PRWP", "PVC", "SA", "SVPB"
    ),
    "cpsc_2018_extra": codes("BBB", "CLBBB", "LAD", "LAnFB", "LPR", "LQRSV", "PRWP"),
    "georgia": codes("CLBBB", "LPR", "PR", "PRWP", "PVC"),
    "ningbo": codes("AF", "VPB"),
    "ptb": _all_but("AF", "AFL", "BBB", "NSR", "STach"),
    "ptb-xl": codes("BBB", "Brady", "CLBBB", "PRWP", "PVC", "RBBB", "VPB"),
    "st_petersburg_incart": _all_but(
        "AF", "BBB", "Brady", "NSIVCB", "PAC", "RBBB", "SA", "STach", "SVPB", "TInv"
    ),
}
SOURCES = tuple(sorted(["cpsc_2018", *NEVER_USED]))
# Together they are ecg-arrhythmia, which has one record for each patient.
ONE_RECORD_EACH = {"chapman_shaoxing", "ningbo"}


def recorded(source: str, label_codes: Collection[str]) -> bool:
    """Whether a source tells who has a label. One of another name is taken to have recorded everything."""
    if source == "cpsc_2018":
        return not CPSC_NINE.isdisjoint(label_codes)
    # Ningbo codes all fibrillation as flutter, so it cannot tell either from the other.
    if source == "ningbo" and (CODES["AF"] in label_codes) != (CODES["AFL"] in label_codes):
        return False
    return any(code not in NEVER_USED.get(source, ()) for code in label_codes)
