"""A latent space with a narrow embedding for each word, which edits text and keeps its words.

`word_diffusion.py` has the mathematics, `word_sampling.py` the controls, and `word_guides.py` the
guides. The `encoder` is a masked language model. It gives the words their vectors and, with
`denoiser="pretrained"`, is the denoiser's backbone too.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModel, AutoModelForMaskedLM

from ldlm_core.config import Config
from ldlm_core.data.corpus import Corpus
from ldlm_core.data.vocabulary import RARE, RARE_ID, Vocabulary, join_words, split_words
from ldlm_core.denoisers import Shape, count_parameters
from ldlm_core.diffusion import Batch, Diffusion, drop_labels
from ldlm_core.errors import InputError
from ldlm_core.generation.decoding import Strategy
from ldlm_core.latents.space import LatentSpace, body_flops, require_positions
from ldlm_core.latents.word_guides import fit_ngram_weights
from ldlm_core.latents.word_sampling import FREE_DRAFTS, WordModel
from ldlm_core.runtime.batching import Rows, pad_tokens
from ldlm_core.runtime.device import seeded, send
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.tensor_files import tensors_digest
from ldlm_core.training import finetune
from ldlm_core.training.denoiser import DataLoader, DenoiserTrainer, Normaliser
from ldlm_core.word_diffusion import (
    Backbone,
    CompactBackbone,
    MaskedModelBackbone,
    WordDenoiser,
    noise_schedule,
    word_loss,
)

_LORA_RANK = 16
_JITTER = 0.2  # keeps apart words that the encoder's tokenizer reads alike
_SPECIAL_POSITIONS = 4  # of a masked model: BOS, EOS, and RoBERTa's offset of two


class WordIds:
    """A split is held in memory as word ids, since the loss is taken on words."""

    def __init__(self, sentences: Sequence[Sequence[int]]) -> None:
        self._sentences, self.lengths = sentences, np.array(list(map(len, sentences)))
        self.normaliser = Normaliser(torch.zeros(()), torch.ones(()))

    def read(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return these rows' ids and their mask, both [batch, longest]."""
        return pad_tokens([self._sentences[row] for row in rows])


@dataclass(frozen=True)
class WordLoader(DataLoader):
    """This loader leaves micro-batches on the host, where the loss chooses the words to noise."""

    def micro_batches(self, rows: Rows) -> Iterator[Batch]:
        for own in self.divide(rows):
            yield Batch(*self.latents.read(own), torch.from_numpy(self.labels[own]))


class WordTrainer(DenoiserTrainer):
    """This trainer minimises the cross-entropy of the noised words."""

    def losses(self, diffusion: Diffusion, batch: Batch, self_condition: bool) -> Tensor:
        labels = drop_labels(batch.labels, diffusion.null_class, self.config.label_dropout)
        with self.compute.autocast():
            return word_loss(diffusion.denoiser, diffusion.alpha, batch.x, batch.mask, labels)

    def trivial_loss(self) -> float:
        """Measure the validation loss of ignoring the context, and predicting the unigram prior."""

        def unigram(_: Any, evidence: Tensor) -> Tensor:
            return self.average.get_buffer("log_prior")

        vars(unigram)["vectors"] = self.average.vectors
        return self.validation_loss(unigram)


