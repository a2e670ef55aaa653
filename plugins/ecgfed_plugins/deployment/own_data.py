"""A site's own data: found from its command line alone, and checked before it dials."""

import hashlib
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ecgfed_core import Catalog
from ecgfed_core.combinations import unmet_needs
from ecgfed_core.config import RunConfig, Train
from ecgfed_core.contracts import Dataset
from ecgfed_core.data.cohort import Remark
from ecgfed_core.data.leads import STANDARD_LEADS, lead_name, pick_leads
from ecgfed_core.data.pipeline import summarise_remarks
from ecgfed_core.data.recording import Recording, Source
from ecgfed_core.errors import EcgfedError, UnusableRecordError
from ecgfed_core.observer import Observer
from ecgfed_core.runfile import dataset_for
from ecgfed_core.tables import anchor, override
from ecgfed_core.validation import check_options, configure, refusal
from ecgfed_plugins.deployment.policy import Labels, Policy

HARDWARE = ("train.device", "train.threads", "train.precision")
# The key under which the command line's `Labels` come among a site's overrides.
LABELS = "labels"


class Record(NamedTuple):
    """What a readable record holds, whatever the run. `labels` counts its beats, or the record itself."""

    patient: str
    signature: str
    labels: Counter[str]
    leads: frozenset[str]


class Mismatch(NamedTuple):
    """How the data does not suit a run: in the run's words for the server, and in full for the operator."""

    told: str
    logged: str


