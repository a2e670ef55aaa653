import os

import pytest

from ecgfed_core import EcgfedError
from ecgfed_core.testing import RuntimeSuite
from ecgfed_plugins.loss.ce import CrossEntropy
from ecgfed_plugins.runtime.local import Local
from tests.support import TINY, hooks_for, train


class TestWorkers(RuntimeSuite):
    """Three processes against none, with dropout drawing on each process's random state."""

    plugin = Local(workers=3)
    run = TINY | {"model": {"name": "attention_tcn", "filters": 8, "blocks": 2}, "train": {}, "rounds": 2}


@pytest.mark.parametrize(("dies", "message"), [(False, "in a worker"), (True, "worker process died")])
def test_a_workers_failure_reaches_the_user(dies, message):
    parent = os.getpid()

    class Failing(CrossEntropy):
        name = "failing"

        def build(self, class_counts):
            assert os.getpid() != parent
            if dies:
                os._exit(1)
            raise EcgfedError("in a worker")

    with pytest.raises(EcgfedError, match=message):
        train(TINY, {"loss": "failing", "runtime.workers": 2}, plugins=hooks_for(Failing))
