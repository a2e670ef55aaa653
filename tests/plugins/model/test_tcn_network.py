import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.plain_tcn import PlainTCN, in_plain_layout
from ecgfed_plugins.model.networks import tcn_cpu, tcn_layers
from ecgfed_plugins.model.networks.tcn import AttentionTCN

CLASSES = 5
SMALL = {"filters": 16, "kernel": 7, "dilations": (1, 2, 4)}
# Largest error of a tensor relative to its norm.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 2e-3, torch.bfloat16: 0.2}
SHAPES = [
    pytest.param((2, 1, 300), {}, id="published"),
    pytest.param((1, 12, 101), {"filters": 16}, id="twelve-leads"),
    pytest.param((3, 2, 1), SMALL, id="one-sample"),
    pytest.param((2, 1, 7), {"filters": 4}, id="shorter-than-kernel"),
    pytest.param((11, 16, 131), SMALL, id="no-skip-projection"),
    pytest.param((2, 3, 50), {"filters": 3, "kernel": 1, "dilations": (3,)}, id="one-tap"),
    pytest.param((2, 3, 47), {"filters": 5, "kernel": 4, "dilations": (3, 7)}, id="odd-dilations"),
]


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["default", "spectral", "standard"])
def every_path(request, monkeypatch):
    """Also run the spectral path on the smallest layers, and the accelerators' operators on the CPU."""
    if request.param == "standard":
        monkeypatch.setattr(tcn_cpu, "FAST_DEVICES", ())
    elif request.param == "spectral":
        monkeypatch.setattr(tcn_layers, "_DIRECT_FAN_IN", 0)


def twins(leads, options, dtype=torch.float64):
    """The network, moved off its initial values, and the plain one with the same weights."""
    network = AttentionTCN(leads, CLASSES, **options).to(dtype).eval()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.3 * parameter.abs().mean() + 0.01))
        # Nearly uniform attention would hide mistakes in it.
        network.query.weight.mul_(4)
    plain = PlainTCN(leads, CLASSES, **options).to(dtype).eval()
    plain.copy_weights(network)
    return network, plain


def precision(dtype):
    return torch.autocast("cpu", dtype=torch.bfloat16, enabled=dtype == torch.bfloat16)


def losses(logits):
    return F.cross_entropy(logits, torch.arange(len(logits)) % CLASSES, reduction="none")


def logits_and_gradients(network, signal, dtype=None):
    signal = signal.clone().requires_grad_()
    with precision(dtype):
        logits = network(signal)
    d_signal, *gradients = torch.autograd.grad(losses(logits).sum(), [signal, *network.parameters()])
    return [
        logits,
        d_signal,
        *(map(in_plain_layout, gradients) if isinstance(network, AttentionTCN) else gradients),
    ]


def one_example_at_a_time(plain, signal):
    rows = [
        torch.autograd.grad(loss, list(plain.parameters()), retain_graph=True)
        for loss in losses(plain(signal))
    ]
    # Moving the taps is its own inverse.
    return [torch.stack([in_plain_layout(row) for row in column]) for column in zip(*rows, strict=True)]


def assert_all_close(found, expected, dtype=torch.float64):
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        error = (ours.double().flatten() - theirs.double().flatten()).norm()
        assert error <= TOLERANCE[dtype] * theirs.norm() + 1e-13, f"tensor {index}"


class FixedDropout(nn.Module):
    def __init__(self, factors):
        super().__init__()
        self.factors = factors

    def forward(self, inputs):
        return inputs * self.factors


def share_dropout(network, plain):
    """Make the plain network drop whatever the network's next pass drops."""
    network.train()
    for ours, theirs in zip(network.blocks, plain.blocks, strict=True):
        for layer, twin in ((ours.first, theirs.first), (ours.second, theirs.second)):

            def share(layer, _, outputs, twin=twin):
                twin[-1] = FixedDropout((outputs > 0).permute(1, 2, 0).double() / (205 / 256))

            layer.register_forward_hook(share)


@pytest.mark.usefixtures("every_path")
@pytest.mark.parametrize(("shape", "options"), SHAPES)
def test_logits_gradients_and_attention_equal_the_plain_networks(shape, options):
    network, plain = twins(shape[1], options)
    signal = torch.randn(shape, dtype=torch.float64)
    assert_all_close(logits_and_gradients(network, signal), logits_and_gradients(plain, signal))
    torch.testing.assert_close(network.attention(signal), plain.attention(signal))


@pytest.mark.usefixtures("every_path")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_working_precisions_stay_close_to_the_plain_network(dtype):
    network, plain = twins(1, {}, torch.float32)
    signal = torch.randn(3, 1, 300)
    found = logits_and_gradients(network, signal, dtype)
    assert_all_close(found, logits_and_gradients(plain, signal), dtype)
    assert {tensor.dtype for tensor in found} == {torch.float32}
    with precision(dtype):
        attention = network.attention(signal)
    assert_all_close([attention], [plain.attention(signal)], dtype)
    torch.testing.assert_close(attention.sum(1), torch.ones(3))


@pytest.mark.usefixtures("every_path")
def test_training_equals_the_plain_network_under_the_same_dropout():
    network, plain = twins(2, SMALL)
    signal = torch.randn(3, 2, 61, dtype=torch.float64)
    undropped = network(signal)
    share_dropout(network, plain)
    found = logits_and_gradients(network, signal)
    assert_all_close(found, logits_and_gradients(plain, signal))
    assert not torch.allclose(found[0], undropped)


