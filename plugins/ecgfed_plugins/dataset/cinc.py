from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import Field

from ecgfed_plugins.dataset.diagnoses import Diagnoses
from ecgfed_plugins.dataset.dx_headers import ECG_ARRHYTHMIA_RECORD, DxHeaders, is_diagnosed, mostly_diagnosed
from ecgfed_plugins.dataset.formats.files import walk
from ecgfed_plugins.dataset.layouts.manifest import has_manifest

SINUS_RHYTHM, RBBB, COMPLETE_RBBB = "426783006", "59118001", "713427006"
# Where ecg-arrhythmia and the challenges of 2020 and 2021 keep headers, from each level of folder.
LAYOUTS = (".", "WFDBRecords/*/*", "[0-9][0-9]/[0-9][0-9][0-9]", "g[0-9]*", "*/g[0-9]*", "training/*/g[0-9]*")


class Cinc(DxHeaders):
    """WFDB records with SNOMED codes in '#Dx:'; by default Normal and RBBB of PhysioNet's ecg-arrhythmia."""

    name = "cinc"
    project, version = "ecg-arrhythmia", "1.0.0"

    diagnoses: Diagnoses = Field(
        {"Normal": [SINUS_RHYTHM], "RBBB": [RBBB, COMPLETE_RBBB]},
        description="Each class, with the SNOMED codes that belong to it, in quotes.",
    )
    alone: list[str] = Field([SINUS_RHYTHM], description=DxHeaders.model_fields["alone"].description)

    @classmethod
    def options_for(cls, path: Path) -> dict[str, Any] | None:
        if has_manifest(path):
            return None
        headers = (header for layout in LAYOUTS for header in islice(path.glob(f"{layout}/[!.]*.hea"), 5))
        if any(map(is_diagnosed, headers)) and mostly_diagnosed(path):
            return {"path": str(path)}
        return None

    def names_patients(self) -> bool:
        folder = self._copy().folder
        if self.one_record_per_patient or not self.path or not folder.is_dir():
            return True
        headers = (file for file in walk(folder) if file.suffix == ".hea")
        return all(ECG_ARRHYTHMIA_RECORD.fullmatch(header.stem) for header in headers)
