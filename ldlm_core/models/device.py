"""This module chooses the device, the precision and the fastest kernels there."""

import ctypes
import math
import os
import platform
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.errors import InputError, RunError, first_line, require_choice
from ldlm_core.models.progress import log

# A CPU is fastest while a batch's activations stay in its caches; a GPU needs to be kept full.
DEFAULT_BATCH_TOKENS = {"cpu": 2048, "mps": 2048, "cuda": 8192}
_LENGTH_MULTIPLE = 8
# These are PyTorch's messages on Linux and macOS, on Windows, and on Apple's GPUs.
_OUT_OF_MEMORY = re.compile("can't allocate memory|not enough memory|backend out of memory")
_GPU_REMEDY = "Install a CUDA build that suits the driver, or set device='cpu'."

Model = TypeVar("Model", bound=torch.nn.Module)


@dataclass(frozen=True)
class Compute:
    """This says where a run computes, in which precision, and in how large micro-batches."""

    device: torch.device
    precision: str  # "fp32" or "bf16"
    batch_tokens: int  # the most padded tokens in one forward pass
    through_onednn: bool  # whether fp32 linear layers run on oneDNN
    cuda_graphs: bool = False  # whether a GPU replays its steps; see `graphs.py`

    @classmethod
    def choose(
        cls,
        device: str | None,
        precision: str = "fp32",
        batch_tokens: int = 0,
        cuda_graphs: bool = False,
    ) -> "Compute":
        """Resolve the settings of these names. "auto" and 0 take what suits the hardware."""
        chosen = _choose_device(device or "auto")
        require_choice("precision", precision, ("auto", "fp32", "bf16"))
        if precision == "auto":
            precision = "bf16" if has_fast_bf16(chosen) else "fp32"
        batch_tokens = batch_tokens or DEFAULT_BATCH_TOKENS[chosen.type]
        return cls(chosen, precision, batch_tokens, _onednn_is_faster(chosen), cuda_graphs)

    @property
    def dtype(self) -> torch.dtype:
        """Return the dtype that weights are cast to for inference."""
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def replays(self) -> bool:
        """Say whether steps are replayed as CUDA graphs, where they can be."""
        return self.cuda_graphs and self.device.type == "cuda"

    @property
    def hardware(self) -> str:
        """Return the name of the GPU or CPU, for records."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        if self.device.type == "mps":
            return "Apple GPU"
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"{name}, {torch.get_num_threads()} threads"

    def padded_length(self, length: int) -> int:
        """Round a batch's length up on a GPU, so that training meets only a few shapes."""
        multiple = _LENGTH_MULTIPLE if self.device.type == "cuda" else 1
        return multiple * math.ceil(length / multiple)

    def has_room_for(self, size: int) -> bool:
        """Say whether a GPU can hold this many bytes of data, and still have room to train."""
        return self.device.type == "cuda" and 3 * size < torch.cuda.mem_get_info(self.device)[0]

    def place(self, model: Model, dtype: torch.dtype | None = None) -> Model:
        """Move a model to the device, and give it the fastest kernels there."""
        if self.through_onednn:
            use_onednn(model)
        return model.to(self.device, dtype)

    def autocast(self) -> torch.autocast:
        """Return the mixed-precision context for training, where the weights stay in fp32."""
        is_mixed, keeps_casts = self.precision == "bf16", not self.replays  # as graphs require
        return torch.autocast(self.device.type, torch.bfloat16, is_mixed, keeps_casts)

    def clock(self) -> float:
        """Wait for the device to finish its queued work, and return the time in seconds."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        if self.device.type == "mps":
            torch.mps.synchronize()
        return time.perf_counter()

    @contextmanager
    def explaining_memory(self) -> Iterator[None]:
        """Turn an out-of-memory error into a `RunError` that names the setting to lower."""
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
                raise RunError(
                    f"{self.device} ran out of memory. Lower batch_tokens (now "
                    f"{self.batch_tokens}), for example to {self.batch_tokens // 4}, and run "
                    "again: gradients are accumulated, so the experiment stays the same. If "
                    "that isn't enough, lower dim or layers."
                ) from error
            raise


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from returning freed memory to the system.

    Otherwise each training step would page in a gigabyte of logits and gradients again.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_above, map_above, most_maps = ctypes.CDLL(None), -1, -3, -4  # as in malloc.h
    libc.mallopt(most_maps, 0)
    libc.mallopt(trim_above, 2**31 - 1)
    try:
        yield
    finally:  # these are the values at which glibc's adaptive thresholds settle
        for option, value in ((most_maps, 65536), (map_above, 2**25), (trim_above, 2**26)):
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether bf16 runs in hardware. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a host tensor to the device without waiting for the device."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(name)):
        raise InputError(f"device={name!r} can't be used. Use auto, cpu, cuda, cuda:N or mps.")
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError(
            "device='mps' can't be used: PyTorch sees no Apple GPU. Use device='auto'."
        )
    if name == "auto" and not torch.cuda.is_available():
        # Slurm sets this variable for a job with GPUs, and a grid sets it for each cell.
        if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) not in (None, "", "-1"):
            raise InputError(
                f"This job was given a GPU (CUDA_VISIBLE_DEVICES={given}) that PyTorch "
                f"{torch.__version__} can't use. {_GPU_REMEDY}"
            )
        if given is None:
            _notice_unseen_gpu()
        name = "cpu"
    return torch.device(name) if name in ("cpu", "mps") else _working_gpu(name)


def _working_gpu(name: str) -> torch.device:
    index, found = int(name.partition(":")[2] or 0), torch.cuda.device_count()
    if index >= found:
        raise InputError(
            f"device={name!r} can't be used: PyTorch sees {found} CUDA devices. Use "
            "device='auto' or 'cpu', or install a CUDA build of PyTorch and its driver."
        )
    device = torch.device("cuda", index)
    try:  # PyTorch lists a card that it has no kernels for, and only warns
        torch.ones(1, device=device).sum().item()
    except RuntimeError as error:
        raise InputError(
            f"PyTorch {torch.__version__} can't compute on {device} ({first_line(error)}). Install "
            "a build that supports this card and its driver, or set device='cpu'."
        ) from None
    # cuDNN's attention plans anew for each shape, and batches by length have hundreds.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return device


@cache  # so that it warns only once
def _notice_unseen_gpu() -> None:
    if shutil.which("nvidia-smi"):
        log.warning(
            f"This machine seems to have a GPU that PyTorch {torch.__version__} can't use, so this "
            f"runs on the CPU. {_GPU_REMEDY}"
        )


# PyTorch sends an fp32 matrix product to Intel's MKL, which can leave an AMD CPU half idle, and a
# convolution to oneDNN, which doesn't. A 1 × 1 convolution is the same product: it needs no private
# operator and no second copy of the weights. So on AMD we run linear layers as convolutions.
_MANY_TOKENS = 256  # with fewer, rearranging the weights for oneDNN costs more than it saves
_FEW_TOKENS = range(2, 17)  # where MKL is twice as fast with the weight on the left
_NARROWEST = 32  # a layer as narrow as a LoRA adapter gains nothing
_ALIGNMENT = 64  # bytes
# Without it, MKL is as fast on a repeated shape, and twice as fast on GPT-2's changing ones.
_HAS_AVX512 = bool(torch.cpu.get_capabilities().get("avx512_f"))


def _onednn_is_faster(device: torch.device) -> bool:
    """Decide by the vendor, not by a timing, so that one machine always rounds in the same way."""
    name = str(torch.cpu.get_capabilities().get("cpu_name"))
    return device.type == "cpu" and "AMD" in name and torch.backends.mkldnn.is_available()


def use_onednn(model: nn.Module) -> None:
    """Run the model's linear layers on oneDNN, in place. Its classes and weights stay the same."""
    for layer in model.modules():
        # GPT-2's Conv1D is a linear layer that stores its weight transposed.
        is_linear = type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"
        if is_linear and "forward" not in vars(layer):  # or it has been placed before
            layer.forward = partial(_linear, layer)
    for weight in model.parameters():
        # A weight mapped from its file may start at any byte, which slows a small product.
        if weight.data_ptr() % _ALIGNMENT:
            weight.data = weight.data.clone()