@dataclass(frozen=True)
class OwnData:
    """`hardware` holds the site's own choices among the `train` keys."""

    dataset: Dataset
    labels: Labels
    hardware: dict[str, Any]
    known: dict[Source, Record | Remark] = field(default_factory=dict)

    @classmethod
    def check(
        cls, data: str, overrides: Mapping[str, Any], policy: Policy, catalog: Catalog, observer: Observer
    ) -> "OwnData":
        table: dict[str, Any] = {"dataset": dataset_for(data, catalog), "train": {}, LABELS: {}}
        for key, value in overrides.items():
            if key not in (*HARDWARE, LABELS) and not key.startswith("dataset."):
                raise EcgfedError(f"--set {key}: a site sets only dataset.OPTION and {', '.join(HARDWARE)}.")
            table = override(table, key, value)
        problems: list[str] = []
        dataset = configure("dataset", anchor(table, Path())["dataset"], catalog, problems)
        typed = (
            check_options(Labels, table[LABELS], "labels.", problems)
            if isinstance(table[LABELS], dict)
            else None
        )
        train = check_options(Train, table["train"], "train.", problems)
        if not (train and typed and isinstance(dataset, Dataset)):
            raise refusal("--set", problems or ["labels: use --waive LABEL."])

        own = cls(dataset, policy.labels.updated(typed), table["train"])
        records = own.records(observer).values()
        remarks = [remark for remark in own.known.values() if isinstance(remark, Remark)]
        for line in summarise_remarks(remarks):
            observer.note(line)
        if (patients := len({record.patient for record in records})) < policy.fewest_patients:
            example = "".join([f" {own.record}: {own.detail}." for own in remarks if own.detail][:1])
            raise EcgfedError(
                f"{data} holds readable records of {patients} patient(s), and the policy asks for "
                f"{policy.fewest_patients}.{example} Look at the files with `ecgfed inspect`."
            )
        labels = _count_labels(records)
        counts = ", ".join(f"{labels[name]:,} {name}" for name in dataset.classes())
        observer.note(f"The data holds {patients:,} patients. {dataset.unit().capitalize()}s: {counts}.")
        return own

    def records(self, observer: Observer | None = None) -> dict[str, Record]:
        """By name, including any that came since the site started."""
        sources = self.dataset.sources(observer or Observer())
        self.known.update({source: self._read(source) for source in sources if source not in self.known})
        return {own.name: record for own in sources if isinstance(record := self.known[own], Record)}

    def signatures(self, names: Sequence[str]) -> list[str]:
        records = self.records()
        return [records[name].signature for name in names]

    def applied_to(self, config: RunConfig) -> RunConfig:
        train = config.train.model_copy(update=self.hardware)
        return config.model_copy(
            update={"dataset": self.dataset, "train": train, "classes": config.shape.classes}
        )

    def hardware_objections(self, config: RunConfig) -> Iterator[str]:
        if (self.hardware.get("device") or config.train.device) == "cuda" and not torch.cuda.is_available():
            yield 'it has no GPU. Set train.device = "auto".'

    def mismatches(self, config: RunConfig) -> Iterator[Mismatch]:
        if self.dataset.unit() != config.shape.unit:
            told = f"its labels are of {self.dataset.unit()}s, and the run's of {config.shape.unit}s."
            told += f" At the server, add `--set dataset.per={self.dataset.unit()}`."
            yield Mismatch(told, f"This site cannot take part: {told}")
            return
        for told in unmet_needs(config.segmenter, [self.dataset]):
            yield Mismatch(told, told)
        records = self.records().values()
        if lacking := [lead for lead in config.lead_names if self._lacks(lead, records, config)]:
            yield Mismatch(
                f"it has no lead {', '.join(lacking)}. Set `leads` to those that all sites have.",
                f"The run needs lead {', '.join(lacking)}, which most records here lack. Ask the server's "
                "operator for other leads"
                + (
                    f", or start the site again with `{_waiving(lacking)}`."
                    if config.privacy.promise()
                    else "."
                ),
            )
        outside = self._outside(config, records)
        if unsettled := {name: count for name, count in outside.items() if not self.labels.waives(name)}:
            held = ", ".join(f"{name} ({count:,} {config.shape.unit}s)" for name, count in unsettled.items())
            yield Mismatch(
                f"it has {len(unsettled)} label(s) that the run does not name. Name them in `classes`, "
                "or have its operator map or waive them, as its log says.",
                f"The run's classes are {', '.join(config.shape.classes)}, and this site also has {held}. "
                f"To leave them out, start the site again with `{_waiving(unsettled)}`.",
            )

    def remarks(self, config: RunConfig) -> Iterator[str]:
        """In the run's words only: the site's labels come from folders, which may be named anything."""
        records = self.records().values()
        own = {name.casefold() for name in _count_labels(records)}
        if lacked := [name for name in config.shape.classes if name.casefold() not in own]:
            yield f"it has no class {', '.join(lacked)}."
        if outside := self._outside(config, records):
            yield f"it leaves out {len(outside)} class(es) that the run does not name."

    def _outside(self, config: RunConfig, records: Collection[Record]) -> dict[str, int]:
        wanted = {name.casefold() for name in config.shape.classes}
        return {
            name: count for name, count in _count_labels(records).items() if name.casefold() not in wanted
        }

    def _lacks(self, lead: str, records: Collection[Record], config: RunConfig) -> bool:
        having = sum(lead in record.leads for record in records)
        if config.privacy.promise():  # Whether a rare lead is here at all can be one patient's secret.
            return 2 * having < len(records) and not self.labels.waives(lead)
        return not having

    def _read(self, source: Source) -> Record | Remark:
        try:
            recording = self.dataset.read(source)
        except UnusableRecordError as error:
            return Remark(source.name, True, error.reason, error.detail)
        marks, classes = self.dataset.unit() == "beat" and recording.annotations, self.dataset.classes()
        labels = Counter(
            classes[label] for label in (marks.labels.tolist() if marks else [recording.label]) if label >= 0
        )
        leads = set()
        for lead in {*STANDARD_LEADS, *map(lead_name, recording.leads)}:
            with suppress(UnusableRecordError):
                pick_leads(recording, [lead])
                leads.add(lead)
        return Record(source.patient, _signature(recording), labels, frozenset(leads))


def _count_labels(records: Iterable[Record]) -> Counter[str]:
    return sum((record.labels for record in records), Counter())


def _waiving(names: Iterable[str]) -> str:
    return shlex.join(word for name in names for word in ("--waive", name))


def _signature(recording: Recording) -> str:
    """Where each lead rises: the same whatever the file's name, units or order of leads, and for any run."""
    rises = sorted(np.packbits(np.diff(lead) > 0).tobytes() for lead in recording.signal)
    return hashlib.sha256(b"".join(rises)).hexdigest()[:20]
