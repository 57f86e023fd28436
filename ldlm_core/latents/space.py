"""What every latent space provides: a way from text to vectors and back, and its own training.

A new latent space is one file in this folder, named as the setting `latent` names it. It holds a
subclass of `LatentSpace` under the name `SPACE`, and usually a subclass of `TextModel` for the
controls that it adds. `config.py` lists its name, its preset and the settings that apply to it.
The rest of the package calls these two classes, and never asks which space it has.
"""

import math
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ldlm_core.config import SPACE_MODELS, Config
from ldlm_core.data.corpus import Corpus, checked_texts, random_subset
from ldlm_core.denoisers import DENOISERS, Shape, count_parameters
from ldlm_core.diffusion import Diffusion, alphas, built_in_schedules
from ldlm_core.errors import InputError
from ldlm_core.generation.decoding import UNCONSTRAINED, Strategy
from ldlm_core.generation.sampling import TextModel, find_sampler, one_sentence
from ldlm_core.runtime import plugins
from ldlm_core.runtime.batching import Rows, batches_by_length
from ldlm_core.runtime.device import Compute, seeded
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.training.denoiser import DataLoader, DenoiserTrainer, EncodedSplit, Normaliser
from ldlm_core.training.finetune import Updates, prefixed, under

VALIDATION_SENTENCES = 256  # behind the validation loss; fewer beside a tiny training set
DENOISER, UPDATES = "denoiser.", "encoder_update."  # prefixes in weights.safetensors

# A corruption maps (latents [batch, longest, width], their mask, their rows) to other latents.
Corruption = Callable[[Tensor, Tensor, Rows], Tensor]


@dataclass(frozen=True)
class RoundTrips:
    """Round trips are sentences beside what the decoder makes of their latents."""

    originals: list[str]
    decoded: list[str]

    @property
    def exact_match(self) -> float:
        """Return the fraction of sentences that came back letter for letter."""
        return float(np.mean([a == b for a, b in zip(self.originals, self.decoded, strict=True)]))

    @property
    def bleu(self) -> float:
        """Return the corpus BLEU of the decoded sentences against the originals."""
        import sacrebleu  # slow to import

        return sacrebleu.corpus_bleu(self.decoded, [self.originals]).score


