import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

from ecgfed_core import EcgfedError, load_config
from ecgfed_core.contracts import STANDARD_LEADS, Shape
from ecgfed_core.learning.weights import build_network
from ecgfed_core.testing import ModelSuite
from ecgfed_plugins.dataset.synthesis import synthesise_findings
from ecgfed_plugins.dataset.synthesis.findings import FINDINGS
from ecgfed_plugins.filter.bandpass import Bandpass
from ecgfed_plugins.model.measures import Measures

# Where each lead points in the frontal plane, and its gain. The chest leads are stand-ins.
ANGLES = np.radians([0, 60, 120, -150, -30, 90, 170, 120, 80, 50, 20, 0])
GAINS = np.array([1, 1, 1, *[0.75**0.5] * 3, *[1] * 6])


class TestContract(ModelSuite):
    plugin, task = Measures(fields=["age"]), "multilabel"


def steady(heart_rate, seconds=10):
    return np.arange(0.45, seconds - 0.4, 60 / heart_rate)


def strip(starts=None, pr=0.16, qrs=0.09, qt=0.4, axis=50, t=0.3, st=0.0, p=0.15, rate=100, seconds=10):
    """Twelve leads of half sines, with a QRS of 1.2 mV at each start. Times are in seconds."""
    starts = steady(60, seconds) if starts is None else starts
    clock = np.arange(round(seconds * rate))[:, None] / rate - np.asarray(starts)

    def wave(start, length, direction):
        phase = (clock - start) / length
        arch = (np.sin(np.pi * phase) * (phase > 0) * (phase < 1)).sum(1)
        return (GAINS * np.cos(ANGLES - np.radians(direction)))[:, None] * arch

    leads = p * wave(-pr, 0.1, 60) + 1.2 * wave(0, min(qrs, 0.09), axis) + t * wave(qt - 0.16, 0.16, 40)
    if qrs > 0.09:  # The right ventricle follows late.
        leads += 0.5 * wave(0.07, qrs - 0.07, 170)
    leads[7] += st * ((clock > qrs / 2) & (clock < qt - 0.1)).sum(1)
    noise = np.random.default_rng(0).normal(0, 0.003, leads.shape)
    return torch.tensor(leads + noise, dtype=torch.float32)[None]


def network_for(leads=STANDARD_LEADS, rate=100, seconds=10, **options):
    shape = Shape(classes=["a", "b"], leads=list(leads), rate=rate, samples=round(seconds * rate))
    return build_network(Measures(**options), shape).eval()


def read(signal, *fields, **settings):
    network = network_for(**settings)
    values = network.readings(signal, *fields)[0].tolist()
    return {measure.title: value for measure, value in zip(network.measures, values, strict=True)}


@pytest.mark.parametrize(
    ("heart_rate", "pr", "qrs", "qt"),
    [(45, 160, 90, 460), (72, 260, 80, 380), (66, 120, 150, 440), (115, 130, 80, 310)],
)
def test_it_reads_the_rate_and_the_intervals(heart_rate, pr, qrs, qt):
    found = read(strip(steady(heart_rate), pr / 1000, qrs / 1000, qt / 1000))
    assert found["Heart rate"] == pytest.approx(heart_rate, abs=1)
    assert found["PR interval"] == pytest.approx(pr, abs=20)
    assert found["QRS duration"] == pytest.approx(qrs, abs=20)
    assert found["QTc (Fridericia)"] == pytest.approx(qt * (heart_rate / 60) ** (1 / 3), abs=20)


@pytest.mark.parametrize("axis", [-60, 10, 75, 130])
@pytest.mark.parametrize("lost", [[], [0, 2, 3, 4]], ids=["all leads", "II and aVF"])
def test_it_reads_the_axis_from_any_two_limb_leads(axis, lost):
    signal = strip(axis=axis)
    signal[:, lost] = 0
    found = read(signal)
    assert (found["QRS axis"], found["T axis"]) == pytest.approx((axis, 40), abs=4)


def test_it_reads_the_waves_in_millivolts():
    found = read(strip(axis=60, t=-0.25, st=0.2))
    assert found["R wave in II"] == pytest.approx(1.2, abs=0.05)
    assert found["T wave in II"] == pytest.approx(-0.25 * np.cos(np.radians(20)), abs=0.03)
    assert found["P wave in II"] == pytest.approx(0.15, abs=0.03)
    assert (found["J point in V2"], found["J point in V5"]) == pytest.approx((0.2, 0), abs=0.04)


def test_it_tells_a_premature_beat_from_fibrillation():
    starts = steady(60)
    starts[4:] -= 0.3
    early = read(strip(starts))
    assert early["Prematurity of the earliest normal QRS"] == pytest.approx(30, abs=2)
    assert early["Change in RR from beat to beat"] < 2 and early["Likeness of the P waves"] > 90

    intervals = np.random.default_rng(1).uniform(0.6, 1.1, 10)
    waves = 0.05 * torch.sin(2 * torch.pi * 6.3 * torch.arange(1000) / 100)
    irregular = read(strip(0.5 + np.cumsum([0, *intervals]), p=0) + waves)
    expected = 100 * np.median(abs(np.diff(intervals))) / np.median(intervals)
    assert irregular["Change in RR from beat to beat"] == pytest.approx(expected, abs=2)
    assert np.isnan([irregular["PR interval"], irregular["Prematurity of the earliest normal QRS"]]).all()


