import shutil

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from ecgfed_core import EcgfedError, load_model
from ecgfed_core.data.examples import Examples
from ecgfed_core.data.pipeline import load_cohort
from ecgfed_core.data.split import deal_sites
from ecgfed_core.observer import Observer
from ecgfed_plugins.task.single_label import SingleLabel
from tests.support import TINY, train


def test_the_saved_model_gives_the_reported_figures():
    result = train(TINY, {"prior_correction": 1.0, "train.precision": "bf16"})
    model, cohort = load_model(result.folder), load_cohort(result.config, Observer())
    rows = np.concatenate([holding.test for holding in deal_sites(cohort, result.config).values()])
    called = model.probabilities(Examples(cohort, rows, result.config.model.inputs())).argmax(1)
    assert model.offset.any()
    assert (
        confusion_matrix(cohort.targets[rows], called, labels=range(5)).tolist()
        == result.metrics["test"]["confusion"]
    )


def test_prior_correction_lifts_rare_classes_and_not_absent_ones():
    def prior_offset(counts, correction):
        return SingleLabel(prior_correction=correction).decision(counts, None, None).offset

    np.testing.assert_allclose(prior_offset([1000, 10, 0], 0.5), [0, np.log(10), 0], atol=1e-6)
    assert not prior_offset([1000, 10, 0], 0).any()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:100], "damaged"),
        ("config.toml", lambda content: content.replace(b"width = 8", b"width = 9"), "does not fit"),
        ("metrics.json", lambda content: content.replace(b'"format": 2', b'"format": 99'), "Upgrade"),
    ],
)
def test_a_damaged_folder_is_named(finished, tmp_path, name, damage, message):
    folder = shutil.copytree(finished.folder, tmp_path / "copy")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(EcgfedError, match=message):
        load_model(folder)
