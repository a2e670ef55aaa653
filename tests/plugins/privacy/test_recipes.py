import pytest

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.contracts import Outlook
from ecgfed_plugins.privacy.opacus import Opacus

DIAGNOSES = {"dataset": {"name": "simulated", "task": "diagnosis"}, "privacy": "opacus"}


@pytest.mark.parametrize(
    ("run", "model", "example"),
    [
        (DIAGNOSES, "measures", "window"),
        ({"task": "multilabel", "privacy": "opacus"}, "measures", "window"),
        ({"task": "regression", "privacy": "opacus"}, "measures", "window"),
        ({"task": "multilabel"}, "strip_cnn", "window"),
        ({"task": "multilabel", "privacy": "opacus", "model": {"width": 8}}, "strip_cnn", "window"),
        (DIAGNOSES | {"model": "compact"}, "compact", "beat"),
        (DIAGNOSES | {"segmenter": "qrs"}, "spectral_mlp", "beat"),
        ({"privacy": "opacus"}, "spectral_mlp", "beat"),
        ({"privacy": {"name": "opacus", "unit": "beat"}}, "spectral_mlp", "beat"),
    ],
)
def test_a_private_run_gets_a_model_for_privacy_unless_it_chose(run, model, example):
    config = load_config(run)
    assert (config.model.name, config.shape.example) == (model, example)
    assert load_config(config.table()).table() == config.table()


def test_a_trained_model_gets_shorter_steps_and_a_lone_head_gets_full_batches():
    run = {"task": "multilabel", "privacy": "opacus"}
    fresh, tuned = (load_config(run | more) for more in ({}, {"init_from": "public"}))
    head = load_config(run | {"init_from": "public", "model": "strip_cnn", "freeze": True})
    assert head.aggregator.step_size < tuned.aggregator.step_size < fresh.aggregator.step_size
    assert head.train.batch_size == "all"


def test_what_the_run_sets_wins_over_each_recipe():
    run = DIAGNOSES | {"rounds": 7, "train": {"learning_rate": 0.123}, "aggregator": {"momentum": 0.5}}
    config = load_config(run, overrides={"privacy.clip": 3.0, "privacy.noise": "shared"})
    assert (config.rounds, config.train.learning_rate, config.privacy.clip) == (7, 0.123, 3.0)
    assert (config.aggregator.name, config.aggregator.momentum) == ("fedavgm", 0.5)
    assert [layer.name for layer in config.transport] == ["tenseal", "rsa4096"]


@pytest.mark.parametrize(
    ("options", "sites", "weights", "warning"),
    [
        ({}, 3, 270, None),
        ({}, 3, 9_000, "of RBBB, Brugada"),
        ({}, 3, 900_000, "and the sites have about 900"),
        ({}, 60, 270, "of RBBB, Brugada"),
        ({"noise": "shared"}, 60, 270, None),
        ({"epsilon": 8.0}, 60, 270, None),
    ],
)
def test_the_warning_weighs_each_class_against_the_noise(options, sites, weights, warning):
    outlook = Outlook([900 // sites] * sites, {"Normal": 800, "RBBB": 50, "Brugada": 50}, weights, 3)
    notes = list(Opacus(**options).forecast(load_config(DIAGNOSES), outlook))
    assert [warning in note for note in notes] == [True] * bool(warning)


@pytest.mark.parametrize(("size", "warns"), [(150, True), (450, False)])
def test_a_count_at_its_noise_is_judged_by_the_number_of_patients(size, warns):
    outlook = Outlook([size // 3] * 3, {"Normal": size, "RBBB": 80}, 200, 2, counts_noise=80)
    assert bool(list(Opacus().forecast(load_config(DIAGNOSES), outlook))) == warns


def test_shared_noise_gives_any_model_steps_that_move_it():
    shared = {"privacy": {"name": "opacus", "noise": "shared"}}
    assert load_config(shared).aggregator.step_size == 0.03
    assert load_config(shared | {"train": {"learning_rate": 2.0}}).aggregator.step_size is None
    assert load_config(shared | {"task": "multilabel"}).aggregator.step_size == 0.05


def test_an_epsilon_without_a_name_is_not_to_be_removed():
    with pytest.raises(EcgfedError, match='Add name = "opacus"'):
        load_config({"privacy": {"epsilon": 1.0}})
