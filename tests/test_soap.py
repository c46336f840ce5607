"""SOAP's turn of axes helps where inputs move together, and leaves the layers as they were."""

import copy

import pytest
import torch
from torch import nn

from bridgelab.training.soap import soap


def fitted(layer, optimiser, inputs, targets, steps):
    for step in steps:
        optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
        optimiser.zero_grad()
        loss = (layer(inputs) - targets).square().mean()
        loss.backward()
        optimiser.step()
    return loss.item()


def problem(turned):
    """Eight nearly equal inputs, whose small differences are the answer."""
    torch.manual_seed(0)
    differences = torch.randn(256, 8)
    inputs = 8 * torch.randn(256, 1) + differences
    layer = nn.Linear(8, 7, bias=False)
    optimiser = torch.optim.AdamW(layer.parameters(), betas=(0.9, 0.99), weight_decay=0)
    if turned:
        soap(optimiser)
    return layer, optimiser, inputs, differences.diff()


def test_it_finds_small_differences_sooner_than_adamw():
    assert fitted(*problem(True), range(300)) < fitted(*problem(False), range(300)) / 30


def test_a_saved_optimiser_goes_on_exactly():
    layer, optimiser, *data = problem(True)
    fitted(layer, optimiser, *data, range(70))
    twin, resumed, *_ = problem(True)
    twin.load_state_dict(layer.state_dict())
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    fitted(layer, optimiser, *data, range(70, 140))
    fitted(twin, resumed, *data, range(70, 140))
    assert torch.equal(layer.weight, twin.weight)


@pytest.mark.parametrize("inputs", [5, 400])  # the second is too wide to be turned
def test_with_no_learning_rate_a_convolution_stays_as_it_is(inputs):
    torch.manual_seed(0)
    layer = nn.Conv1d(inputs, 4, 3)
    before = layer.weight.detach().clone()
    soap(optimiser := torch.optim.AdamW(layer.parameters(), lr=0))
    for _ in range(100):
        optimiser.zero_grad()
        layer(torch.randn(2, inputs, 6)).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(layer.weight, before, atol=1e-4, rtol=0)
