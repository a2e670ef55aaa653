import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from ecgfed_core import Observer
from ecgfed_plugins.dataset.diagnoses import (
    Diagnoses,
    DiagnosisDataset,
    IndexRow,
    classes_with,
    other_columns,
)
from ecgfed_plugins.dataset.formats.fields import age
from ecgfed_plugins.dataset.patients import OneRecordPerPatient

INDEX = "ptbxl_database.csv"
FILE_COLUMNS = {100: "filename_lr", 500: "filename_hr"}
COLUMNS = ("ecg_id", "patient_id", "scp_codes")
SEXES = {"0": "M", "1": "F"}
# The `diagnostic_class` of each code in the publishers' scp_statements.csv.
SUPERCLASSES = {
    "NORM": ["NORM"],
    "MI": ["IMI", "ASMI", "ILMI", "AMI", "ALMI", "INJAS", "LMI", "INJAL", "IPLMI", "IPMI", "INJIN", "INJLA",
           "PMI", "INJIL"],
    "STTC": ["NDT", "NST_", "DIG", "LNGQT", "ISC_", "ISCAL", "ISCIN", "ISCIL", "ISCAS", "ISCLA", "ANEUR",
             "EL", "ISCAN"],
    "CD": ["LAFB", "IRBBB", "1AVB", "IVCD", "CRBBB", "CLBBB", "LPFB", "WPW", "ILBBB", "3AVB", "2AVB"],
    "HYP": ["LVH", "LAO/LAE", "RVH", "RAO/RAE", "SEHYP"],
}  # fmt: skip


class Ptbxl(DiagnosisDataset):
    """PTB-XL: 21,799 twelve-lead records with SCP codes, of which Normal and RBBB are taken by default."""

    name = "ptbxl"
    project, version = "ptb-xl", "1.0.3"

    diagnoses: Diagnoses = Field(
        {"Normal": ["NORM"], "RBBB": ["CRBBB"]},
        description='Each class, with the SCP codes that belong to it; or "superclasses".',
    )
    rate: Literal[100, 500] = Field(100, description="Which of the two published copies to read, in Hz.")
    one_record_per_patient: OneRecordPerPatient = None

    @field_validator("diagnoses", mode="before")
    @classmethod
    def _spelt_out(cls, diagnoses: object) -> object:
        if isinstance(diagnoses, str) and diagnoses != "superclasses":
            raise ValueError('give "superclasses", or a table such as { RBBB = ["CRBBB", "IRBBB"] }')
        return SUPERCLASSES if diagnoses == "superclasses" else diagnoses

    @classmethod
    def options_for(cls, path: Path) -> dict[str, Any] | None:
        if not (path / INDEX).is_file():
            return None
        only_500 = (path / "records500").is_dir() and not (path / "records100").is_dir()
        return {"path": str(path), "rate": 500} if only_500 else {"path": str(path)}

    def classes(self) -> tuple[str, ...]:
        return tuple(self.diagnoses)

    def names_patients(self) -> bool:
        # The publisher's index, which is what a download brings, names the patient of every record.
        if self.one_record_per_patient or not (self._copy().folder / INDEX).is_file():
            return True
        return all(row["patient_id"] for row in self._rows(INDEX, ("patient_id",), Observer()))

    def _index(self, observer: Observer) -> Iterator[IndexRow]:
        stem = FILE_COLUMNS[self.rate]
        for row in self._rows(INDEX, (*COLUMNS, stem), observer):
            # The cell is a Python dictionary from codes to likelihoods, where 0 means unknown and not absent.
            codes = re.findall(r"'([^']+)'\s*:", row["scp_codes"])
            patient = row["patient_id"].removesuffix(".0")
            entry = IndexRow(
                row["ecg_id"].zfill(5),
                patient or f"record-{row['ecg_id']}",
                files=(f"{row[stem]}.hea", f"{row[stem]}.dat"),
                labels=classes_with(codes, self.diagnoses),
                fields=_fields(row),
            )
            yield entry if codes else self._undiagnosed(entry)


def _fields(row: dict[str, str]) -> dict[str, str]:
    fields = other_columns(row, (*COLUMNS, *FILE_COLUMNS.values()))
    # The index has 1 for a woman, where a model's input has 1 for a man.
    sex = SEXES.get(fields.get("sex", "").removesuffix(".0"), "")
    return fields | {"age": age(fields.get("age", "")), "sex": sex}
