"""The readers that `benchmarks.fuzz` tries, their valid inputs, and the ways of damaging those."""

import json
import math
import re
import tomllib
from abc import ABC, abstractmethod
from copy import deepcopy
from datetime import date
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import tomli_w

from ecgfed_core import Catalog, EcgfedError, load_config
from ecgfed_core.config import Settings
from ecgfed_core.config.registry import Registry
from ecgfed_core.config.tables import Table, flatten, parse_overrides
from ecgfed_core.config.validation import option_fields
from ecgfed_plugins.commands.deploy import ledger, policy, provisioning
from ecgfed_plugins.commands.sweep.sweeping import plan_sweep
from ecgfed_plugins.dataset.formats import ReadOptions, find_recordings, fingerprint, read_recording
from ecgfed_plugins.dataset.layouts import Wanted, read_layout
from ecgfed_plugins.shared.keys import roster

CATALOG = Catalog()
PRIVATE_RUN = load_config("mitdb-dp1", catalog=CATALOG)
NUMBERS = [0, 1, 2, 3, -1, 50, 10**6, 10**9, 2**63, 10**400, 0.5, 0.99, 1e-320, 1e308, math.inf, math.nan]
WORDS = ["", " ", "none", "II", "V1", "ecgs", "..", "~", "~no such user", "~\0", "\n", "é", "x" * 5000]
ODD = [*NUMBERS, *WORDS, True, False, date(2020, 1, 1), [], {}, [[]], [{}], {"name": []}, {"name": {}}]
PIECES = [
    *(piece.encode() for piece in ",;\t |\n\r\"'#=.[]{}():+-x\0\\\ufeff\u2212\u00b2\u0663\u0130\u0131\x1c"),
    *b"0 1 -1 1e99 1e999 1e-320 999999999 nan inf 0,5 9:59 II V1 mV uV ms Hz time ~ .. \xff".split(),
    b"0x" + b"f" * 4000,
]
SIGNAL = np.sin(np.arange(120) / [[3], [5]]).round(3)


def damage_bytes(rng: Random, text: bytes) -> bytes:
    """One change to a word, a line or a stretch. Headers matter most, so half go to the first lines."""
    parts = text.splitlines(keepends=True) if rng.random() < 0.25 else re.split(rb"([^\w.]+)", text)
    at = rng.randrange(min(len(parts), rng.choice([40, len(parts)])) or 1)
    old, piece = b"".join(parts[at : at + 1]), rng.choice(PIECES)
    if rng.random() < 0.15:
        return text.replace(old, piece[:20], 2000) if rng.random() < 0.7 else b"".join(parts[:at])
    run = rng.choice([old, piece, b"a."])[:100] * rng.choice([2, 20, 1200, 30_000])
    parts[at : at + 1] = [rng.choice([b"", piece, piece, old + piece, piece + old, run[:200_000] + old])]
    return b"".join(parts)


def damage_tree(rng: Random, node: Any, words: list[str]) -> Any:
    """A copy with one value changed, added, dropped or wrapped."""
    if isinstance(node, dict | list) and node and rng.random() < 0.85:
        node, key = deepcopy(node), rng.choice(list(node if isinstance(node, dict) else range(len(node))))
        if (draw := rng.random()) < 0.15:
            del node[key]
        else:
            place = rng.choice(words) if draw < 0.3 and isinstance(node, dict) else key
            node[place] = damage_tree(rng, node[key], words)
        return node
    if rng.random() < 0.6 and isinstance(node, str | int | float):
        return rng.choice(WORDS + words if isinstance(node, str) else NUMBERS)
    return rng.choice([rng.choice(ODD), rng.choice(ODD), [node], [node, node], {rng.choice(words): node}])


class Target(ABC):
    """Made in an empty working folder. `read` must accept each of `samples`: bytes, or tables for `dump`."""

    samples: list[Any]
    words = WORDS

    def __init__(self) -> None:
        self.samples = self.prepare()
        for sample in self.samples:  # This also loads the libraries, outside the time limit and the cap.
            self.read(sample if isinstance(sample, bytes) else self.dump(sample))

    @abstractmethod
    def prepare(self) -> list[Any]: ...

    @abstractmethod
    def read(self, case: bytes) -> object: ...

    def dump(self, table: Table) -> bytes:
        return tomli_w.dumps(table).encode()

    def make(self, rng: Random) -> bytes:
        case = rng.choice(self.samples)
        for _ in range(rng.choice([1, 1, 2, 4])):
            if isinstance(case, dict) and rng.random() < 0.8:
                case = changed if isinstance(changed := damage_tree(rng, case, self.words), dict) else case
            else:
                case = damage_bytes(rng, case if isinstance(case, bytes) else self.dump(case))
        return case if isinstance(case, bytes) else self.dump(case)


