import pytest

from ecgfed_core import Catalog, EcgfedError, load_config
from ecgfed_core.config import Train
from ecgfed_core.contracts import PLAINTEXT_UPDATES, Aggregator, Transport
from ecgfed_plugins.dataset.simulated import Simulated
from tests.support import hooks_for


def test_schedules_go_by_round():
    steps = Train(learning_rate=0.1, schedule="step", milestones=[30, 40], decay=0.1)
    assert [steps.rate_in(r) for r in (1, 29, 30, 39, 40, 50)] == pytest.approx(
        [0.1, 0.1, 0.01, 0.01, 1e-3, 1e-3]
    )
    assert [Train(learning_rate=1, schedule="exponential", decay=0.5).rate_in(r) for r in (1, 3)] == [1, 0.25]
    assert Train(learning_rate=1).rate_in(9) == 1


class Largest(Aggregator):
    name = "largest"

    def combine(self, updates, weights):
        return max(zip(weights, updates, strict=True))[1]


class Hiding(Transport):
    name = "hiding"

    def rules_out(self):
        return {PLAINTEXT_UPDATES}


class Unannotated(Simulated):
    name = "unannotated"

    def offers(self):
        return ()


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (
            {"aggregator": "largest", "transport": "hiding"},
            "aggregator 'largest' needs .* transport 'hiding' rules",
        ),
        ({"transport": ["rsa4096", "hiding"]}, "'hiding' .* must come before 'rsa4096'"),
        (
            {"dataset": "unannotated", "segmenter": "annotation"},
            "segmenter 'annotation' needs .* dataset 'unannotated' does not offer. Use",
        ),
    ],
)
def test_a_bad_combination_names_both_plugins(run, message):
    with pytest.raises(EcgfedError, match=message):
        load_config(run, catalog=Catalog(hooks_for(Largest, Hiding, Unannotated)))


def test_unannotated_data_gets_the_detector_unless_a_segmenter_is_named():
    run = {"dataset": "unannotated", "segmenter": {"before": 50}}
    segmenter = load_config(run, catalog=Catalog(hooks_for(Unannotated))).segmenter
    assert (segmenter.name, segmenter.before) == ("qrs", 50)
    assert load_config({}).segmenter.name == "annotation"


@pytest.mark.parametrize(
    ("key", "advice"),
    [("recall", "Choose from: label, se"), ("specifity", "Did you mean 'specificity'")],
)
def test_a_slip_is_corrected_and_another_word_is_not(key, advice):
    with pytest.raises(EcgfedError, match=advice):
        load_config({"operating_point": {"label": "V", key: 0.9}})


def test_model_weights_are_found_beside_the_run_file(tmp_path):
    (tmp_path / "start.safetensors").touch()
    (tmp_path / "run.toml").write_text('model = { name = "resnet18", weights = "start.safetensors" }')
    assert load_config(tmp_path / "run.toml").model.weights == str(tmp_path / "start.safetensors")
