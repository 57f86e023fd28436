"""A language model's scores for each row's next token, as rows branch and end."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from ldlm_core.runtime.batching import Rows
from ldlm_core.runtime.hardware import send


class NextTokens:
    """Of a causal model or, given encoder states [rows, length, width], an encoder-decoder."""

    def __init__(
        self, model: Any, states: Tensor | None = None, mask: Tensor | None = None
    ) -> None:
        self._model, self._cache, self._tokens_seen = model, cast(Any, None), 0
        self._source = [] if states is None or mask is None else [states.clone(), mask.long()]
        self._sentences = self._rows = np.arange(0)  # each row's sentence, and its own number

    def __call__(self, ids: Tensor) -> Tensor:
        """[rows, vocabulary] in fp32, for each row's tokens so far, [rows, written]."""
        new, self._tokens_seen = ids[:, self._tokens_seen :], ids.shape[1]
        self._rows = np.arange(len(ids))
        if self._cache is None:
            self._sentences = self._rows
        return self._logits(ids, new).float()

    def _logits(self, ids: Tensor, new: Tensor) -> Tensor:
        return self._read(ids, new).logits[:, -1]

    def _read(self, ids: Tensor, new: Tensor) -> Any:
        """The model's output for the `new` tokens, with which `ids` end."""
        if self._source:
            states, mask = self._source
            inputs = {"encoder_outputs": BaseModelOutput(states), "attention_mask": mask}
            inputs["decoder_input_ids"] = new
        else:
            inputs = {"input_ids": new, "attention_mask": torch.ones_like(ids)}
        output = self._model(**inputs, cache=self._cache, use_cache=True)
        self._cache = output.cache
        return output

    def follow(self, parents: Rows) -> None:
        """Row i goes on from row `parents[i]`. Only what differs is copied: the beams of one
        sentence already share their view of the encoder."""
        own = getattr(self._cache, "self_attention_cache", self._cache)
        _reorder(own, _Move(parents, self._rows, self._model.device))
        if self._source:
            move = _Move(parents, self._sentences, self._model.device)
            _reorder(self._cache.cross_attention_cache, move)
            self._source, self._sentences = list(map(move, self._source)), self._sentences[parents]


class _Move:
    """`tensor[parents]`, in place where it can be. Rows of equal `contents` need no copy."""

    def __init__(self, parents: Rows, contents: Rows, device: torch.device) -> None:
        self.parents = send(torch.from_numpy(parents), device)
        self._places = None
        if len(parents) <= len(contents):
            differing = np.flatnonzero(contents[parents] != contents[: len(parents)])
            self._places = send(torch.from_numpy(differing), device)

    def __call__(self, tensor: Tensor) -> Tensor:
        if self._places is None:
            return tensor[self.parents]
        if len(self._places):
            tensor[self._places] = tensor[self.parents[self._places]]
        return tensor[: len(self.parents)]


def _reorder(cache: Any, move: _Move) -> None:
    for layer in cache.layers:
        if isinstance(layer, DynamicLayer) and layer.get_seq_length():
            layer.keys, layer.values = move(layer.keys), move(layer.values)
        else:
            layer.reorder_cache(move.parents)
