import copy

import pytest
import torch
from simulated_gpu import simulated_gpu
from torch import nn
from transformers.pytorch_utils import Conv1D

from ldlm_core import InputError, RunError
from ldlm_core.models import device
from ldlm_core.models.device import Compute, _notice_unseen_gpu


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [({"avx512_f": True}, "fp32"), ({"avx512_bf16": True}, "bf16"), ({"amx_bf16": True}, "bf16")],
)
def test_bf16_is_chosen_only_where_the_cpu_has_it(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert Compute.choose("cpu", "auto").precision == precision


def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="device='auto'"):
        Compute.choose("cuda:99")


def test_out_of_memory_names_the_setting_to_lower():
    compute = Compute.choose("cpu", "auto")
    with pytest.raises(RunError, match="Lower batch_tokens"), compute.explaining_memory():
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), compute.explaining_memory():
        torch.ones(2) + torch.ones(3)


@pytest.mark.parametrize(
    "words", ["DefaultCPUAllocator: not enough memory: you tried", "MPS backend out of memory"]
)
def test_other_systems_words_for_it_are_known(words):
    with (
        pytest.raises(RunError, match="Lower batch_tokens"),
        Compute.choose("cpu").explaining_memory(),
    ):
        raise RuntimeError(words)


def test_a_card_that_this_build_cant_run_is_refused(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    with simulated_gpu():
        torch.backends.cuda.enable_cudnn_sdp(True)
        assert Compute.choose("auto").device.type == "cuda"
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        monkeypatch.setattr(torch, "ones", no_kernel)
        with pytest.raises(InputError, match=r"no kernel image.*Install a build"):
            Compute.choose("auto")


def test_a_job_that_cant_use_the_gpu_it_was_given_stops(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(InputError, match="was given a GPU"):
        Compute.choose("auto")
    assert Compute.choose("cpu").device.type == "cpu"


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_machines_unusable_gpu_is_noticed_unless_hidden(monkeypatch, caplog, is_hidden):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if not is_hidden:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    _notice_unseen_gpu.cache_clear()
    assert Compute.choose("auto").device.type == "cpu"
    assert ("runs on the CPU" in caplog.text) != is_hidden


@pytest.fixture
def as_with_avx512(monkeypatch):
    monkeypatch.setattr(device, "_HAS_AVX512", True)


@pytest.mark.parametrize("shape", [(3, 40), (300, 40), (20, 15, 40)])
def test_rerouted_layers_give_pytorchs_values_and_gradients(shape, as_with_avx512, monkeypatch):
    torch.manual_seed(0)
    stock = nn.Sequential(nn.Linear(40, 48), Conv1D(36, 48), nn.Linear(36, 32, bias=False))
    stock[2].requires_grad_(False)  # the gradient must cross a frozen layer too
    passes, backward = [], device._Linear.backward
    monkeypatch.setattr(device._Linear, "backward", lambda *own: passes.append(1) or backward(*own))
    rerouted = copy.deepcopy(stock)
    device.use_onednn(rerouted)
    x = torch.randn(shape)
    torch.testing.assert_close(rerouted(x), stock(x))
    for model in (stock, rerouted):
        model(x).square().mean().backward()
    for ours, theirs in zip(rerouted[:2].parameters(), stock[:2].parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    assert len(passes) == (3 if x[..., 0].numel() >= 256 else 0)  # which went through oneDNN


def test_a_copy_of_a_rerouted_model_uses_its_own_weights(as_with_avx512):
    layer = nn.Linear(40, 32, bias=False)
    device.use_onednn(layer)
    average = copy.deepcopy(layer)
    nn.init.zeros_(average.weight)
    assert not average(torch.ones(300, 40)).any()
    assert layer(torch.ones(300, 40)).any()


def test_a_few_tokens_get_the_same_product():
    layer, x = torch.nn.Linear(12, 20).requires_grad_(False), torch.randn(4, 2, 12)
    expected = layer(x)
    device.use_onednn(layer)
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize("has_avx512", [True, False])
def test_even_one_thread_goes_through_onednn_but_only_with_avx512(monkeypatch, has_avx512):
    monkeypatch.setattr(device, "_HAS_AVX512", has_avx512)
    layer, threads = nn.Linear(64, 64).requires_grad_(False), torch.get_num_threads()
    device.use_onednn(layer)
    torch.set_num_threads(1)
    with torch.profiler.profile() as profile:
        layer(torch.ones(512, 64))
    torch.set_num_threads(threads)
    used = {event.name for event in profile.events()}
    assert ("aten::mkldnn_convolution" in used) == (
        has_avx512 and torch.backends.mkldnn.is_available()
    )
