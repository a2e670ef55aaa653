"""Deployments on MIT-BIH across network namespaces, and what many simulated sites cost. Run it as root.

python -m benchmarks.deployment [same] [traced] [faults] [bundle] [sites] [slow]

`slow` takes about 40 minutes, and runs only if it is named.
"""

import csv
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import tomli_w

from benchmarks.commands import measure
from benchmarks.namespaces import SERVER_HOST, addresses, hosts, on, set_link, throttle, traced
from benchmarks.parties import CLASSES, LEADS, Party, parties, write_hospitals
from benchmarks.stock_superlink import bundle
from ecgfed_core import counted
from ecgfed_plugins.commands.deploy.provisioning import provision
from ecgfed_plugins.dataset.mitdb import DS1, DS2
from ecgfed_plugins.shared.files import data_home

ADDRESS = f"{SERVER_HOST}:8443"
RUN = {"extends": "mitdb", "rounds": 10, "split": {"by": "patient"}, "partitioner": "by_site"}
PRIVATE = {
    "extends": "mitdb",
    "rounds": 400,
    "split": {"by": "patient"},
    "model": "spectral_mlp",
    "train": {"epochs": 1, "schedule": "constant"},
    "privacy": {"name": "opacus", "epsilon": 4.0},
    "transport": ["tenseal", "rsa4096"],
}


