import pytest
import torch
from torch.nn import functional

from ecgfed_plugins.loss.asymmetric import Asymmetric
from ecgfed_plugins.loss.bce import BinaryCrossEntropy
from ecgfed_plugins.loss.huber import Huber

LOGITS = 3 * torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
TARGETS, COUNTS = (torch.arange(80).view(40, 2) % 3 == 0).float(), torch.tensor([10.0, 5, 90, 20])


def test_bce_is_pytorchs():
    weights = torch.tensor([3.0, 2])
    expected = functional.binary_cross_entropy_with_logits(
        LOGITS, TARGETS, pos_weight=weights, reduction="none"
    )
    torch.testing.assert_close(BinaryCrossEntropy(power=0.5).build(COUNTS)(LOGITS, TARGETS), expected.mean(1))


def test_asymmetric_follows_its_formula():
    p = LOGITS.sigmoid()
    shifted = (p - 0.05).clamp(min=0)
    expected = -(TARGETS * (1 - p) * p.log() + (1 - TARGETS) * shifted**4 * (1 - shifted).log())
    loss = Asymmetric(gamma_present=1, gamma_absent=4, margin=0.05).build(COUNTS)
    torch.testing.assert_close(loss(LOGITS, TARGETS), expected.mean(1))


@pytest.mark.parametrize(
    "plugin", [BinaryCrossEntropy(), Asymmetric(), Asymmetric(margin=0.05, gamma_absent=0.5)]
)
def test_an_unknown_label_teaches_nothing(plugin):
    logits = torch.tensor([[500.0, -500], [-500, 500], [1, 1]], requires_grad=True)
    plugin.build(COUNTS)(
        logits, torch.tensor([[0, torch.nan], [1, torch.nan], [0, torch.nan]])
    ).sum().backward()
    assert logits.grad.isfinite().all() and logits.grad[2, 0] > 0 and not logits.grad[:, 1].any()


def test_huber_is_squared_near_the_target_and_absolute_beyond():
    losses = Huber(delta=0.5).build(COUNTS)(torch.tensor([[0.2], [-3.0]]), torch.zeros(2, 1))
    assert losses.tolist() == pytest.approx([0.04, 2.75])
