"""The language model that reads text for MAUVE and perplexity."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ldlm_core.evaluation.scores import Floats
from ldlm_core.runtime.batching import read_in_batches
from ldlm_core.runtime.causal import CausalModel
from ldlm_core.runtime.device import keeping_freed_memory


class Oracle(CausalModel):
    """Always in fp32, so that a score doesn't depend on the hardware's precision."""

    def features(self, texts: Sequence[str]) -> Floats:
        """[texts, width]: the last hidden state at the last token, with no start mark.

        An empty text is read as the start mark alone, so it counts instead of being dropped.
        """
        sentences = [ids or [self.start] for ids in self.token_ids(texts, self.positions - 1)]
        return self._read(sentences, self._last_state, "Oracle features")

    def surprise(self, texts: Sequence[str]) -> Floats:
        """[texts, 2]: each text's negative log-likelihood after a start mark, and its tokens."""
        sentences = [[self.start, *ids] for ids in self.token_ids(texts, self.positions - 1)]
        with keeping_freed_memory():
            return self._read(sentences, self._surprise, "Oracle perplexity")

    def _read(
        self, sentences: list[list[int]], read: Callable[[Tensor, Tensor], Tensor], stage: str
    ) -> Floats:
        self.compute.place(self.model)  # only now, to leave the device's memory to training
        # Smaller batches have less padding, and a token may have a vocabulary of logits.
        return read_in_batches(sentences, read, self.compute, stage, self.compute.batch_tokens // 4)

    def _last_state(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.model.base_model(input_ids=ids, use_cache=False).last_hidden_state
        return states[torch.arange(len(ids)), mask.sum(1) - 1]

    def _surprise(self, ids: Tensor, mask: Tensor) -> Tensor:
        real = mask[:, 1:]
        losses = self.token_losses(ids) if real.numel() else real.float()
        return torch.stack([(losses * real).sum(1), real.sum(1)], dim=1)