def written(name: str, content: bytes) -> Path:
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    return Path(name)


def rows(head: str, pattern: str) -> bytes:
    lines = (pattern.format(n=n, t=n / 100, a=a, b=b) for n, (a, b) in enumerate(SIGNAL.T))
    return "\n".join([head, *lines, ""]).encode()


class RunFile(Target):
    def prepare(self) -> list[Any]:
        for name in ("ecgs", "ecgs/A", "ecgs/B"):
            written(f"{name}/1.csv", rows("time (s),II (mV),V1 (mV)", "{t},{a},{b}"))
        plugins = [plugin for point in CATALOG.plugins for plugin in CATALOG.every(point)]
        keys = {name.rpartition(".")[2] for model in (Settings, *plugins) for name, _ in option_fields(model)}
        names = {*CATALOG.plugins, *(plugin.name for plugin in plugins), *Registry.load().runs}
        self.words = sorted(keys | names | {"name", "extends", "fallbacks", "format", "run_id", "sweep"})
        runs = [
            # That claim is refused for the data that the run would download.
            *(run for run in Registry.load().runs.values() if "one_record_per_patient" not in str(run)),
            {"extends": "quickstart", "dataset": {"name": "folder", "path": "ecgs", "units": "mV"}},
            {"transport": ["tenseal", "rsa4096"], "plugin_files": [], "init_from": "old"},
            {"partitioner": "dirichlet", "model": "resnet18", "explainer": "grad_cam", "filter": "none"},
        ]
        runs += [load_config(run, catalog=CATALOG).table() for run in runs]
        # No damage adds a slash, so no path leaves the scratch folder, which holds no Python file.
        return [
            tomllib.loads(re.sub(f"{re.escape(str(Path.cwd()))}|/", "", tomli_w.dumps(run))) for run in runs
        ]

    def read(self, case: bytes) -> object:
        return tomli_w.dumps(load_config(written("run.toml", case), catalog=CATALOG).table()).encode()


class Set(RunFile):
    def dump(self, table: Table) -> bytes:
        values = ((key, _inline(value)) for key, value in flatten(table) if key != "extends")
        return "\n".join(f"{key}={value}" for key, value in values).encode()

    def read(self, case: bytes) -> object:
        # As Python decodes a command line.
        overrides = parse_overrides(filter(None, case.decode(errors="surrogateescape").split("\n")))
        return tomli_w.dumps(load_config({}, overrides=overrides, catalog=CATALOG).table()).encode()


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value})[4:-1]


class LocalRegistry(RunFile):
    def prepare(self) -> list[Any]:
        defaults = {"seed": 1, "transport": ["rsa4096"], "dataset": "simulated", "segmenter": "annotation"}
        mine = {"extends": "base", "description": "Mine", "transport": {"name": "plain"}}
        return [{"defaults": defaults, "runs": {"base": run, "mine": mine}} for run in super().prepare()[:11]]

    def read(self, case: bytes) -> object:
        written("registry.toml", case)
        return tomli_w.dumps(load_config("mine", catalog=CATALOG).table()).encode()


class Sweep(RunFile):
    def prepare(self) -> list[Any]:
        grids = [
            {"seed": [0, 1], "train": {"epochs": [2]}},
            [{"loss": ["ce", {"name": "focal"}]}, {"transport": [["plain"]], "partitioner": {"sites": [2]}}],
        ]
        runs = [run for run in super().prepare()[:11] if "task" not in run]  # These losses are for one class.
        return [run | {"sweep": grid} for run in runs for grid in grids]

    def read(self, case: bytes) -> object:
        return plan_sweep(written("sweep.toml", case), None, {"rounds": 1}, CATALOG)


class Text(Target):
    def prepare(self) -> list[Any]:
        return [
            rows("time (s),II (mV),V1 (mV)", "{t},{a},{b}"),
            rows("Sample rate: 100 Hz\nUnits: mV\n\nII;V1", "{a};{b}").replace(b".", b","),
            rows("'Time'\t'MLII'\t'V1'\n'm:ss'\t'mV'\t'mV'", "'0:{t:06.3f}'\t{a}\t{b}"),
            rows("# n  Lead II (mV)  Lead V1 (mV)", " {n} {a:8.3f} {b:8.3f}"),
            rows('"II","V1"', '"{n}",{a},{b}') + b"\nExported on 2024-03-05\n",
            rows("", "{a}"),
            rows("", ",".join(["{a}", "{b}"] * 6)).replace(
                b"\n", b"I,II,III,aVR,aVL,aVF,V1,V2,V3,V4,V5,V6\n", 1
            ),
        ]

    def read(self, case: bytes) -> object:
        read_options = ReadOptions(100, "mV", ["II"])
        return read_recording(
            written("ecg.csv", case), read_options, limit=100 if len(case) % 4 == 0 else None
        )


