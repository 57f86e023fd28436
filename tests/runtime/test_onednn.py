import copy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from ldlm_core.runtime import device


@pytest.fixture(autouse=True)
def as_with_avx512(monkeypatch):
    monkeypatch.setattr(device, "_HAS_AVX512", True)


@pytest.mark.parametrize("shape", [(3, 8), (300, 8), (20, 15, 8)])
def test_rerouted_layers_give_pytorchs_values_and_gradients(shape):
    torch.manual_seed(0)
    stock = nn.Sequential(nn.Linear(8, 12), Conv1D(5, 12), nn.Linear(5, 4, bias=False))
    stock[1:].requires_grad_(False)  # only frozen layers are rerouted; the gradient crosses them
    rerouted = copy.deepcopy(stock)
    device.reroute(rerouted)
    x = torch.randn(shape)
    torch.testing.assert_close(rerouted(x), stock(x))
    for model in (stock, rerouted):
        model(x).square().mean().backward()
    for ours, theirs in zip(rerouted[0].parameters(), stock[0].parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


def test_a_copy_of_a_rerouted_model_uses_its_own_weights():
    layer = nn.Linear(8, 4, bias=False)
    device.reroute(layer)
    average = copy.deepcopy(layer)
    nn.init.zeros_(average.weight)
    assert not average(torch.ones(300, 8)).any()
    assert layer(torch.ones(300, 8)).any()


def test_a_few_tokens_get_the_same_product():
    layer, x = torch.nn.Linear(12, 20).requires_grad_(False), torch.randn(4, 2, 12)
    expected = layer(x)
    device.reroute(layer)
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize("has_avx512", [True, False])
def test_even_one_thread_goes_through_onednn_but_only_with_avx512(monkeypatch, has_avx512):
    monkeypatch.setattr(device, "_HAS_AVX512", has_avx512)
    layer, threads = nn.Linear(64, 64).requires_grad_(False), torch.get_num_threads()
    device.reroute(layer)
    torch.set_num_threads(1)
    with torch.profiler.profile() as profile:
        layer(torch.ones(512, 64))
    torch.set_num_threads(threads)
    used = {event.name for event in profile.events()}
    assert ("aten::mkldnn_convolution" in used) == (
        has_avx512 and torch.backends.mkldnn.is_available()
    )
