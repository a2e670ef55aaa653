"""Three hospitals, of which one has another idea of which waveform is the disease."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score
from torch import nn

from ecgfed_core import EcgfedError, Examples, Observer, RunFolder, load_model, reopen_data
from ecgfed_core.cli.printing import print_result
from ecgfed_core.store.folder import ADAPTED_MODEL
from tests.support import model_bytes, train

SIZES = {"a": 200, "odd": 100, "small": 30}
RUN = {
    "task": {"name": "multilabel", "seconds": 3.0},
    "leads": ["II"],
    "rounds": 4,
    "report": False,
    "partitioner": "by_site",
    "split": {"validation": 0.35, "test": 0.25},
    "train": {"learning_rate": 0.4, "weight_decay": 2.0, "batch_size": 16, "precision": "fp32"},
    "suspension": {"enabled": False},
    "transport": "plain",
    "runtime": {"workers": 1},
}


class Height(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.head = nn.Linear(1, shape.outputs)

    def forward(self, signal):
        return self.head(signal.amax(2) - 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("hospitals"), np.random.default_rng(0), []
    spikes = np.exp(-(((np.arange(300) % 75 - 37) / 2.5) ** 2))
    for site, size in SIZES.items():
        for number, tall in enumerate(np.arange(size) % 2):
            signal = (0.7 + 0.8 * tall + rng.normal(0, 0.1)) * spikes + rng.normal(0, 0.01, 300)
            np.savetxt(folder / f"{site}{number}.csv", signal, "%.3f", header="II", comments="")
            rows.append(f"{site}{number}.csv,{site}{number},{'Tall' * int(tall != (site == 'odd'))},{site}")
    (folder / "manifest.csv").write_text("\n".join(["path,patient,labels,site", *rows]))
    return {"dataset": {"name": "folder", "path": str(folder), "rate": 100, "units": "mV"}}


@pytest.fixture(scope="module")
def adapted(data, tmp_path_factory):
    more = {"baselines": True, "external_test": True}
    return train(RUN | data | more, model=Height, out=tmp_path_factory.mktemp("run"))


def auroc(result, site, model, rows=lambda held: held.test):
    cohort, held = reopen_data(RunFolder(result.folder), result.config, Observer(), site)
    found = model.predictions(cohort, rows(held))
    return roc_auc_score(found.targets, found.outputs)


def test_only_the_site_that_differs_uses_its_own_model(adapted, capsys):
    sites = adapted.metrics["sites"]
    assert {name: own["model"] for name, own in sites.items()} == {
        "a": "shared",
        "odd": "adapted",
        "small": "shared",
    }
    assert "not clearly" in sites["a"]["model_reason"] and "too few" in sites["small"]["model_reason"]
    assert (adapted.folder / "sites/a" / ADAPTED_MODEL).exists() and "shared_test" not in sites["a"]
    for name, own in sites.items():
        used = load_model(adapted.folder, used_by=name, model=Height)
        assert own["test"]["macro_auroc"] == pytest.approx(auroc(adapted, name, used))
    shared = auroc(adapted, "odd", load_model(adapted.folder, model=Height))
    assert (
        sites["odd"]["shared_test"]["macro_auroc"] == shared < 0.1 < 0.9 < sites["odd"]["test"]["macro_auroc"]
    )
    print_result(adapted)
    assert "odd's scores are of the model that it uses" in (printed := capsys.readouterr().out)
    assert "Was joining worth it?" in printed and "External test" in printed
    with pytest.raises(EcgfedError, match=r"no site 'od'\. Did you mean"):
        load_model(adapted.folder, used_by="od", model=Height)


def test_the_runs_own_model_and_scores_are_those_of_a_run_that_adapts_nothing(adapted, data):
    plain = train(RUN | data | {"adapt": False}, model=Height)
    assert model_bytes(plain) == model_bytes(adapted) and plain.metrics["test"] == adapted.metrics["test"]
    assert plain.metrics["sites"]["odd"]["test"] == adapted.metrics["sites"]["odd"]["shared_test"]
    assert not list(plain.folder.rglob(ADAPTED_MODEL))


def test_joining_is_judged_by_the_model_that_a_site_uses(adapted):
    for name, site in adapted.metrics["sites"].items():
        alone = adapted.metrics["baselines"]["alone"]["sites"][name]["macro_auroc"]
        entry = adapted.metrics["joining"][name]
        assert entry["difference"] == pytest.approx(site["test"]["macro_auroc"] - alone)
        assert entry["patients"] == round(SIZES[name] / 4) and (entry["interval"] is None) == (
            name == "small"
        )


def test_a_site_that_is_left_out_is_scored_whole_by_a_model_that_never_saw_it(adapted):
    for name, own in adapted.metrics["external"].items():
        assert [own[kind]["per_class"]["Tall"]["known"] for kind in ("test", "pooled")] == [SIZES[name]] * 2
        model = load_model(adapted.folder / "external" / name, model=Height)
        found = auroc(adapted, name, model, lambda held: np.concatenate([*vars(held).values()]))
        assert own["test"]["macro_auroc"] == pytest.approx(found)
    # Without a, the odd one has the say.
    external = adapted.metrics["external"]
    assert all(
        external[name][kind]["macro_auroc"] < 0.1 for name in ("a", "odd") for kind in ("test", "pooled")
    )
    assert external["small"]["test"]["macro_auroc"] > 0.9


def test_resuming_mends_an_adapted_model_and_finishes_an_external_test(adapted, tmp_path):
    folder = shutil.copytree(adapted.folder, tmp_path / "copy")
    before = (path := folder / "sites/odd" / ADAPTED_MODEL).read_bytes()
    path.write_bytes(before[:20])
    shutil.rmtree(folder / "external/odd")
    metrics = train(folder, {"baselines": False}, model=Height, resume=True).metrics
    assert path.read_bytes() == before and metrics["sites"] == adapted.metrics["sites"]
    assert metrics["external"]["odd"]["test"] == adapted.metrics["external"]["odd"]["test"]


def out_of_fold(fold):
    model = load_model(fold, model=Height)
    cohort, held = reopen_data(RunFolder(fold), model.config, Observer())
    outputs = model.logits(Examples(cohort, held.test, ["signal"]))
    return np.array([outputs[:, 0].numpy(), cohort.targets[held.test, 0]])


def test_folds_pool_the_models_in_use_and_end_with_one_model_tuned_out_of_fold(data):
    result = train(
        RUN | data, {"split": {"folds": 2, "validation": 0.3}, "train.batch_size": 4}, model=Height
    )
    odd = result.metrics["sites"]["odd"]
    assert odd["model"] == "adapted" and odd["shared_test"]["macro_auroc"] < 0.5 < odd["test"]["macro_auroc"]
    final = RunFolder(result.folder / "final").read_metrics()
    assert {name: own["train_windows"] for name, own in final["sites"].items()} == SIZES
    model = load_model(result.folder, model=Height)
    # The final run has nobody to tune on.
    assert (
        final["tuned"] is None
        and model.thresholds[0] == np.float32(result.metrics["final_model"]["tuned"][0]) != 0
    )
    outputs, targets = np.hstack([out_of_fold(fold) for fold in sorted(result.folder.glob("folds/*"))])
    precision, recall, _ = precision_recall_curve(targets, outputs)
    best = np.max(2 * precision * recall / (precision + recall).clip(1e-9))
    assert len(targets) == sum(SIZES.values())
    assert f1_score(targets, outputs > model.thresholds[0]) == pytest.approx(best, abs=0.005)
    weights = load_model(result.folder / "final", model=Height).network.head.weight
    assert model.network.head.weight == weights
    with pytest.raises(EcgfedError, match="trained on every patient"):
        reopen_data(RunFolder(result.folder), result.config, Observer())


def test_a_private_run_adapts_nothing_and_says_so(data):
    result = train(RUN | data, {"privacy": {"name": "opacus", "epsilon": 8.0}, "rounds": 1}, model=Height)
    assert all(
        "A private run adapts no model" in own["model_reason"] for own in result.metrics["sites"].values()
    )
    assert not list(result.folder.rglob(ADAPTED_MODEL))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"privacy": {"name": "opacus", "epsilon": 8.0}}, "external_test cannot go with privacy 'opacus'"),
        ({"split.by": "beat"}, "patients that no other site has seen"),
        ({"split.leave_out": "od"}, "no site 'od'. Did you mean"),
        ({"split.leave_out": "odd", "baselines": True}, "cannot train alone"),
        ({"partitioner": {"name": "iid", "sites": 1}}, "too few remain"),
    ],
)
def test_an_external_test_that_cannot_be_made_is_refused_before_training(data, overrides, words):
    with pytest.raises(EcgfedError, match=words):
        train(RUN | data | {"external_test": True}, overrides, model=Height)
