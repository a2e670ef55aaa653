import json
from pathlib import Path

import pytest

from ecgfed_core import EcgfedError
from ecgfed_core.contracts import Promise
from ecgfed_plugins.commands.deploy.ledger import Ledger
from ecgfed_plugins.commands.deploy.policy import Budget


def load(*epsilons, key="charges"):
    costs = [{"epsilon": epsilon, "delta": 0.0, "unit": "beat", "guaranteed": True} for epsilon in epsilons]
    charges = [{"run": "r", "at": "2024-01-01T00:00:00Z", "cost": cost, "split": ""} for cost in costs]
    Path("ledger.json").write_text(json.dumps({"format": 1, key: charges, "roles": {}}))
    return Ledger.load(Path("ledger.json"))


@pytest.mark.parametrize(("epsilon", "key"), [(-7.0, "charges"), (7.0, "chargse")])
def test_damage_hands_back_no_budget(epsilon, key):
    with pytest.raises(EcgfedError, match=r"ledger\.json is damaged"):
        load(epsilon, key=key)


def test_charges_add_up_however_large():
    assert load(1.0, 2.5).spent("beat") == (3.5, 0)
    assert load(1e308, 1e308).spent("beat") == (float("inf"), 0)


def test_a_ledger_of_format_1_keeps_its_charges_whole_and_is_saved_as_one_its_readers_refuse():
    ledger = load(1.0, 2.5)
    wanted = Promise(epsilon=5, delta=0, unit="beat", guaranteed=True)
    ledger.making_room(wanted, Budget(unit="beat")).settling(["r"]).save(path := Path("ledger.json"))
    assert Ledger.load(path).charges == ledger.charges and json.loads(path.read_text())["format"] == 2
    path.write_text(path.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(EcgfedError, match="Upgrade"):
        Ledger.load(path)


def test_what_a_run_released_never_falls():
    whole, more, less = (Promise(epsilon=size, delta=0, unit="beat", guaranteed=True) for size in (3, 2, 1))
    ledger = Ledger().charged("r", whole, {}).releasing("r", more).releasing("r", less)
    assert ledger.spent("beat")[0] == 3 and ledger.settling(["r"]).spent("beat")[0] == 2
