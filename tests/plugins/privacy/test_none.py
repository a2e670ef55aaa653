import torch

from ecgfed_core.testing import PrivacySuite
from ecgfed_plugins.privacy.none import NoPrivacy


class TestNoPrivacy(PrivacySuite):
    plugin = NoPrivacy()

    def test_an_epoch_sees_each_beat_once(self, tmp_path):
        plan, lesson = self._site(tmp_path)
        seen = []
        lesson.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0, 0]))
        steps = list(self.plugin.guard(plan, {}).gradients(lesson))
        everything = lesson.examples.inputs(torch.arange(len(plan.labels)))[0][:, 0, 0]
        assert sorted(torch.cat(seen).tolist()) == sorted(everything.tolist())
        assert {len(batch) for batch in seen} <= {63, 64} and steps[-1].fraction == 1