@pytest.mark.parametrize(("rate", "seconds"), [(500, 10), (257, 4), (100, 30)])
def test_the_rate_and_the_length_of_the_run_do_not_change_the_features(rate, seconds):
    def features(rate, seconds):
        signal = strip(steady(67, seconds), rate=rate, seconds=seconds)
        return network_for(rate=rate, seconds=seconds).fixed_features(signal)

    torch.testing.assert_close(features(rate, seconds), features(100, 10), atol=0.15, rtol=0)


def test_a_missing_lead_has_no_readings_and_adds_nothing():
    network, signal = network_for(), strip()
    signal[:, STANDARD_LEADS.index("V1")] = 0
    of_v1 = torch.tensor([measure.leads == ("V1",) for measure in network.measures])
    lost = network.readings(signal)[0].isnan() & ~network.readings(strip())[0].isnan()
    assert of_v1.any() and lost.equal(of_v1)
    assert not network.fixed_features(signal)[0, of_v1[network.measure_of_feature]].any()


@pytest.mark.parametrize("leads", [["II"], ["V1", "V2"], ["chest strap"]])
def test_it_offers_only_what_its_leads_can_show(leads):
    found = read(strip()[:, 1 : 1 + len(leads)], leads=leads)
    assert "QRS axis" not in found and f"T wave in {leads[0]}" in found
    assert (found["Heart rate"], found["PR interval"]) == pytest.approx((60, 160), rel=0.05)


@pytest.mark.parametrize("gain", [0, 1e-6, 1, 1e4])
@pytest.mark.parametrize("starts", [[], [5.0], [0.0, 9.95], steady(230)], ids=["none", "one", "cut", "fast"])
def test_any_strip_gives_bounded_features_and_finite_gradients(gain, starts):
    signal = (gain * strip(starts)).requires_grad_()
    features = network_for().fixed_features(signal)
    assert features.abs().max() <= 3 and torch.autograd.grad(features.sum(), signal)[0].isfinite().all()


def test_a_flat_strip_has_no_readings():
    assert np.isnan([*read(torch.zeros(1, 12, 1000)).values()]).all()


def test_a_field_is_a_measure_with_one_feature():
    network, ages = network_for(fields=["age"]), torch.tensor([[80.0], [torch.nan]])
    signal = strip().repeat(2, 1, 1)
    features = network.fixed_features(signal, ages)
    assert read(signal, ages, fields=["age"])["Age"] == 80
    changed = network.measure_of_feature[features[0] != features[1]]
    assert [network.measures[number].title for number in changed] == ["Age"] and features[1, -1] == 0


def test_it_refuses_beats():
    with pytest.raises(EcgfedError, match=r'task\.examples = "records"'):
        load_config({"model": "measures"})


@pytest.mark.parametrize(
    ("task", "loss"), [("multilabel", "bce"), ("regression", "huber"), ("single_label", "balanced_ce")]
)
def test_its_recipe_is_the_same_at_any_epsilon_and_without_privacy(task, loss):
    dataset = {"name": "simulated", "task": "diagnosis" if task == "single_label" else "multilabel"}
    run = {"task": {"name": task, "examples": "records"}, "dataset": dataset, "model": "measures"}
    strict, loose, plain = (
        load_config(run | {"privacy": privacy})
        for privacy in ({"name": "opacus", "epsilon": 0.5}, {"name": "opacus", "epsilon": 8}, "none")
    )
    assert (strict.loss.name, strict.train.batch_size) == (loss, "all") and strict.aggregator.step_size
    assert all((own.train, own.aggregator) == (strict.train, strict.aggregator) for own in (loose, plain))
    assert plain.suspension.enabled and not strict.suspension.enabled


def test_a_runs_own_learning_rate_is_not_overruled_by_the_step_size():
    config = load_config({"task": "multilabel", "model": "measures", "train": {"learning_rate": 2.0}})
    assert (config.train.learning_rate, config.aggregator.step_size) == (2.0, None)


def test_its_readings_separate_the_simulators_diagnoses_at_their_clinical_limits():
    rng, prevalences = np.random.default_rng(0), dict.fromkeys(FINDINGS, 0.25)
    patients = [synthesise_findings(rng, prevalences, 10, rate=100) for _ in range(60)]
    # Where a long PR meets a fast rate, P is hidden in the T wave before it.
    patients = [own for own in patients if not (own.findings["IAVB"] and own.findings["STach"])]
    network, signal = network_for(), np.stack([Bandpass().apply(own.signal, 100) for own in patients])
    found = dict(
        zip([own.title for own in network.measures], network.readings(torch.tensor(signal)).T, strict=True)
    )
    sinus = found["Likeness of the P waves"] > 60
    called = {
        "AF": found["Change in RR from beat to beat"] > 10,
        "SB": found["Heart rate"] < 60,
        "STach": (found["Heart rate"] > 100) & sinus,
        "IAVB": found["PR interval"] > 205,
        "RBBB": found["QRS duration"] > 120,
        "LAD": found["QRS axis"] < -25,
    }
    for name, calls in called.items():
        assert balanced_accuracy_score([own.findings[name] for own in patients], calls) > 0.8, name