def _linear(layer: Any, x: Tensor) -> Tensor:
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    tokens = x.shape[:-1].numel()
    few = tokens in _FEW_TOKENS and isinstance(layer, nn.Linear)
    many = tokens >= _MANY_TOKENS and _HAS_AVX512 and min(layer.weight.shape) >= _NARROWEST
    if not in_fp32 or not (few or many):
        return type(layer).forward(layer, x)
    if few:  # as when a few sentences are decoded
        product = (layer.weight @ x.reshape(tokens, -1).T).T.contiguous().view(*x.shape[:-1], -1)
        return product if layer.bias is None else product + layer.bias
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    return _Linear.apply(x.reshape(tokens, -1), weight, layer.bias).view(*x.shape[:-1], -1)


class _Linear(torch.autograd.Function):
    """This linear layer leaves its weight's gradient to MKL, where oneDNN can be far slower."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if context.needs_input_grad[1] else None, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs = context.saved_tensors, context.needs_input_grad
        return (
            onednn_linear(gradient.contiguous(), weight.T) if needs[0] else None,
            gradient.T @ x if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
        )


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear` of x [tokens, inputs], as a convolution."""
    image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)  # [1, in, tokens, 1]: a view
    # Dilation does nothing to one pixel, but without it a single thread would go back to MKL.
    product = F.conv2d(image, weight[:, :, None, None], bias, dilation=(1, 2))
    return product.permute(0, 2, 3, 1).reshape(len(x), -1)
