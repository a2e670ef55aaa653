"""`ecgfed site --settle`: the operator ends the private runs that a server left unfinished."""

from pathlib import Path

from ecgfed_plugins.commands.deploy.ledger import LEDGER, Ledger
from ecgfed_plugins.commands.deploy.log import Log
from ecgfed_plugins.commands.deploy.policy import POLICY, Policy
from ecgfed_plugins.shared.keys.kit import Kit
from ecgfed_plugins.shared.keys.roster import read_document


def settle_runs(kit: Path) -> None:
    with Kit.open(kit, of_server=False).in_use():
        budget, path = read_document(Policy, kit / POLICY).budget, kit / LEDGER
        ledger = Ledger.load(path) if path.exists() else Ledger()
        if runs := ledger.unsettled:
            (ledger := ledger.settling(runs)).save(path)
        done = (
            f"Settled {', '.join(runs)}, which cannot go on." if runs else "No run has budget to hand back."
        )
        Log(kit).note(f"{done} {ledger.describe(budget)}")
