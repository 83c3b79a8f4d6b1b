import pytest
import torch
from lion_pytorch import Lion

from mmpretrain_mambacnn.errors import UserError
from mmpretrain_mambacnn.models import DynamicFusion


def record_mlp_inputs(neck, cnn, mamba):
    """Return the CNN and Mamba features that reach the MLP of Eq. 10."""
    inputs = []
    neck.mlp.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments))
    neck([features[..., None, None] for features in (cnn, mamba)])
    return inputs[-1].split(neck.in_channels, 1)


def test_returned_features_carry_the_branch_weights():
    neck = DynamicFusion((6, 4), 5)
    first = neck([torch.randn(3, 6, 2, 2), torch.randn(3, 4, 5, 5)])
    expected = neck.branch_weights
    neck([torch.randn(1, 6, 2, 2), torch.randn(1, 4, 5, 5)])
    assert first.branch_weights.shape == (3, 2)
    assert torch.equal(first.branch_weights, expected)


@pytest.mark.parametrize(("scale_gate", "low", "high"), [(False, 0.999, 1.0), (True, 0.5, 0.8)])
def test_scaled_gate_does_not_saturate_in_a_lion_warmup(scale_gate, low, high):
    torch.manual_seed(0)
    neck = DynamicFusion((1280, 256), 8, attention=False, scale_gate=scale_gate)
    optimizer = Lion(neck.gate.parameters(), lr=2e-4)
    maps = [torch.rand(4, 1280, 1, 1), torch.rand(4, 256, 1, 1)]
    for _ in range(50):
        optimizer.zero_grad()
        logits = neck.gate(torch.cat(maps, 1).flatten(1))
        (logits[:, 1] - logits[:, 0]).sum().backward()  # Every step favors the CNN.
        optimizer.step()
    assert low < neck(maps).branch_weights[:, 0].mean() <= high


def test_branches_are_dropped_and_swapped_at_their_rates_in_training_only():
    torch.manual_seed(0)
    rates = dict(branch_drop_rates=(0.3, 0.1), branch_swap_rates=(0.2, 0.05))
    neck = DynamicFusion((2, 3), 4, attention=False, **rates)
    branches = torch.rand(20_000, 2) + 1, torch.rand(20_000, 3) + 1

    pairs = list(zip(record_mlp_inputs(neck, *branches), branches, strict=True))
    is_dropped = [(actual == 0).all(1) for actual, _ in pairs]
    is_swapped = [(actual == original.roll(1, 0)).all(1) for actual, original in pairs]
    changes = torch.stack(is_dropped + is_swapped).float()
    assert changes.mean(1).tolist() == pytest.approx([0.3, 0.1, 0.2, 0.05], abs=0.01)
    assert changes.sum(0).max() == 1
    torch.testing.assert_close(record_mlp_inputs(neck.eval(), *branches), branches)


@pytest.mark.parametrize(("name", "index"), [("cnn", 0), ("mamba", 1)])
def test_disabled_branch_is_zeroed(name, index):
    neck = DynamicFusion((2, 3), 4, attention=False, disabled_branch=name).eval()
    branches = torch.rand(5, 2), torch.rand(5, 3)
    actual = record_mlp_inputs(neck, *branches)
    assert not actual[index].any()
    assert torch.equal(actual[1 - index], branches[1 - index])


@pytest.mark.parametrize(
    "options",
    [
        dict(disabled_branch="both"),
        dict(branch_drop_rates=0.3),
        dict(branch_drop_rates=(-0.1, 0)),
        dict(branch_swap_rates=(0.6, 0.6)),
    ],
)
def test_invalid_option_is_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        DynamicFusion(**options)