def prepare(folder: Path, sites: Sequence[str], run: dict) -> None:
    """Kits, a run file, each site's records and a manifest of them all. Record 202 is 201's person."""
    provision(folder / "kits", ADDRESS, sites)
    (folder / "run.toml").write_text(tomli_w.dumps(run))
    rows = [("path", "patient", "site")]
    for number, record in enumerate(sorted({*DS1.split(), *DS2.split()} - {"202"})):
        (home := folder / "data" / (site := sites[number % len(sites)])).mkdir(parents=True, exist_ok=True)
        for path in (data_home() / "mitdb").glob(f"{record}.*"):
            shutil.copy(path, home)
        rows.append((f"{site}/{record}.hea", record, site))
    with (folder / "data" / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def launch(
    start: Callable[..., Party], folder: Path, sites: Sequence[str], *settings: str, trace: bool = False
) -> dict[str, Party]:
    def under(host: str) -> list[str]:
        return on(host) + (traced(folder / f"{host}.trace") if trace else [])

    commands = {
        "server": ["server", folder / "kits/server", folder / "run.toml", "--out", folder / "out", *settings]
    }
    commands |= {site: ["site", folder / "kits" / site, "--data", folder / "data" / site] for site in sites}
    return {host: start(host, *command, prefix=under(host)) for host, command in commands.items()}


def simulate(start: Callable[..., Party], folder: Path, prefix: Sequence[str], *settings: str) -> None:
    arguments = ["--data", folder / "data", "--out", folder / "local", *settings]
    finish([start("local", "run", folder / "run.toml", *arguments, prefix=prefix)])


def finish(started: Sequence[Party]) -> None:
    for party in started:
        assert party.wait() == 0, party.output


def round_seconds(run: Path) -> float:
    with (run / "history.csv").open() as file:
        return median(float(row["seconds"]) for row in csv.DictReader(file) if row["site"] == "all")


def same(folder: Path) -> str:
    prepare(folder, "abc", RUN)
    with hosts("abc"), parties(folder) as start:
        finish(list(launch(start, folder, "abc").values()))
        simulate(start, folder, on("server"), "--set", "runtime.workers=3")
    models = [folder / "out", folder / "local", *folder.glob("kits/*/runs/*")]
    assert len(models) == 5 and len({(run / "model.safetensors").read_bytes() for run in models}) == 1
    deployed, local = round_seconds(folder / "out"), round_seconds(folder / "local")
    return f"identical weights; a median round takes {deployed:.2f} s deployed and {local:.2f} s simulated"


def trace(folder: Path) -> str:
    prepare(folder, "abc", PRIVATE | {"rounds": 2, "partitioner": "by_site"})
    with hosts("abc"), parties(folder) as start:
        finish(list(launch(start, folder, "abc", trace=True).values()))
        simulate(start, folder, on("server") + traced(folder / "local.trace"))
    seen = {path.stem: sorted(addresses(path)) for path in sorted(folder.glob("*.trace"))}
    dialled = {host: [call for call in calls if not call.startswith("bind")] for host, calls in seen.items()}
    assert dialled == {"server": [], "local": []} | {site: [f"connect {ADDRESS}"] for site in "abc"}, seen
    return f"addresses used: {seen}"


def faults(folder: Path) -> str:
    prepare(folder, "abcd", PRIVATE)
    with hosts("abcd"), parties(folder) as start:
        party = launch(start, folder, "abcd", "--set", "runtime.quorum=4")
        party["b"].wait_for("Round 5 of")
        party["b"].stop()
        party["b"].start().wait_for("Round 50 of")
        party["server"].stop()
        party["server"].start().wait_for("Round 100 of")
        set_link("c", "down")
        time.sleep(60)
        set_link("c", "up")
        # With the default quorum the others go on, and this site catches up when it is back.
        party["server"].wait_for("Round 150 of")
        party["server"].stop()
        party["server"].arguments = party["server"].arguments[:-2]
        party["server"].start().wait_for("Round 160 of")
        set_link("d", "down")
        party["server"].wait_for("goes on without d")
        set_link("d", "up")
        finish(list(party.values()))
    metrics = json.loads((folder / "out" / "metrics.json").read_text())
    assert len({path.read_bytes() for path in folder.glob("kits/*/runs/*/model.safetensors")}) == 1
    lines = []
    for site, spend in metrics["privacy"]["sites"].items():
        (charge,) = json.loads((folder / "kits" / site / "ledger.json").read_text())["charges"]
        with (folder / "out" / "history.csv").open() as file:
            trained = sum(row["site"] == site and row["status"] == "trained" for row in csv.DictReader(file))
        assert trained <= spend["steps"] and spend["epsilon"] <= charge["cost"]["epsilon"]
        lines.append(
            f"{site}: {trained} updates used, {spend['steps']} steps accounted, "
            f"epsilon {spend['epsilon']:.3f} per patient of {charge['cost']['epsilon']:g} charged"
        )
    return "\n  ".join(["finished, with one model at all four sites", *lines])


def slow(folder: Path) -> str:
    """One round of ResNet18 at one simulated site, over 0.5 Mbit/s each way, under default limits."""
    provision(folder / "kits", ADDRESS, "a")
    write_hospitals(folder / "data", "a", 30)
    run = {"rounds": 1, "classes": CLASSES, "leads": LEADS, "model": "resnet18", "report": False}
    (folder / "run.toml").write_text(tomli_w.dumps(run))
    with hosts("a"), parties(folder) as start:
        throttle("a", 500)
        started, party = time.monotonic(), launch(start, folder, "a")
        for own in party.values():
            assert own.process.wait(2 * 3600) == 0, own.output
        minutes = (time.monotonic() - started) / 60
    models = [folder / "out", *folder.glob("kits/a/runs/*")]
    assert len(models) == 2 and len({(run / "model.safetensors").read_bytes() for run in models}) == 1
    megabytes = (folder / "out" / "model.safetensors").stat().st_size / 1e6
    redialled = party["a"].output.count("Connected to") - 1
    return (
        f"finished in {minutes:.0f} minutes with one model of {megabytes:.0f} MB; "
        f"{counted(redialled, 'reconnection')}"
    )


def sites(folder: Path) -> str:
    runs = {count: measure(["run", "mitdb", "--set", f"partitioner.sites={count}"]) for count in (5, 100)}
    return "".join(f"\n  {count} sites: {line}" for count, line in runs.items())


CASES = {"same": same, "traced": trace, "faults": faults, "bundle": bundle, "sites": sites, "slow": slow}

if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name in CASES if name != "slow"]:
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{name}: {CASES[name](Path(scratch))}", flush=True)
