from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ecgfed_core import EcgfedError, load_config, load_model
from ecgfed_core.contracts import Aggregator
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.federation import site as site_module
from ecgfed_core.federation.site import Site
from ecgfed_core.learning.soundness import has_diverged
from ecgfed_core.observer import Observer
from ecgfed_core.storage import load_arrays, save_arrays
from ecgfed_plugins.commands.evaluate.evaluation import evaluate
from ecgfed_plugins.commands.predict.prediction import Unusable, predict
from ecgfed_plugins.dataset.formats import ReadOptions
from tests.support import TINY, history, hooks_for, train

TRANSPORTS = pytest.mark.parametrize("transport", ["plain", "tenseal"])


@pytest.fixture
def blow_up(monkeypatch):
    """Makes training multiply the weights by `factor` at some sites, from round `first` on."""

    def arrange(sites, factor, first=1):
        honest, training = site_module.train_round, []
        report = Site._report
        monkeypatch.setattr(
            Site, "_report", lambda own, *rest: training.append(own.name) or report(own, *rest)
        )

        def train_round(lesson, guard, options, number, *rest):
            loss = honest(lesson, guard, options, number, *rest)
            if training[-1] in sites and number >= first:
                for parameter in lesson.network.parameters():
                    parameter.data *= factor
            return loss

        monkeypatch.setattr(site_module, "train_round", train_round)

    return arrange


def test_the_case_that_ended_well_fails(cases, cli):
    code, output = cli("run", cases / "runs/diverges.toml", "--out", "run", "--set", "runtime.workers=1")
    assert code == 1 and "diverged" in output and "learning_rate" in output
    assert not list(Path("run").rglob("model.safetensors")) and not Path("run/metrics.json").exists()


@TRANSPORTS
@pytest.mark.parametrize(("factor", "first"), [(np.nan, 2), (1e20, 3)])
def test_divergence_at_most_sites_ends_the_run_in_any_round(blow_up, transport, factor, first):
    blow_up({"site-0", "site-2"}, factor, first)
    with pytest.raises(EcgfedError, match=f"diverged in round {first} at site-0, site-2.*learning_rate"):
        train(TINY, {"transport": transport})


def test_divergence_ends_a_run_that_draws_one_site_a_round(blow_up):
    blow_up({"site-0", "site-1", "site-2"}, np.nan, 2)
    with pytest.raises(EcgfedError, match="diverged"):
        train(TINY, {"aggregator.fraction": 0.3, "rounds": 8})


class Overshoot(Aggregator):
    name = "overshoot"

    at: int

    def step(self, model, change, state):
        state["steps"] = state.get("steps", np.zeros(1, np.float32)) + 1
        return model * 1e20 if state["steps"][0] == self.at else model + change


@TRANSPORTS
@pytest.mark.parametrize("at", [1, 2])
def test_finite_weights_whose_outputs_are_not_end_the_run_without_any_held_out_data(transport, at):
    changes = {"transport": transport, "rounds": 2, "split.validation": 0.0}
    with pytest.raises(EcgfedError, match=f"diverged in round {at}: the model's outputs"):
        train(
            TINY | {"aggregator": {"name": "overshoot", "at": at}},
            changes,
            out="run",
            plugins=hooks_for(Overshoot),
        )
    assert not list(Path("run").rglob("model.safetensors"))


@pytest.mark.parametrize(
    ("changes", "factor"),
    [({}, 1e20), ({"transport": "tenseal"}, np.nan), ({"aggregator.fraction": 0.25, "rounds": 10}, np.nan)],
)
def test_one_bad_site_does_not_end_a_run(blow_up, changes, factor):
    blow_up({"site-1"}, factor)
    result = train(TINY, {"partitioner.sites": 4} | changes)
    assert {row["status"] for row in history(result, "site-1")} - {"idle"} == {"withheld"}
    assert result.metrics["test"]["accuracy"] > 0.7


def test_a_run_that_never_had_enough_updates_gives_no_model(blow_up):
    blow_up({"site-1"}, np.nan)
    with pytest.raises(EcgfedError, match=r"No round had enough updates.*site-1"):
        train(TINY, {"transport": "tenseal", "rounds": 2})


def test_examples_without_a_finite_output_are_not_counted_and_are_told_of(monkeypatch, finished):
    follow = Site.follow

    def with_a_bad_beat(site, *arguments):
        if site.name == "site-1":
            signal = np.array(site.cohort.inputs["signal"])
            signal[site.holding.test[0]] = np.inf
            site.cohort = replace(site.cohort, inputs=site.cohort.inputs | {"signal": signal})
        return follow(site, *arguments)

    monkeypatch.setattr(Site, "follow", with_a_bad_beat)
    metrics = train(TINY).metrics
    assert np.sum(metrics["test"]["confusion"]) == np.sum(finished.metrics["test"]["confusion"]) - 1
    assert "The test figures lack 1 example of site-1" in str(metrics["notes"])


def test_the_verdict_on_a_network_uses_no_random_state_and_spares_one_that_never_took_the_trial():
    config = load_config(TINY)

    class Picky(type(config.model)):
        def build(self, shape):
            network = super().build(shape)
            network.register_forward_hook(lambda module, inputs, logits: logits * torch.nan)
            return network

    picky = Picky()
    network, before = picky.build(config.shape), torch.get_rng_state()
    assert not has_diverged(network, picky, config.shape)
    assert has_diverged(network, config.model, config.shape)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("factor", [np.nan, 1e20])
def test_a_stored_model_that_diverged_gives_no_answer(finished, factor, cli):
    Path("run").mkdir()
    for name in ("config.toml", "metrics.json"):
        Path("run", name).write_bytes((finished.folder / name).read_bytes())
    arrays, notes = load_arrays(finished.folder / "model.safetensors")
    save_arrays(Path("run/model.safetensors"), {name: own * factor for name, own in arrays.items()}, notes)
    for use in (lambda: load_model("run"), lambda: evaluate("run", "simulated")):
        with pytest.raises(EcgfedError, match=r"model\.safetensors gives outputs that are not finite"):
            use()
    assert cli("predict", "run", ".")[0] == 1 and not Path("predictions.csv").exists()


def test_an_input_on_which_a_model_fails_gets_a_reason_and_no_label(finished):
    model = load_model(finished.folder)
    cohort = load_cohort(model.config, Observer())
    beat = np.pad(cohort.inputs["signal"][0, 0], (0, 50), "edge")
    np.savetxt("ecg.csv", np.tile(beat, 12), "%.5f", header="II", comments="")
    read_options = ReadOptions(rate=360, units="mV")
    assert not isinstance(next(predict(model, "ecg.csv", read_options=read_options)), Unusable)
    model.network.register_forward_hook(lambda module, inputs, logits: logits / 0)
    assert next(predict(model, "ecg.csv", read_options=read_options)) == Unusable(
        "ecg", "the model's outputs for it are not finite"
    )
    with pytest.raises(EcgfedError, match="not finite for 5 of 5"):
        model.probabilities(Examples(cohort, np.arange(5), model.config.model.inputs()))
