"""The model to beat: a causal language model, fine-tuned in full on the same corpus.

A sentence is written after its label, as "positive\\n…". Without a requested label one is drawn as
often as it occurs in training, so no training step is spent on a null class.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationConfig, LogitsProcessorList

from ldlm_core import storage
from ldlm_core.batching import TrainingOrder, batches_by_length, pad_tokens
from ldlm_core.config import Config
from ldlm_core.data.corpus import Corpus, collapse_spaces, join_punctuation
from ldlm_core.diffusion.noise import derive_seed, seeded
from ldlm_core.errors import RunError
from ldlm_core.generation import Generated, redrawing_empty
from ldlm_core.hardware import Compute, send
from ldlm_core.latents.decoding import DrawFromNucleus
from ldlm_core.pretrained import Pretrained
from ldlm_core.progress import Progress

BATCH_SIZE, WARM_UP_SHARE, TOP_P = 16, 0.05, 0.95
VALIDATION_SENTENCES = 256


class Baseline:
    """It generates as a `TextModel` does, through the same `transformers.generate`."""

    def __init__(
        self,
        pretrained: Pretrained,
        corpus: Corpus,
        labels: Sequence[str],
        config: Config,
        compute: Compute,
    ) -> None:
        self.labels, self.compute = tuple(labels), compute
        self._corpus, self._config, self._revision = corpus, config, pretrained.revision
        model, self._tokenizer = pretrained.load_causal()
        self._model, self._end = compute.place(model), self._tokenizer.eos_token_id
        model.generation_config = GenerationConfig(eos_token_id=self._end, pad_token_id=self._end)
        # `generate` hands the head a slice of the prefix's states. For that, torch would copy the
        # head's whole weight once for each sentence.
        model.get_output_embeddings().register_forward_pre_hook(lambda _, x: x[0].contiguous())
        self._training_labels = self._labels_of(corpus.train)

    def train_for(self, seconds: float) -> Mapping[str, Any]:
        """Fine-tune, or take the weights from the cache. Returns notes on the training."""
        config = self._config
        inputs = [self._revision, self._corpus.fingerprint, self._training_labels, seconds]
        key = storage.key_of(
            [*inputs, config.baseline_learning_rate, config.max_length, config.seed]
        )
        path = storage.cache_dir() / "baselines" / key / "weights.safetensors"
        with storage.locked(path.parent):
            if not path.exists():
                notes = self.fine_tune(lambda steps, elapsed: elapsed / max(seconds, 1e-3))
                storage.write_tensors(path, dict(self._model.named_parameters()), notes)
        weights, notes = storage.read_tensors(path, "Delete it, and it will be trained again")
        self._model.load_state_dict(weights, strict=False)  # a tied weight is stored once
        self._model.to(self.compute.dtype)
        return notes

    def fine_tune(self, share_done: Callable[[int, float], float]) -> dict[str, Any]:
        """Until `share_done(steps, seconds)` reaches 1. The rate's schedule follows that share."""
        config, compute, model = self._config, self.compute, self._model
        sentences = self._sentences(self._corpus.train)
        lengths = np.array([len(prefix) + len(ids) for prefix, ids in sentences])
        order = TrainingOrder(lengths, min(BATCH_SIZE, len(sentences)), config.seed)
        optimiser = torch.optim.AdamW(model.train().requires_grad_().parameters(), fused=True)
        progress, start = Progress("Fine-tuning the baseline, %", 100), compute.clock()
        steps, share = 0, 0.0
        while share < 1:
            optimiser.param_groups[0]["lr"] = config.baseline_learning_rate * _rate_factor(share)
            with seeded(derive_seed(config.seed, steps), compute.device):
                self._loss([sentences[row] for row in order.rows(steps)])
            if not nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True).isfinite():
                raise RunError("The baseline's loss was not finite. Lower baseline_learning_rate.")
            optimiser.step()
            optimiser.zero_grad()
            steps, seconds = steps + 1, compute.clock() - start
            share = share_done(steps, seconds)
            progress.advance(min(100, int(100 * share)) - progress.done)
        model.eval().requires_grad_(False)
        held_out = self._corpus.validation.sample(frac=1, random_state=0)[:VALIDATION_SENTENCES]
        loss = self._loss(self._sentences(held_out)).item()
        return {"steps": steps, "seconds": round(seconds, 2), "validation_loss": loss}

    def generate(
        self,
        n: int,
        label: str | None,
        seed: int,
        config: Config,
        on_batch: Callable[[int], None] = lambda sentences: None,
    ) -> Generated:
        def write(seeds: Sequence[int], report: Callable[[int], None]) -> list[str]:
            wanted = [label or self._draw_label(seed) for seed in seeds]
            texts: dict[int, str] = {}
            size = max(1, 2 * self.compute.batch_tokens // config.max_length)
            for own in dict.fromkeys(wanted):
                rows = [row for row, other in enumerate(wanted) if other == own]
                for batch in (rows[start : start + size] for start in range(0, len(rows), size)):
                    written = self._continue(self._prefix(own), [seeds[row] for row in batch])
                    texts.update(zip(batch, written, strict=True))
                    report(len(batch))
            return [texts[row] for row in range(len(seeds))]

        return redrawing_empty(write, n, seed, on_batch)

    def _continue(self, prefix: list[int], seeds: Sequence[int]) -> list[str]:
        ids = send(torch.tensor([prefix] * len(seeds)), self.compute.device)
        longest = len(prefix) + self._config.max_length
        draw = DrawFromNucleus(TOP_P, [derive_seed(seed) for seed in seeds], longest, self._end)
        written = self._model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            logits_processor=LogitsProcessorList([draw]),
            do_sample=False,
            max_length=longest,
        )
        texts = self._tokenizer.batch_decode(written[:, len(prefix) :], skip_special_tokens=True)
        return [join_punctuation(collapse_spaces(text)) for text in texts]

    def _loss(self, sentences: Sequence[tuple[list[int], list[int]]]) -> Tensor:
        """Cross-entropy for each token after the prefix. In training, adds its gradients."""
        compute, count = self.compute, sum(len(ids) for _, ids in sentences)
        lengths = [len(prefix) + len(ids) for prefix, ids in sentences]
        total = torch.zeros((), device=compute.device)
        for rows in batches_by_length(lengths, compute.batch_tokens):
            ids, mask = pad_tokens([sentences[row][0] + sentences[row][1] for row in rows])
            prefixes = torch.tensor([len(sentences[row][0]) for row in rows])
            scored = mask & (torch.arange(ids.shape[1]) >= prefixes[:, None])
            targets = send(ids.where(scored, -100)[:, 1:].flatten(), compute.device)
            with compute.autocast():  # padding is on the right, where a causal model never looks
                logits = self._model(send(ids[:, :-1], compute.device), use_cache=False).logits
                loss = F.cross_entropy(logits.flatten(0, 1), targets, reduction="sum") / count
            if self._model.training:
                loss.backward()
            total += loss.detach()
        return total

    def _sentences(self, split: pd.DataFrame) -> list[tuple[list[int], list[int]]]:
        """Each row's prefix, and its tokens with an end mark."""
        limit = {"truncation": True, "max_length": self._config.max_length - 1}
        texts = self._tokenizer(split["text"].tolist(), add_special_tokens=False, **limit)
        prefixes = {label: self._prefix(label) for label in (None, *self.labels)}
        rows = zip(self._labels_of(split), texts["input_ids"], strict=True)
        return [(prefixes[label], [*ids, self._end]) for label, ids in rows]

    def _labels_of(self, split: pd.DataFrame) -> list[str | None]:
        return [label if self.labels else None for label in split["label"]]

    def _prefix(self, label: str | None) -> list[int]:
        bos = self._tokenizer.bos_token_id
        words = self._tokenizer(f"{label}\n" if label else "", add_special_tokens=False)
        return [self._end if bos is None else bos, *words["input_ids"]]

    def _draw_label(self, seed: int) -> str | None:
        return self._training_labels[np.random.default_rng(seed).integers(len(self._corpus.train))]


def _rate_factor(share: float) -> float:
    """Warm-up and cosine decay, over a run whose number of steps isn't known beforehand."""
    return min(1, 0.1 + share / WARM_UP_SHARE) * (1 + math.cos(math.pi * share)) / 2
