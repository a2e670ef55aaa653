"""The `hospitals-single-label` run on simulated patients, with every Brugada case at one hospital."""

from itertools import cycle
from pathlib import Path

import pytest

from ecgfed_core import EcgfedError, load_config, load_model
from ecgfed_plugins.dataset.simulated import LABELS, Simulated
from tests.support import TINY, hooks_for, model_bytes, train, train_and_stop


class OneHolder(Simulated):
    """East and south have no Brugada."""

    name = "one_holder"

    def sources(self, observer):
        labelled = zip(super().sources(observer), cycle(LABELS))
        return [source for source, label in labelled if label != 2 or source.site == "north"]


SMALL = {
    "dataset": {"name": "one_holder", "task": "diagnosis", "patients": 360, "seconds": 4},
    "rounds": 10,
    "split": {"folds": "none", "validation": 0.2, "test": 0.3},
    "model.width": 16,
    "train": {"precision": "fp32", "batch_size": 16},
    "transport": "plain",
    "report": False,
    "runtime.workers": 1,
}
POINT = {"operating_point": {"label": "V", "specificity": 0.99}}


def test_the_method_finds_what_fedavg_misses():
    runs = ("hospitals-fedavg", "hospitals-single-label")
    results = [train(name, SMALL, plugins=hooks_for(OneHolder)) for name in runs]
    plain, method = (result.metrics["sites"]["north"]["test"]["per_class"]["Brugada"] for result in results)
    assert method["recall"] >= plain["recall"] + 0.4 and method["specificity"] >= 0.75
    assert results[1].metrics["test"]["per_class"]["RBBB"]["recall"] >= 0.8
    assert not any(site["suspended_rounds"] for site in results[1].metrics["sites"].values())


def test_every_party_saves_the_operating_point_and_a_resumed_run_finds_the_same():
    whole = train(TINY, POINT)
    model = load_model(whole.folder)
    assert (model.offset != 0).tolist() == [name == "V" for name in model.shape.classes]
    assert {path.read_bytes() for path in whole.folder.rglob("model.safetensors")} == {model_bytes(whole)}

    train_and_stop(TINY, POINT, after_round=2, out="run")
    assert model_bytes(train(Path("run"), resume=True)) == model_bytes(whole)


def test_the_method_works_under_dp_and_encryption():
    changes = {
        "aggregator": "class_weighted",
        "loss": "adjusted_ce",
        "model": "spectral_mlp",
        "privacy": {"name": "opacus", "epsilon": 8.0, "unit": "beat", "repeatable_noise": True},
        "transport": "tenseal",
    }
    result = train(TINY, POINT | changes)
    assert load_model(result.folder).offset.any() and result.metrics["validation"]["accuracy"] > 0.7


def test_an_operating_point_that_was_never_chosen_is_announced():
    two_at_each_site = POINT | {"rounds": 1, "dataset.patients": 6}  # That leaves none for validation.
    assert any("not applied" in note for note in train(TINY, two_at_each_site).metrics["notes"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"operating_point.label": "brugada"}, "Did you mean 'Brugada'"),
        ({"split.validation": 0.0}, "Raise split"),
    ],
)
def test_an_operating_point_needs_its_class_and_validation_data(change, message):
    with pytest.raises(EcgfedError, match=message):
        load_config("hospitals-single-label", overrides=change)
