"""Decoder tuning: LoRA that learns to write a sentence from a damaged copy of its latent."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ldlm_core.latents.cache import cache_folder, cached_latents
from ldlm_core.latents.space import Normaliser
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime import storage
from ldlm_core.runtime.batching import Rows, TrainingOrder, batches_by_length
from ldlm_core.runtime.device import derive_seed, keeping_freed_memory, seeded, send
from ldlm_core.runtime.tensor_files import tensors_digest
from ldlm_core.training import finetune
from ldlm_core.training.corruption import Corruption
from ldlm_core.training.finetune import Updates
from ldlm_core.training.loop import Trainer, trained_once, warm_cosine

RANK, BATCH_SIZE, LEARNING_RATE, WARM_UP_SHARE = 16, 16, 1e-3, 0.05
_RECIPE_VERSION = 1  # in the cache's key: raise it with any change to what is learnt


def tuned_decoder(
    autoencoder: TokenSpace,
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
        "normaliser": tensors_digest(vars(normaliser)),
    }
    key = storage.key_of({**inputs, "corruption": corruption_key, "steps": steps})
    path = storage.cache_dir() / "decoders" / key / "decoder.safetensors"
    with keeping_freed_memory():
        return trained_once(
            path, lambda: _DecoderTrainer(autoencoder, texts, normaliser, corrupt, steps)
        )


class _DecoderTrainer(Trainer):
    stage, remedy = "Tuning the decoder", "Set precision='fp32'"

    def __init__(
        self,
        autoencoder: TokenSpace,
        texts: Sequence[str],
        normaliser: Normaliser,
        corrupt: Corruption,
        steps: int,
    ) -> None:
        self._texts, self._normaliser, self._corrupt = texts, normaliser, corrupt
        self._cache = cached_latents(autoencoder, texts, "Encoding")
        self._live = autoencoder.trainable_copy()
        layers = finetune.decoder_layers(self._live.model)
        with seeded(0, autoencoder.compute.device):
            self._weights = finetune.attach_lora(self._live.model, layers, RANK)
        weights = nn.ParameterList(self._weights.values())
        optimiser = torch.optim.AdamW(weights, LEARNING_RATE, fused=True)
        order = TrainingOrder(self._cache.lengths, BATCH_SIZE, seed=0)
        super().__init__(weights, {"optimiser": optimiser}, order, steps, autoencoder.compute)

    def step_seed(self) -> int:
        return derive_seed(self.steps_done)

    def rate_factor(self) -> float:
        return warm_cosine(self.steps_done, int(WARM_UP_SHARE * self.steps), self.steps)

    def outcome(self) -> tuple[Updates, Any]:
        losses = [reading["loss"] for reading in self.history]
        return self._weights, {"seconds": round(self.seconds, 2), "losses": losses}

    def backward(self, rows: Rows) -> Tensor:
        compute = self.compute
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