class WordSpace(LatentSpace):
    """A sentence's latent has a fixed vector for each word. `fit` chooses the vocabulary."""

    model_class, min_length = WordModel, 1

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.width, self.max_length = self.config.vector_size, self.config.max_length
        stored = self.updates or self._describe(Vocabulary((RARE, " a", "."), (1, 1, 1)))
        words = json.loads(stored["words"].numpy().tobytes())
        self.vocabulary = Vocabulary(tuple(words), tuple(stored["counts"].tolist()))
        self.log_prior = (stored["counts"] / stored["counts"].sum()).log()
        self.vectors, self._stored = stored["vectors"], stored

    @classmethod
    def resolve(cls, config: Config, models: Mapping[str, Pretrained]) -> Config:
        if config.denoiser == "pretrained":
            architecture = models["encoder"].masked_architecture()
            require_positions(
                models["encoder"], architecture, config.max_length, _SPECIAL_POSITIONS
            )
        return config

    @classmethod
    def models_to_generate(cls, config: Config) -> list[str]:
        return ["encoder"] if config.denoiser == "pretrained" else []

    @cached_property
    def digest(self) -> str:
        """Identify the vocabulary, so that a guide made for another is refused."""
        return tensors_digest({"words": self._stored["words"]})

    def word_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Number each text's words, truncated to `max_length`."""
        return [self.vocabulary.ids(split_words(text)[: self.max_length]) for text in texts]

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        ids, mask = pad_tokens(self.word_ids(texts))
        return send(self.vectors[ids], self.compute.device), send(mask, self.compute.device)

    def decode(
        self, latents: Tensor, mask: Tensor, strategy: Strategy, seeds: Sequence[int] = ()
    ) -> list[str]:
        """Round each vector to the nearest word."""
        nearest = (latents.cpu() @ self.vectors.T).argmax(-1)
        rows = (ids[real].tolist() for ids, real in zip(nearest, mask.cpu(), strict=True))
        return [join_words(self.vocabulary.words[i] for i in ids) for ids in rows]

    def token_counts(self, texts: Sequence[str]) -> Rows:
        return np.array([len(split_words(text)) for text in texts])

    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        return list(texts)  # a given word is kept as it is, whether the vocabulary has it or not

    def fit(self, corpus: Corpus) -> tuple[Self, dict[str, Any]]:
        """Choose the vocabulary and, for labelled text, learn which words each label objects to."""
        texts = corpus.train["text"].tolist()
        vocabulary = Vocabulary.of(texts, self.config.vocabulary_size)
        if 2 * vocabulary.counts[RARE_ID] > sum(vocabulary.counts):
            raise InputError(
                f"Over half of the corpus's words are too rare to learn, or not among its "
                f"{self.config.vocabulary_size:,} commonest. Give more text, raise "
                "vocabulary_size, or use preset='quick'."
            )
        space = self.with_updates(self._describe(vocabulary))
        if corpus.labels and self.config.class_conditioning:
            classes = corpus.train["label"].map(corpus.labels.index).to_numpy()
            weights = fit_ngram_weights(space.word_ids(texts), classes, len(vocabulary))
            space = space.with_updates(finetune.prefixed("classifier.", vars(weights)))
        return space, {}

    def encode_split(self, texts: Sequence[str], stage: str) -> WordIds:
        return WordIds(self.word_ids(texts))

    def new_diffusion(self, classes: int) -> Diffusion:
        config, host = self.config, torch.device("cpu")
        backbone: Backbone
        with seeded(config.seed, self.compute.device):
            if config.denoiser == "pretrained":
                with host:  # a pretrained model can't be built without its weights
                    backbone = self._masked_model(classes)
            else:
                sizes = config.dim, config.layers, config.dropout, False
                shape = Shape(config.dim, self.max_length, classes, *sizes)
                backbone = CompactBackbone(shape, self._stored["components"])
        denoiser = WordDenoiser(backbone, self.vectors, self.log_prior)
        return Diffusion(denoiser, self._stored["alpha"], classes)

    def new_trainer(
        self, config: Config, diffusion: Diffusion, corpus: Corpus, labels: Sequence[str]
    ) -> DenoiserTrainer:
        train, validation = (WordLoader(**vars(own)) for own in self.data_loaders(corpus, labels))
        return WordTrainer(config, diffusion, train, validation)

    def parameter_counts(self) -> dict[str, int]:
        is_used = self.config.denoiser == "pretrained"
        count = count_parameters(self._encoder()[0]) if is_used else 0
        return {"encoder_decoder": count, "encoder_trained": 0}

    def flops(self, corpus: Corpus, classes: int, denoised: int, decoded: int) -> dict[str, float]:
        config = self.config
        body, passes = 24 * config.layers * config.dim**2, 3
        if config.denoiser == "pretrained":  # whose frozen weights need no gradient
            body, passes = body_flops(self._encoder()[0]), 2
        token = body + 3 * config.vocabulary_size * config.dim
        return {
            "training": config.steps
            * config.batch_size
            * passes
            * token
            * (1 + config.has_baseline),
            "sampling": denoised
            * config.sampling_steps
            * (config.candidates or FREE_DRAFTS)
            * token,
        }

    def _encoder(self) -> tuple[Any, Any]:
        is_backbone = self.config.denoiser == "pretrained"
        return self.models["encoder"].load(AutoModelForMaskedLM if is_backbone else AutoModel)

    def _describe(self, vocabulary: Vocabulary) -> dict[str, Tensor]:
        """Make all that is stored of a vocabulary. The vectors are principal components."""
        model, tokenizer = self._encoder()
        embeddings = _over_subwords(model.get_input_embeddings().weight, tokenizer, vocabulary)
        size = max(self.width, self.config.dim)
        left, spreads, _ = torch.linalg.svd(embeddings - embeddings.mean(0), full_matrices=False)
        components = F.pad(left * spreads, (0, size))[:, :size]
        jitter = torch.randn(components.shape, generator=torch.Generator().manual_seed(0))

        def first(count: int) -> Tensor:
            unit = F.normalize(components[:, :count]) + _JITTER * F.normalize(jitter[:, :count])
            return F.normalize(unit) * count**0.5

        counts, vectors = torch.tensor(vocabulary.counts), first(self.width)
        return {
            "words": torch.tensor(list(json.dumps(vocabulary.words).encode()), dtype=torch.uint8),
            "counts": counts,
            "vectors": vectors,
            "components": first(self.config.dim),
            "alpha": noise_schedule(vectors, (counts / counts.sum()).log()),
        }

    def _masked_model(self, classes: int) -> MaskedModelBackbone:
        model, tokenizer = self._encoder()
        table, head = model.get_input_embeddings().weight, model.get_output_embeddings()
        ends = tokenizer("")["input_ids"]
        if len(ends) != 2 or tokenizer.mask_token_id is None:
            raise InputError(
                f"encoder={self.models['encoder'].name!r} can't be the denoiser: its tokenizer "
                "lacks a BOS, an EOS or a mask token. Use one such as distilroberta."
            )
        special = table[[*ends, tokenizer.mask_token_id]]
        bias = torch.zeros(len(table)) if head.bias is None else head.bias
        words = (_over_subwords(own, tokenizer, self.vocabulary) for own in (table, bias[:, None]))
        embeddings, bias = words
        layers = finetune.linear_layers(model, model.base_model)
        adapters = finetune.attach_lora(model, layers, _LORA_RANK)
        self.compute.place(model)
        return MaskedModelBackbone(model, adapters, classes, embeddings, special, bias[:, 0])


SPACE = WordSpace


def _over_subwords(table: Tensor, tokenizer: Any, vocabulary: Vocabulary) -> Tensor:
    """Average a table [subwords, width] over each word's subwords, giving [words, width]."""
    pieces = tokenizer(list(vocabulary.words[1:]), add_special_tokens=False)["input_ids"]
    return torch.stack([table.mean(0), *(table[ids or [0]].mean(0) for ids in pieces)])
