from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ecgfed_core import Observer
from ecgfed_plugins.dataset.diagnoses import DiagnosisDataset, IndexRow, other_columns

INDEX = "metadata.csv"
COLUMNS = ("patient_id", "brugada")


class BrugadaHuca(DiagnosisDataset):
    """Brugada-HUCA: twelve leads of 363 people referred for suspected Brugada syndrome, 76 of them cases."""

    name = "brugada_huca"
    project, version = "brugada-huca", "1.0.0"
    has_findings = False

    @classmethod
    def options_for(cls, path: Path) -> dict[str, Any] | None:
        if not (path / INDEX).is_file() or not (path / "files").is_dir():
            return None
        with (path / INDEX).open(encoding="utf-8-sig", errors="replace") as file:
            return {"path": str(path)} if set(COLUMNS) <= set(file.readline().strip().split(",")) else None

    def classes(self) -> tuple[str, ...]:
        return ("Normal", "Brugada")

    def _index(self, observer: Observer) -> Iterator[IndexRow]:
        for row in self._rows(INDEX, COLUMNS, observer):
            patient, grade = row["patient_id"], row["brugada"].strip()
            files = tuple(f"files/{patient}/{patient}{suffix}" for suffix in (".hea", ".dat"))
            entry = IndexRow(patient, patient, files=files, fields=other_columns(row, COLUMNS))
            if grade.isdecimal():  # 1 is confirmed and 2 atypical; the publishers count both.
                yield replace(entry, labels=(int(int(grade) > 0),))
            else:
                yield self._undiagnosed(entry)