class LatentSpace(ABC):
    """A latent space maps a text to a latent [length, width], whose length may be as short as 1."""

    model_class: ClassVar[type[TextModel]] = TextModel
    min_length: int  # of a latent
    max_length: int
    width: int

    def __init__(
        self,
        config: Config,
        models: Mapping[str, Pretrained],
        spaced_marks: Sequence[str] = (),
        updates: Updates | None = None,
        compute: Compute | None = None,
    ) -> None:
        """`models` holds the pretrained models by setting, and `updates` what training changed.

        Decoded text has its punctuation joined to the words, but for the corpus's `spaced_marks`.
        """
        self.config, self.models = self.resolve(config, models), models
        self.spaced_marks, self.updates = spaced_marks, dict(updates or {})
        self.compute = compute or choose_compute(config)

    # Text to latents and back

    @classmethod
    @abstractmethod
    def resolve(cls, config: Config, models: Mapping[str, Pretrained]) -> Config:
        """Refuse models that don't suit the settings, and settle any `auto`, without weights."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return latents [batch, longest, width] in fp32, and their mask [batch, longest]."""

    @abstractmethod
    def decode(
        self, latents: Tensor, mask: Tensor, strategy: Strategy, seeds: Sequence[int] = ()
    ) -> list[str]:
        """Write the text of each latent. A strategy that samples takes a seed for each."""

    @abstractmethod
    def token_counts(self, texts: Sequence[str]) -> Rows:
        """Count each text's tokens, before any truncation, as `max_length` counts them."""

    @abstractmethod
    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        """Return each text as it is after tokenising, which drops what the vocabulary lacks."""

    def latent_lengths(self, texts: Sequence[str]) -> Rows:
        """Return the length of each text's latent."""
        return self.token_counts(texts).clip(max=self.max_length)

    @torch.no_grad()
    def encoded_batches(self, texts: Sequence[str]) -> Iterator[tuple[Rows, Tensor, Tensor]]:
        """Encode texts in batches that fit the device, yielding their rows, latents and mask."""
        for rows in batches_by_length(self.latent_lengths(texts), self.compute.batch_tokens):
            yield rows, *self.encode([texts[row] for row in rows])

    def round_trips(self, texts: Sequence[str], corrupt: Corruption | None = None) -> RoundTrips:
        """Encode the texts, corrupt their latents if asked to, and decode them greedily."""
        decoded = np.empty(len(texts), object)
        for rows, latents, mask in self.encoded_batches(texts):
            latents = corrupt(latents, mask, rows) if corrupt else latents
            decoded[rows] = self.decode(latents, mask, UNCONSTRAINED)
        return RoundTrips(list(texts), decoded.tolist())

    def fraction_lost(self, texts: Sequence[str]) -> float:
        """Return the fraction of the texts' letters and digits that tokenising loses."""
        given = _letters(texts)
        return (given - _letters(self.as_tokenized(texts))).total() / max(1, given.total())

    def checked_text(self, name: str, text: object) -> str:
        """Check a user's sentence. One that the model can't read whole is refused, never cut."""
        sentence = one_sentence(name, text)
        require_fit(name, int(self.token_counts([sentence])[0]), self.config.max_length)
        if self.fraction_lost([sentence]):
            raise InputError(
                f"{name} can't be used: this model's tokenizer turns {sentence!r} into "
                f"{self.as_tokenized([sentence])[0]!r}. Spell it another way, or train with models "
                "that can spell any text, such as bart_base."
            )
        return sentence

    def checked_texts(self, texts: Iterable[str]) -> list[str]:
        """Check each of a user's sentences."""
        return [self.checked_text(f"texts[{i}]", t) for i, t in enumerate(checked_texts(texts))]

    # Training

    def with_updates(self, updates: Updates) -> Self:
        """Return a copy of this space with further trained weights."""
        on_host = {name: tensor.detach().cpu() for name, tensor in updates.items()}
        arguments = self.config, self.models, self.spaced_marks, self.updates | on_host
        return type(self)(*arguments, self.compute) if updates else self

    def fit(self, corpus: Corpus) -> tuple[Self, dict[str, Any]]:
        """Train whatever the space learns before the denoiser does. Returns it, and notes."""
        return self, {}

    @abstractmethod
    def encode_split(self, texts: Sequence[str], stage: str) -> EncodedSplit:
        """Encode many sentences for training. `stage` names the work in progress lines."""

    def new_diffusion(self, classes: int) -> Diffusion:
        """Build the untrained denoiser, on the CPU and from the run's seed, with its schedule."""
        config = self.config
        design = plugins.find_part("denoiser", config.denoiser, DENOISERS)
        sizes = config.dim, config.layers, config.dropout, config.self_conditioning
        with plugins.blaming("denoiser", config.denoiser), seeded(config.seed, torch.device("cpu")):
            denoiser = design(Shape(self.width, self.max_length, classes, *sizes, config.is_paired))
            if not isinstance(denoiser, nn.Module) or not count_parameters(denoiser):
                raise InputError(
                    "Called with a shape, it must give a torch.nn.Module with weights."
                )
        schedule = plugins.find_part("schedule", config.schedule, built_in_schedules(config.tan_d))
        with plugins.blaming("schedule", config.schedule):
            return Diffusion(denoiser, torch.as_tensor(alphas(schedule)).double(), classes)

    def new_trainer(
        self, config: Config, diffusion: Diffusion, corpus: Corpus, labels: Sequence[str]
    ) -> DenoiserTrainer:
        """Encode the corpus, and return the trainer for the denoiser."""
        return DenoiserTrainer(config, diffusion, *self.data_loaders(corpus, labels))

    def data_loaders(self, corpus: Corpus, labels: Sequence[str]) -> tuple[DataLoader, DataLoader]:
        """Encode the training and validation text. The training set's statistics scale both."""
        splits = {"training": corpus.train, "validation": validation_subset(corpus)}
        train, validation = (
            (
                self.encode_split(split["text"].tolist(), f"Encoding {name} text"),
                label_ids(split, labels),
            )
            for name, split in splits.items()
        )
        shared = train[0].normaliser.to(self.compute.device), self.compute
        return DataLoader(*train, *shared), DataLoader(*validation, *shared)

    def model_tensors(self, trainer: DenoiserTrainer) -> dict[str, Tensor]:
        """Gather all that generation needs beside the pretrained models, for the weights file."""
        return {
            **prefixed(DENOISER, trainer.outcome()[0]),
            **prefixed(UPDATES, self.updates | trainer.encoder_weights),
            "latent_mean": trainer.train.normaliser.mean,
            "latent_std": trainer.train.normaliser.std,
            "length_counts": torch.from_numpy(np.bincount(trainer.train.latents.lengths)),
        }

    # Sampling and scoring

    def text_model(self, labels: Sequence[str], tensors: Mapping[str, Tensor] | None) -> TextModel:
        """Build the model that samples in this space, from `model_tensors` or else untrained."""
        config, compute, diffusion = self.config, self.compute, self.new_diffusion(len(labels))
        normaliser, counts = Normaliser(torch.zeros(()), torch.ones(())), np.ones(1, np.int64)
        if tensors:
            with plugins.blaming("denoiser", config.denoiser):  # a plugin may have been edited
                diffusion.denoiser.load_state_dict(under(DENOISER, tensors))
            normaliser = Normaliser(tensors["latent_mean"], tensors["latent_std"])
            counts = tensors["length_counts"].numpy()
        # A plugin samples in fp32, unless it says that it can follow its weights' precision.
        dtype = compute.dtype if getattr(diffusion.denoiser, "casts_inputs", False) else None
        compute.place(diffusion.denoiser, dtype).eval().requires_grad_(False)
        sampler = find_sampler(config)
        return self.model_class(
            config, self, normaliser.to(compute.device), counts, tuple(labels), diffusion, sampler
        )

    @classmethod
    def models_to_generate(cls, config: Config) -> list[str]:
        """Name the settings whose pretrained models a trained run needs to generate."""
        return [name for name in SPACE_MODELS if getattr(config, name) != "none"]

    @classmethod
    def control_variants(cls, config: Config) -> list[str]:
        """Name the control models that are scored beside the run's own."""
        return []

    @abstractmethod
    def parameter_counts(self) -> dict[str, int]:
        """Count the pretrained `encoder_decoder` parameters, and those of `encoder_trained`."""

    @abstractmethod
    def flops(self, corpus: Corpus, classes: int, denoised: int, decoded: int) -> dict[str, float]:
        """Estimate each stage's FLOPs for each token of a mean sentence, to predict a run's time.

        `denoised` and `decoded` count the sentences that the denoiser and the decoder will make.
        """


