import pytest
import torch
from simulated_gpu import simulated_gpu

from ldlm_core import Config, InputError, RunError
from ldlm_core.experiment.parts import choose_compute
from ldlm_core.runtime.device import Compute, _notice_unseen_gpu


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [({"avx512_f": True}, "fp32"), ({"avx512_bf16": True}, "bf16"), ({"amx_bf16": True}, "bf16")],
)
def test_bf16_is_chosen_only_where_the_cpu_has_it(monkeypatch, capabilities, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert choose_compute(Config(device="cpu")).precision == precision


def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="device='auto'"):
        choose_compute(Config(device="cuda:99"))


def test_out_of_memory_names_the_setting_to_lower():
    compute = choose_compute(Config(device="cpu"))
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


@pytest.mark.parametrize(("visible", "is_noticed"), [("0", True), ("", False)])
def test_a_gpu_job_that_falls_to_the_cpu_says_so(monkeypatch, caplog, visible, is_noticed):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    _notice_unseen_gpu.cache_clear()
    assert Compute.choose("auto").device.type == "cpu"
    assert ("runs on the CPU" in caplog.text) == is_noticed
