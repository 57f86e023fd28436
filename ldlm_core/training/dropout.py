"""Dropout that doesn't depend on `batch_tokens`.

Masks are drawn for the parts that a batch has at the device's usual `batch_tokens`. A smaller part
draws the masks of the usual one that it lies in, from the same state, and takes its own rows.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ldlm_core.denoisers import cheap_dropout
from ldlm_core.diffusion import Diffusion, Window


class WholePartDropout:
    """Wraps the steps of one batch, whose parts come in their order."""

    def __init__(self, device: torch.device) -> None:
        self._random = torch.get_device_module(device) if device.type != "cpu" else torch
        self._device, self._state = device, torch.empty(0)

    def as_in_whole(self, diffusion: Diffusion, window: Window | None) -> Diffusion:
        if window is None:
            return diffusion
        on = () if self._random is torch else (self._device,)
        if window.rows.start == 0:
            self._state = self._random.get_rng_state(*on)
        self._random.set_rng_state(self._state, *on)
        return replace(diffusion, denoiser=_Windowed(diffusion.denoiser, window))


class _Windowed(nn.Module):
    def __init__(self, denoiser: nn.Module, window: Window) -> None:
        super().__init__()
        self.denoiser, self._window = denoiser, window

    def forward(
        self, z: Tensor, t: Tensor, mask: Tensor, labels: Tensor, estimate: Tensor | None
    ) -> Tensor:
        length, padding = z.shape[1], (0, 0, 0, self._window.length - z.shape[1])
        padded = None if estimate is None else F.pad(estimate, padding)
        with _OwnRows(self._window):
            x = self.denoiser(F.pad(z, padding), t, F.pad(mask, padding[2:]), labels, padded)
        return x[:, :length]


class _OwnRows(TorchFunctionMode):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self._window = window

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (F.dropout, cheap_dropout):
            return self._dropped(args[0], lambda ones: func(ones, *args[1:], **kwargs))
        if func is F.scaled_dot_product_attention and len(args) == 5 and args[4] and not kwargs:
            query, key, value, bias, rate = args
            logits = query @ key.mT * query.shape[-1] ** -0.5
            weights = (logits if bias is None else logits + bias).softmax(-1)
            return self._dropped(weights, partial(F.dropout, p=rate)) @ value
        return func(*args, **kwargs)

    def _dropped(self, x: Tensor, dropout: Callable[[Tensor], Tensor]) -> Tensor:
        return x * dropout(x.new_ones(self._window.sentences, *x.shape[1:]))[self._window.rows]
