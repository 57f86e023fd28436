"""The language model that reads text for MAUVE and perplexity."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.batching import batches_by_length, pad_tokens
from ldlm_core.hardware import Compute, send
from ldlm_core.pretrained import Pretrained
from ldlm_core.progress import Progress

Floats = NDArray[np.float32]


class Oracle:
    """Always in fp32, so that a score doesn't depend on the hardware's precision."""

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        architecture = pretrained.causal_architecture()
        self.name, self.revision, self._compute = pretrained.name, pretrained.revision, compute
        self._model, self._tokenizer = pretrained.load_causal()
        self._positions = getattr(architecture, "max_position_embeddings", 1024)
        bos = self._tokenizer.bos_token_id
        self._start = self._tokenizer.eos_token_id if bos is None else bos

    def features(self, texts: Sequence[str]) -> Floats:
        """[texts, width]: the last hidden state at the last token, with no start mark.

        An empty text is read as the start mark alone, so it counts instead of being dropped.
        """
        sentences = [ids or [self._start] for ids in self._tokenize(texts)]
        return self._read(sentences, self._last_state, "Oracle features")

    def surprise(self, texts: Sequence[str]) -> Floats:
        """[texts, 2]: each text's negative log-likelihood after a start mark, and its tokens."""
        sentences = [[self._start, *ids] for ids in self._tokenize(texts)]
        return self._read(sentences, self._surprise, "Oracle perplexity")

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer(
            list(texts), add_special_tokens=False, truncation=True, max_length=self._positions - 1
        )["input_ids"]

    @torch.no_grad()
    def _read(
        self, sentences: list[list[int]], reader: Callable[[Tensor, Tensor], Tensor], stage: str
    ) -> Floats:
        device, lengths = self._compute.device, [len(ids) for ids in sentences]
        self._compute.place(self._model)  # only now, to leave the device's memory to training
        progress = Progress(stage, sum(lengths))
        batches, readings = list(batches_by_length(lengths, self._compute.batch_tokens)), []
        for rows in batches:
            ids, mask = pad_tokens([sentences[row] for row in rows])
            readings.append(reader(send(ids, device), send(mask, device)).cpu())
            progress.advance(int(mask.sum()))
        return torch.cat(readings).numpy()[np.argsort(np.concatenate(batches))]

    # Padding is on the right, where a causal model never looks: neither reader needs to mask it.

    def _last_state(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self._model.base_model(input_ids=ids, use_cache=False).last_hidden_state
        return states[torch.arange(len(ids)), mask.sum(1) - 1]

    def _surprise(self, ids: Tensor, mask: Tensor) -> Tensor:
        logits = self._model(input_ids=ids, use_cache=False).logits  # [batch, length, vocabulary]
        targets = ids.roll(-1, dims=1).flatten()
        losses = F.cross_entropy(logits.flatten(0, 1), targets, reduction="none").view_as(ids)
        real = mask[:, 1:]
        return torch.stack([(losses[:, :-1] * real).sum(1), real.sum(1)], dim=1)


def sentence_perplexities(surprise: Floats) -> NDArray[np.float64]:
    """From `Oracle.surprise`. An empty text has none: NaN."""
    total, tokens = surprise.astype(np.float64).T
    return np.exp(total / np.where(tokens > 0, tokens, np.nan))


def perplexities(surprise: Floats) -> dict[str, float]:
    """The thesis's mean over sentences, and two summaries that one sentence can't wreck."""
    written = surprise[surprise[:, 1] > 0]
    names = ("perplexity", "perplexity_median", "perplexity_pooled")
    if not len(written):
        return dict.fromkeys(names, np.nan)
    each = sentence_perplexities(written)
    total, tokens = written.sum(0, dtype=np.float64)
    values = (each.mean(), np.median(each), np.exp(total / tokens))
    return dict(zip(names, map(float, values), strict=True))
