"""Decoder tuning: LoRA that learns to write a sentence from a damaged copy of its latent."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ldlm_core import storage
from ldlm_core.adaptation import adapters
from ldlm_core.adaptation.corruption import Corruption
from ldlm_core.batching import Rows, TrainingOrder, batches_by_length
from ldlm_core.diffusion.noise import derive_seed, seeded
from ldlm_core.diffusion.training import rate_factor
from ldlm_core.errors import RunError
from ldlm_core.hardware import send
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.cache import Normaliser, cache_folder, cached_latents
from ldlm_core.latents.updates import Updates
from ldlm_core.progress import Progress

RANK, BATCH_SIZE, LEARNING_RATE, WARM_UP_SHARE = 16, 16, 1e-3, 0.05
_RECIPE_VERSION = 1  # in the cache's key: raise it with any change to what is learnt
_LOSS_READINGS = 10


def tuned_decoder(
    autoencoder: Autoencoder,
    texts: Sequence[str],
    normaliser: Normaliser,
    corrupt: Corruption,
    corruption_key: str,
    steps: int,
) -> tuple[Updates, Mapping[str, Any]]:
    """The adapters and notes on their training, from a cache that runs share.

    `corruption_key` stands for `corrupt` in the cache's key. No run's seed enters it.
    """
    inputs = {
        "recipe": _RECIPE_VERSION,
        "latents": cache_folder(autoencoder, texts).name,
        "normaliser": storage.tensors_digest(vars(normaliser)),
    }
    key = storage.key_of({**inputs, "corruption": corruption_key, "steps": steps})
    path = storage.cache_dir() / "decoders" / key / "decoder.safetensors"
    with storage.locked(path.parent):
        if not path.exists():
            storage.write_tensors(path, *_Tuner(autoencoder, texts, normaliser, corrupt).run(steps))
    return storage.read_tensors(path, "Delete it, and the decoder will be tuned again")


class _Tuner:
    def __init__(
        self,
        autoencoder: Autoencoder,
        texts: Sequence[str],
        normaliser: Normaliser,
        corrupt: Corruption,
    ) -> None:
        self._texts, self._normaliser, self._corrupt = texts, normaliser, corrupt
        self._compute = autoencoder.compute
        self._cache = cached_latents(autoencoder, texts, "Encoding")
        self._live = autoencoder.trainable_copy()
        layers = adapters.decoder_layers(self._live.model)
        with seeded(0, self._compute.device):
            self._weights = adapters.attach_lora(self._live.model, layers, RANK)

    def run(self, steps: int) -> tuple[Updates, dict[str, Any]]:
        weights, warm_up = list(self._weights.values()), int(WARM_UP_SHARE * steps)
        optimiser = torch.optim.AdamW(weights, fused=True)
        order = TrainingOrder(self._cache.lengths, min(BATCH_SIZE, len(self._texts)), seed=0)
        progress, start, losses = Progress("Tuning the decoder", steps), time.monotonic(), []
        for step in range(steps):
            with seeded(derive_seed(step), self._compute.device):
                losses.append(self._backward(order.rows(step)))
            nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * rate_factor(step, warm_up, steps)
            optimiser.step()
            optimiser.zero_grad()
            progress.advance()
        if not nn.utils.get_total_norm(weights).isfinite():
            raise RunError("The decoder's loss was not finite. Set precision='fp32'.")
        readings = [part.mean().item() for part in torch.stack(losses).chunk(_LOSS_READINGS)]
        return self._weights, {"seconds": round(time.monotonic() - start, 2), "losses": readings}

    def _backward(self, rows: Rows) -> Tensor:
        """Add one batch's gradients, in parts that fit the device. Returns its mean loss."""
        compute = self._compute
        latents, mask = (send(tensor, compute.device) for tensor in self._cache.read(rows))
        damaged = self._normaliser.restore(self._corrupt(self._normaliser.normalise(latents), mask))
        sentences = self._live.tokenize([self._texts[row] for row in rows])
        total = torch.zeros((), device=compute.device)
        for part in batches_by_length(self._cache.lengths[rows], compute.batch_tokens):
            own = send(torch.from_numpy(part), compute.device)
            with compute.autocast():
                losses = self._live.decoder_loss(
                    damaged[own], mask[own], [sentences[i] for i in part]
                )
            loss = losses.sum() / len(rows)
            loss.backward()
            total += loss.detach()
        return total
