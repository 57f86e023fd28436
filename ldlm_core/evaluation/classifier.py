"""A pretrained text classifier: it judges whether a label was obeyed, or labels a corpus."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.text import label_name, normalise
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import Floats
from ldlm_core.runtime.batching import read_in_batches
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.tensor_files import cached_features

SENTIMENT_LABELS = ("negative", "positive")
_LONGEST = 512  # tokens that are read of a text


class Classifier:
    """`labels` are in lower case and sorted, as a corpus's are. Always in fp32."""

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
        self._longest = min(_LONGEST, getattr(architecture, "max_position_embeddings", _LONGEST))

    def require_labels(self, labels: Sequence[str]) -> None:
        if not labels or not set(labels) <= set(self.labels):
            raise InputError(
                f"classifier={self.name!r} knows the labels {', '.join(self.labels)}, and this "
                f"model has {', '.join(labels) or 'none'}. Name another, or set classifier='none'."
            )

    def probabilities(self, texts: Sequence[str]) -> Floats:
        """[texts, labels]"""
        model, tokenizer = self._loaded

        def read(ids: Tensor, mask: Tensor) -> Tensor:
            # Some classifiers find a text's last token by the padding's id.
            padded = ids.where(mask, tokenizer.pad_token_id or 0)
            return model(input_ids=padded, attention_mask=mask.long()).logits.softmax(-1)

        sentences = tokenizer(list(texts), truncation=True, max_length=self._longest)["input_ids"]
        return read_in_batches(sentences, read, self._compute, "Classifying")[:, self._columns]

    def agreement(self, texts: Sequence[str], labels: Sequence[str]) -> float:
        """The share of the texts that it gives those labels."""
        best = self.probabilities(list(map(normalise, texts))).argmax(1)
        return float(np.mean(np.array(self.labels)[best] == np.array(labels)))

    def labelled(self, corpus: Corpus) -> Corpus:
        """The corpus with this model's labels in place of any that it had."""
        splits: dict[str, Any] = {}
        for name, split in corpus.splits.items():
            found = cached_features(self, "probabilities", split["text"].tolist())
            splits[name] = split.assign(label=[self.labels[best] for best in found.argmax(1)])
        return replace(corpus, **splits)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model, tokenizer = self._pretrained.load(AutoModelForSequenceClassification)
        return self._compute.place(model), tokenizer