def space_class(config: Config) -> type[LatentSpace]:
    """Find the latent space that the settings name: `SPACE` in the module of that name."""
    return import_module(f"{__package__}.{config.latent}").SPACE


def choose_compute(config: Config) -> Compute:
    """Choose the device, the precision and the micro-batch size that the settings ask for."""
    return Compute.choose(config.device, config.precision, config.batch_tokens)


def validation_subset(corpus: Corpus) -> pd.DataFrame:
    """Draw the validation sentences that training is monitored on."""
    size = min(VALIDATION_SENTENCES, math.ceil(len(corpus.train) / 4))
    return random_subset(corpus.validation, size)


def require_fit(name: str, tokens: int, most: int) -> None:
    """Refuse a user's text that has more tokens than the model takes."""
    if tokens > most:
        raise InputError(
            f"{name} takes {tokens} tokens, and this model's limit is {most}. Shorten it, or train "
            "with a larger max_length."
        )


def require_positions(
    model: Pretrained, architecture: Any, max_length: int, spare: int = 0
) -> None:
    """Refuse a `max_length` that is more than a pretrained model's position embeddings."""
    positions = getattr(architecture, "max_position_embeddings", None)
    if positions and max_length > (positions := positions - spare):
        raise InputError(
            f"max_length={max_length} is more than the {positions} positions of {model.name!r}. "
            f"Lower it to {positions} or less."
        )


def body_flops(model: Any) -> int:
    """Estimate a transformer's FLOPs for one token, leaving out its embeddings."""
    return 2 * (count_parameters(model) - count_parameters(model.get_input_embeddings()))


def _letters(texts: Sequence[str]) -> Counter[str]:
    return Counter(filter(str.isalnum, unicodedata.normalize("NFKD", "".join(texts)).casefold()))


def label_ids(split: pd.DataFrame, labels: Sequence[str]) -> Rows:
    """Number each row's class. A model without labels has only the null class, 0."""
    return np.array([labels.index(label) if labels else 0 for label in split["label"]], np.int64)
