"""Wrap the pretrained models that evaluate text: the oracle, the judge and a classifier.

They always compute in fp32, so that a score doesn't depend on the hardware's precision.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.text import normalise
from ldlm_core.errors import InputError
from ldlm_core.evaluation.feature_cache import cached_features
from ldlm_core.evaluation.metrics import Floats
from ldlm_core.models.batching import read_in_batches
from ldlm_core.models.causal import CausalModel
from ldlm_core.models.device import Compute, keeping_freed_memory
from ldlm_core.models.pretrained import Pretrained, find_model
from ldlm_core.models.sentence.encoder import PooledEncoder
from ldlm_core.models.text import label_name

ModelName = str | PathLike[str] | None

SENTIMENT_LABELS = ("negative", "positive")
_CLASSIFIER_TOKENS = 512  # a longer text is classified by its beginning


class Oracle(CausalModel):
    """The oracle is the causal language model behind MAUVE and perplexity."""

    def features(self, texts: Sequence[str]) -> Floats:
        """Compute the last hidden state at each text's last token: [texts, width].

        As in mauve-text, there is no BOS token. An empty text is read as BOS alone, so that it
        counts instead of being dropped.
        """
        sentences = [ids or [self.start] for ids in self.token_ids(texts, self.positions - 1)]
        return self._in_batches(sentences, self._last_state, "Computing the oracle's features")

    def surprise(self, texts: Sequence[str]) -> Floats:
        """Compute each text's negative log-likelihood after BOS, and its tokens: [texts, 2]."""
        sentences = [[self.start, *ids] for ids in self.token_ids(texts, self.positions - 1)]
        with keeping_freed_memory():
            return self._in_batches(sentences, self._nll, "Computing perplexity")

    def _in_batches(
        self, sentences: list[list[int]], read: Callable[[Tensor, Tensor], Tensor], stage: str
    ) -> Floats:
        self.compute.place(self.model)  # only now, to leave the device's memory to training
        # Smaller batches have less padding, and each token may need a whole vocabulary of logits.
        return read_in_batches(sentences, read, self.compute, stage, self.compute.batch_tokens // 4)

    def _last_state(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.model.base_model(input_ids=ids, use_cache=False).last_hidden_state
        return states[torch.arange(len(ids)), mask.sum(1) - 1]

    def _nll(self, ids: Tensor, mask: Tensor) -> Tensor:
        real = mask[:, 1:]
        losses = self.token_losses(ids) if real.numel() else real.float()
        return torch.stack([(losses * real).sum(1), real.sum(1)], dim=1)


class Judge(PooledEncoder):
    """The judge is the masked language model behind `judge_mauve`. No recipe trains it.

    The oracle's feature is its state at the last token, so the final punctuation dominates it (He
    et al., 2023). The judge's is a mean over all tokens, which has no such blind spot.
    """

    stage = "Computing the judge's features"

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        pretrained.masked_architecture()
        super().__init__(pretrained, compute)


def load_oracle_and_judge(
    oracle: ModelName, judge: ModelName, compute: Compute
) -> tuple[Oracle | None, Judge | None]:
    """Load an oracle and a judge by name. One that is None or "none" is left out."""

    def load(kind: Any, setting: str, name: ModelName) -> Any:
        return None if name in (None, "none") else kind(find_model(setting, str(name)), compute)

    return load(Oracle, "oracle", oracle), load(Judge, "judge", judge)


class Classifier:
    """A pretrained text classifier checks the labels of samples, or labels a corpus.

    Its `labels` are in lower case and sorted, as a corpus's are. Its weights load on first use.
    """

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        architecture = pretrained.architecture()
        names = [label_name(name) for _, name in sorted(architecture.id2label.items())]
        kinds = architecture.architectures or []
        if len(names) < 2 or not any(kind.endswith("SequenceClassification") for kind in kinds):
            raise InputError(
                f"{pretrained.setting}={pretrained.name!r} is not a text classifier of two or "
                "more classes. Use one such as sentiment."
            )
        self.name, self.revision = pretrained.name, pretrained.revision
        self.labels, self._columns = tuple(sorted(names)), np.argsort(names)
        self._pretrained, self._compute = pretrained, compute

    def require_labels(self, labels: Sequence[str]) -> None:
        """Refuse a diffusion model's labels unless this classifier knows them all."""
        if not labels or not set(labels) <= set(self.labels):
            raise InputError(
                f"classifier={self.name!r} knows the labels {', '.join(self.labels)}, and the "
                f"text has {', '.join(labels) or 'none'}. Name another, or set classifier='none'."
            )

    def probabilities(self, texts: Sequence[str]) -> Floats:
        """Compute each label's probability for each text: [texts, labels]."""
        model, tokenizer = self._loaded

        def read(ids: Tensor, mask: Tensor) -> Tensor:
            # Some classifiers find a text's last token by the padding's id.
            padded = ids.where(mask, tokenizer.pad_token_id or 0)
            return model(input_ids=padded, attention_mask=mask.long()).logits.softmax(-1)

        longest = min(_CLASSIFIER_TOKENS, _usable_positions(model))
        sentences = tokenizer(list(texts), truncation=True, max_length=longest)["input_ids"]
        return read_in_batches(sentences, read, self._compute, "Classifying")[:, self._columns]

    def agreement(self, texts: Sequence[str], labels: Sequence[str]) -> float:
        """Compute the fraction of the texts whose likeliest label is the one given for them."""
        best = self.probabilities(list(map(normalise, texts))).argmax(1)
        return float(np.mean(np.array(self.labels)[best] == np.array(labels)))

    def labelled(self, corpus: Corpus) -> Corpus:
        """Return the corpus with this classifier's labels in place of any that it had."""
        splits: dict[str, Any] = {}
        for name, split in corpus.splits.items():
            found = cached_features(self, "probabilities", split["text"].tolist())
            splits[name] = split.assign(label=[self.labels[best] for best in found.argmax(1)])
        return replace(corpus, **splits)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model, tokenizer = self._pretrained.load("AutoModelForSequenceClassification")
        return self._compute.place(model), tokenizer


def _usable_positions(model: Any) -> int:
    """Count the tokens that a model can read. RoBERTa's positions start after its padding index."""
    positions = getattr(model.config, "max_position_embeddings", _CLASSIFIER_TOKENS)
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return positions if padding is None else positions - padding - 1