@pytest.mark.usefixtures("every_path")
@pytest.mark.parametrize("rate", [0.05, 0.2, 0.5])
def test_dropout_is_independent_unbiased_and_at_the_given_rate(rate):
    layer = tcn_layers.CausalConvolution(1, 32, 3, 2, rate)
    nn.init.ones_(layer.bias)
    outputs, again = (layer(torch.zeros(301, 32, 1)).detach() for _ in range(2))
    dropped = outputs == 0
    assert dropped.float().mean() == pytest.approx(rate, abs=0.005)
    assert outputs.mean() == pytest.approx(1, abs=0.006)
    for other in (again == 0, *(dropped.roll(1, axis) for axis in range(3))):
        assert (dropped & other).float().mean() == pytest.approx(rate**2, abs=0.005)


@pytest.mark.parametrize("rate", [-0.1, 1.0])
def test_impossible_dropout_is_refused(rate):
    with pytest.raises(ValueError, match="dropout"):
        AttentionTCN(1, CLASSES, dropout=rate)


def test_blocks_are_causal():
    blocks = nn.Sequential(*AttentionTCN(1, CLASSES, filters=8).blocks).double().eval()
    steps = torch.randn(300, 2, 1, dtype=torch.float64)
    changed = steps.clone()
    changed[170:] += 1
    difference = (blocks(steps) - blocks(changed)).abs()
    assert difference[:170].max() < 1e-12
    assert difference[170].max() > 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_torch_seed_decides_everything(dtype):
    network = AttentionTCN(1, CLASSES, **SMALL)
    signal = torch.randn(4, 1, 90)

    def run(seed):
        torch.manual_seed(seed)
        return logits_and_gradients(network, signal, dtype)

    first, other, again = run(1), run(2), run(1)
    assert all(map(torch.equal, first, again, strict=True))
    assert not torch.equal(first[0], other[0])


def test_passes_and_instances_do_not_disturb_each_other():
    network = AttentionTCN(1, CLASSES, **SMALL)
    signal = torch.randn(4, 1, 90)
    torch.manual_seed(1)
    expected = logits_and_gradients(network, signal)[2:]
    torch.manual_seed(1)
    loss = losses(network(signal)).sum()
    network(-signal)
    logits_and_gradients(copy.deepcopy(network), 2 * signal)
    found = torch.autograd.grad(loss, list(network.parameters()))
    assert_all_close(map(in_plain_layout, found), expected, torch.float32)


def test_a_length_first_seen_in_inference_mode_can_be_trained_on():
    network, plain = twins(1, SMALL)
    signal = torch.randn(2, 1, 83, dtype=torch.float64)
    with torch.inference_mode():
        torch.testing.assert_close(network(signal), plain(signal))
    assert_all_close(logits_and_gradients(network, signal), logits_and_gradients(plain, signal))


def test_an_empty_batch_gives_empty_results():
    network = AttentionTCN(2, CLASSES, **SMALL)
    signal = torch.zeros(0, 2, 40)
    logits, *gradients = logits_and_gradients(network, signal)
    assert logits.shape == (0, CLASSES)
    assert not any(gradient.any() for gradient in gradients)
    assert network.attention(signal).shape == (0, 40)
    shapes = [gradient.shape for gradient in network.example_gradients([signal], losses)]
    assert shapes == [(0, *parameter.shape) for parameter in network.parameters()]


def test_the_state_is_the_published_number_of_float32_parameters():
    network = AttentionTCN(1, CLASSES)
    network(torch.zeros(1, 1, 300))
    state = network.state_dict()
    assert list(state) == [name for name, _ in network.named_parameters()]
    assert {tensor.dtype for tensor in state.values()} == {torch.float32}
    assert sum(tensor.numel() for tensor in state.values()) == pytest.approx(875_000, rel=0.01)


@pytest.mark.usefixtures("every_path")
@pytest.mark.parametrize(("shape", "options"), SHAPES)
def test_example_gradients_equal_a_loop_over_the_plain_network(shape, options):
    network, plain = twins(shape[1], options)
    signal = torch.randn(shape, dtype=torch.float64)
    share_dropout(network, plain)
    found = network.example_gradients([signal], losses)
    assert_all_close(found, one_example_at_a_time(plain, signal))
    for gradient, parameter in zip(found, network.parameters(), strict=True):
        assert gradient.shape == (len(signal), *parameter.shape)
        assert not gradient.requires_grad
        assert parameter.grad is None


@pytest.mark.usefixtures("every_path")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_example_gradients_in_working_precisions(dtype):
    network, plain = twins(1, {}, torch.float32)
    signal = torch.randn(2, 1, 300)
    with precision(dtype):
        found = network.example_gradients([signal], losses)
    assert_all_close(found, one_example_at_a_time(plain, signal), dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_examples_gradient_ignores_the_rest_of_its_batch(dtype):
    network, _ = twins(1, SMALL, torch.float32)
    signal = torch.randn(3, 1, 90)
    changed = signal.clone()
    changed[1] *= 1000
    with precision(dtype):
        before, after = (network.example_gradients([batch], losses) for batch in (signal, changed))
    assert all(torch.equal(one[::2], other[::2]) for one, other in zip(before, after, strict=True))
