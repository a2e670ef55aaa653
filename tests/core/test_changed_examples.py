"""A later version may cut the same records differently. No training data may then pass for held out."""

from dataclasses import replace

import numpy as np
import pytest

from ecgfed_core import EcgfedError, Observer, RunFolder, reopen_data
from ecgfed_core.federation.site_state import SiteState
from ecgfed_plugins.segmenter.annotation import Annotation
from tests.support import TINY, train, train_and_stop


@pytest.fixture
def upgrade(monkeypatch, tmp_path):
    """After it, the first record has one beat fewer."""

    def to_a_version_that_finds_fewer_beats(folder, stored_format):
        for path in folder.rglob("local.safetensors") if stored_format == 1 else ():
            replace(SiteState.load(path), holding=None).save(path)
        find, seen = Annotation.find, []

        def fewer(self, recording):
            seen.append(peaks := find(self, recording))
            return np.delete(peaks, 5) if len(seen) == 1 else peaks

        monkeypatch.setattr(Annotation, "find", fewer)
        monkeypatch.setenv("ECGFED_CACHE", str(tmp_path / "other cache"))

    return to_a_version_that_finds_fewer_beats


@pytest.mark.parametrize("stored_format", [1, 2])
@pytest.mark.parametrize("by", ["patient", "beat"])
def test_a_finished_run_reopens_only_with_the_split_that_it_had(by, stored_format, upgrade):
    result = train(TINY, {"split.by": by, "rounds": 1})
    cohort, held = reopen_data(folder := RunFolder(result.folder), result.config, Observer())
    upgrade(result.folder, stored_format)
    if by == "beat":
        with pytest.raises(EcgfedError, match="cannot tell which were held out"):
            reopen_data(folder, result.config, Observer())
    else:
        later, again = reopen_data(folder, result.config, Observer())
        assert len(later.records) == len(cohort.records) - 1
        assert set(later.records[again.test]) == set(cohort.records[held.test])


@pytest.mark.parametrize("stored_format", [1, 2])
@pytest.mark.parametrize("by", ["patient", "beat"])
def test_a_stopped_run_resumes_only_with_the_split_that_it_had(by, stored_format, upgrade, tmp_path):
    train_and_stop(TINY, {"split.by": by, "rounds": 2}, 1, out := tmp_path / "run")
    upgrade(out, stored_format)
    if by == "beat":
        with pytest.raises(EcgfedError, match="test data could get into training"):
            train(out, resume=True)
    else:
        assert train(out, resume=True).metrics["test"]["accuracy"] > 0.5
