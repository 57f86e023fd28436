"""A pretrained encoder, mean-pooled. The judge and the sentence vectors both build on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModel

from ldlm_core.runtime.batching import read_in_batches
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import Pretrained

_LONGEST = 510  # tokens that are read of a text


class PooledEncoder:
    """Always in fp32. Of an encoder-decoder it takes the encoder."""

    stage = "Encoding"  # its name in the progress log

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        architecture = pretrained.architecture()
        positions = getattr(architecture, "max_position_embeddings", _LONGEST)
        self.name, self.revision, self._compute = pretrained.name, pretrained.revision, compute
        self.width: int = architecture.hidden_size
        model, self.tokenizer = pretrained.load(AutoModel)
        self.model: Any = model.get_encoder() if architecture.is_encoder_decoder else model
        self._longest = min(_LONGEST, positions - 2)  # RoBERTa's first two positions are unused

    def features(self, texts: Sequence[str], quietly: bool = False) -> NDArray[np.float32]:
        """[texts, width]: the mean of the last hidden states, the model's own marks included."""
        sentences = self.tokenizer(list(texts), truncation=True, max_length=self._longest)
        self._compute.place(self.model)
        unwritten = [self.tokenizer.unk_token_id]
        ids = [own or unwritten for own in sentences["input_ids"]]
        return read_in_batches(ids, self._mean_state, self._compute, "" if quietly else self.stage)

    def _mean_state(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
