import numpy as np
from matplotlib.image import imread

from ecgfed_core.testing.samples import SHAPE
from ecgfed_plugins.explainer.figures import draw_beats
from tests.support import TINY, train


def test_draws_a_picture_for_each_tested_class(cli):
    result = train(TINY, {"model": {"name": "attention_tcn", "filters": 8, "blocks": 1}, "rounds": 1})
    code, output = cli("explain", result.folder)
    tested = [name for name, row in result.metrics["test"]["per_class"].items() if row["support"]]
    assert code == 0 and output.split() == [
        str(result.folder / f"explanations/attention-{n}.png") for n in tested
    ]
    assert all(imread(path).std() > 0.05 for path in output.split())


def test_heat_and_marks_are_where_the_weight_is():
    weights = np.zeros((1, 2, SHAPE.samples), np.float32)
    weights[0, 1, SHAPE.peak + 36] = 1
    first, second = draw_beats(np.zeros_like(weights), weights, ["beat"], SHAPE).axes[:2]
    assert len(first.collections[0].get_offsets()) == 0
    assert second.collections[0].get_offsets().tolist() == [[100, 0]]
    assert second.images[0].get_array().argmax() == SHAPE.peak + 36


def test_a_model_without_attention_or_a_wrong_folder_is_named(cli, finished):
    code, output = cli("explain", finished.folder)
    assert code == 1 and "model 'compact' does not offer" in output
    assert "is not a run folder" in cli("explain", "nowhere")[1]