class Header(Target):
    def prepare(self) -> list[Any]:
        written("rec.dat", (SIGNAL.T * 200).astype("<i2").tobytes())
        written("rec.atr", b"\x0a\x04\x32\x14\0\0")  # A normal beat, and a ventricular one.
        leads = b"rec.dat 16 200/mV 16 0 0 0 0 MLII\nrec.dat 16 200(0)/mV 16 0 0 0 0 V1\n"
        written("part.hea", b"part 2 100 120\n" + leads)
        return [
            b"rec 2 100 120 10:00:00 01/02/2020\n" + leads + b"# Age: 50\n",
            b"rec 2 50/50(0) 60\n" + leads.replace(b".dat 16", b".dat 16x2:0+0"),
            b"rec 2\n" + leads.replace(b".dat 16", b".dat 212"),
            b"rec/2 2 100 240\npart 120\npart 120\n",
        ]

    def read(self, case: bytes) -> object:
        header = written("rec.hea", case)
        return find_recordings(Path()), fingerprint(header), read_recording(header, ReadOptions(100, "mV"))


class Manifest(Target):
    def prepare(self) -> list[Any]:
        return [
            b"path,patient,label,site\na.csv,1,Normal,x\necg/b.hea,2,RBBB,y\nc,2,normal,y\n",
            b'Study 12;;\r\nClass;Patient ID;File\r\n"A; b";007;ecg\\a.csv\r\n;;\r\nB;7;./b.dat\r\n',
            b"path,patient,labels,site,age,sex\na.csv,1,AF;RBBB,x,71,F\nb.csv,2,,y,,M\na.csv,1,LAD,x,71,F\n",
            b'path;patient;AF;RBBB;age\na.csv;1;1;0;71,5\nb.csv;2;NA;yes;"40"\n',
        ]

    def read(self, case: bytes) -> object:
        """Each kind of target reads it differently, and a manifest need suit only one."""
        path, refusals = written("manifest.csv", case), []
        for targets in (kinds := ("class", "labels")):
            try:
                read_layout(path, Wanted(targets))
            except EcgfedError as error:
                refusals.append(error)
        if len(refusals) == len(kinds):
            raise refusals[0]
        return None


class Federation(Target):
    def prepare(self) -> list[Any]:
        self.words = ["a", "A", "server", "sites", "format", "node", "[::1]:1", "a:99999", "[:1"]
        return [provisioning.provision(Path("kits"), "localhost:8443", ["a"]).model_dump()]

    def read(self, case: bytes) -> object:
        return roster.read_document(roster.Roster, written(roster.ROSTER, case)).fingerprint


class Policy(Target):
    def prepare(self) -> list[Any]:
        self.words = [*policy.Policy.model_fields, *CATALOG.plugins, "beat"]
        return [tomllib.loads(policy.default_policy())]

    def read(self, case: bytes) -> object:
        terms = roster.read_document(policy.Policy, written(policy.POLICY, case))
        return list(terms.objections(PRIVATE_RUN)), ledger.Ledger().describe(terms.budget)


class Ledger(Target):
    def prepare(self) -> list[Any]:
        self.words = [*ledger.Ledger.model_fields, *ledger.ROLES, "beat", "9999-12-31T23:59:59-23:59"]
        costs = [
            {"epsilon": size, "delta": 1e-5, "unit": "patient", "guaranteed": True} for size in (1.5, 1e308)
        ]
        charges = [
            {"run": "r", "at": "2024-01-01T00:00:00Z", "cost": cost, "split": ""} for cost in (*costs, None)
        ]
        return [{"format": 1, "charges": charges, "roles": {"patient 1": "train", "signal 0f": "test"}}]

    def dump(self, table: Table) -> bytes:
        return json.dumps(table, default=str).encode()

    def read(self, case: bytes) -> object:
        book, budget = ledger.Ledger.load(written(ledger.LEDGER, case)), policy.Budget()
        shortfall = list(book.shortfall(PRIVATE_RUN.privacy.promise(), budget))
        return shortfall, book.describe(budget), book.model_dump_json()


TARGETS: dict[str, type[Target]] = {
    "run": RunFile,
    "set": Set,
    "registry": LocalRegistry,
    "sweep": Sweep,
    "text": Text,
    "header": Header,
    "manifest": Manifest,
    "federation": Federation,
    "policy": Policy,
    "ledger": Ledger,
}
