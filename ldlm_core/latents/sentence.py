"""A latent space with one vector for the whole sentence, which guides can steer.

A sentence encoder makes the vector, and a causal language model, the writer, decodes it (see
`writer.py`). It is nearest to DGLM (Lovelace et al., 2024) and LatentOps (Liu et al., 2023).
"""

import copy
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.config import Config
from ldlm_core.data.corpus import HELD_OUT, Corpus, random_subset
from ldlm_core.data.facts import compact_source
from ldlm_core.denoisers import VectorDenoiser, count_parameters
from ldlm_core.diffusion import (
    Batch,
    Diffusion,
    Estimator,
    LogLikelihood,
    diffusion_loss,
    with_classifier_guidance,
)
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import FITTED_GAUSSIAN, MODEL, PLAIN_WRITER, Row, score_row
from ldlm_core.evaluation.subsets import Subset, largest_subset
from ldlm_core.generation import guides
from ldlm_core.generation.decoding import STRATEGIES, Strategy, detokenize
from ldlm_core.generation.editing import LatentEditor
from ldlm_core.generation.sampling import WORD_CONTROLS, Generated, TextModel
from ldlm_core.latents.space import LatentSpace, body_flops, require_fit, require_positions
from ldlm_core.latents.writer import Split, Writer, train_writer
from ldlm_core.runtime.batching import Rows, length_mask
from ldlm_core.runtime.device import seeded, send
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.sentence_encoder import PooledEncoder, has_own_conventions
from ldlm_core.runtime.tensor_files import cached_features, tensors_digest
from ldlm_core.training.denoiser import Normaliser
from ldlm_core.training.finetune import BATCH_SIZE, Updates, prefixed, under

_CHUNK = 8192  # sentences under one key of the cache, so that encoding can resume
_LEAST_VARIANCE = 1e-6  # as a fraction of the largest: a tiny corpus leaves some directions empty
_WRITER_VALIDATION = 128  # sentences
_PREVIEWS = (0.15, 0.5)  # fractions of the writer's training after which samples are shown
_MOST_EXPLAINED = 0.3  # of a direction's variance, by the source, for a plan to keep it
_NOISINGS = 8  # of each sentence, for the score `denoiser_loss`


@dataclass(frozen=True)
class Projection:
    """A projection keeps the embeddings' first principal components, half whitened.

    Each is divided by the fourth root of its variance, so that the main ones still outlast more
    noise. Their mean variance is 1.
    """

    mean: Tensor  # [features]
    axes: Tensor  # [features, size]
    variances: Tensor  # [size], of the vectors, whose dimensions are uncorrelated

    @classmethod
    def fit(cls, features: Tensor, size: int, sources: Tensor | None = None) -> "Projection":
        """Fit the projection to sentence embeddings, [sentences, features].

        With their `sources`' embeddings, it first removes what those predict. The vector is then a
        plan for how to say it, and can be drawn without regard to the source.
        """
        unit = F.normalize(features.double(), dim=1)
        rest = torch.eye(unit.shape[1]).double() if sources is None else _unpredicted(unit, sources)
        variances, axes = torch.linalg.eigh(torch.cov((unit @ rest).T, correction=0))
        variances, axes = variances.flip(0)[:size], rest @ axes.flip(1)[:, :size]
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # fixes the signs
        spreads = variances.clamp(min=_LEAST_VARIANCE * float(variances[0]) + 1e-20).sqrt()
        parts = unit.mean(0), axes / (spreads * spreads.mean()).sqrt(), spreads / spreads.mean()
        return cls(*(part.float() for part in parts))

    def __call__(self, features: Tensor) -> Tensor:
        return (F.normalize(features, dim=1) - self.mean) @ self.axes


def _unpredicted(features: Tensor, sources: Tensor) -> Tensor:
    """Find the linear map [features, features] that removes what `sources` predict.

    That is the canonical variates (Hotelling, 1936) whose variance they mostly explain.
    """

    def whitened(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        left, spreads, right = torch.linalg.svd(x - x.mean(0), full_matrices=False)
        # With few sentences, many directions would correlate by chance.
        rank = min(int((spreads > 1e-3 * spreads[0]).sum()), len(x) // 20)
        return left[:, :rank], spreads[:rank], right[:rank]

    own, spreads, axes = whitened(features)
    variates, correlations, _ = torch.linalg.svd(own.T @ whitened(sources.double())[0], False)
    variates = variates[:, correlations.square() > _MOST_EXPLAINED]
    return (
        torch.eye(features.shape[1]) - (axes.T / spreads) @ variates @ variates.T * spreads @ axes
    )


class Vectors:
    """A split's sentence vectors, [sentences, width], are small enough to stay in memory."""

    def __init__(self, vectors: Tensor) -> None:
        self._vectors, self.lengths = vectors, np.ones(len(vectors), np.int64)
        self.normaliser = Normaliser(torch.zeros(vectors.shape[1]), torch.ones(()))

    def read(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return these rows' latents [batch, 1, width] and their mask."""
        return self._vectors[rows, None], length_mask(self.lengths[rows])


@dataclass(frozen=True)
class SentenceModel(LatentEditor):
    """This model samples one vector, under any guides, and the writer decodes it."""

    unsupported: ClassVar = WORD_CONTROLS | {
        "infill": "Infilling needs a latent with a vector for each token, and this model has one "
        "for the sentence. Use generate with prompt or keywords, or train with preset='words'.",
        "length": "length can't be used: this model's latent is one vector, and its writer chooses "
        "where to stop. Leave it out.",
    }
    holds_exact_words: ClassVar = False
    space: "SentenceSpace"

    def generate(
        self, n: int, seed: int = 0, *, prompt: str = "", keywords: Sequence[str] = (), **more: Any
    ) -> Generated:
        """Generate n sentences, which the writer starts with `prompt` and gives the `keywords`."""
        self.space.writer.check_constraints(prompt, keywords, self.config.max_length)
        return super().generate(n, seed, prompt=prompt, keywords=keywords, **more)

    def estimator(self, mask: Tensor) -> Estimator:
        estimate_x, variances = super().estimator(mask), self.space.variances
        if not self.guides:
            return estimate_x
        return with_classifier_guidance(estimate_x, self.guides, variances, self.diffusion.alpha)

    def decoder_inputs(self, rows: Rows) -> dict[str, Any]:
        return {"sources": self.only(rows).sources}

    def fit_guide(self, texts: Sequence[str], labels: Iterable[Any]) -> guides.Probe:
        features = self.space.cached_vectors(texts).numpy()
        return guides.fit_probe(texts, labels, features, self.space.digest)

    def guide_like(self, text: str, weight: float) -> guides.Guide:
        target = self.space.vectors([self.space.checked_text("text", text)])
        return guides.guide_to_vector(target, self.space.variances, weight, self.space.digest)

    def checked_guide(self, name: str, guide: Any) -> LogLikelihood:
        trial = self.space.variances.expand(3, -1)
        return guides.as_log_likelihood(name, guide, trial, self.space.digest)

    def variant(self, name: str, corpus: Corpus) -> TextModel:
        if name == FITTED_GAUSSIAN:  # which the projection has fitted to all the training text
            spreads = self.space.variances.sqrt()
            return replace(self, sampler=lambda estimate_x, z, *_: z * spreads)
        plain, notes = self.space.with_writer(corpus, plain=True)
        plain.config = plain.config.replace(writer_noise=1.0)
        return replace(self.without_denoiser(), space=plain, notes=notes)

    @torch.no_grad()
    def own_scores(self, scorer: Scorer) -> list[Row]:
        """Score the denoiser's squared error on unseen vectors, beside the fitted Gaussian's."""
        corpus, space = scorer.corpus, self.space
        split = HELD_OUT if self.config.hold_out and corpus.held_out is not None else "test"
        n = largest_subset(self.config, corpus, split).n
        subset = Subset((self.config.sampling_seed,), n)
        x, mask = space.encode(subset.real(corpus, split))
        # No label is given, since the Gaussian has none.
        batch = Batch(x, mask, torch.full((n,), len(self.labels), device=x.device))
        gaussian = space.compute.place(VectorDenoiser.gaussian(space.variances, self.diffusion))
        rows = []
        for variant, denoiser in ((MODEL, self.diffusion.denoiser), (FITTED_GAUSSIAN, gaussian)):
            diffusion = replace(self.diffusion, denoiser=denoiser)
            with seeded(0, x.device):  # both get the same noise
                losses = [
                    diffusion_loss(diffusion, batch, "l2", 0, False) for _ in range(_NOISINGS)
                ]
            loss = torch.cat(losses).mean().item()
            rows.append(score_row("denoiser_loss", loss, variant, subset, reference=split))
        return rows


class SentenceSpace(LatentSpace):
    """A sentence's latent is [1, vector_size]. `fit` gives the space its projection and writer."""

    model_class = SentenceModel
    min_length = max_length = 1

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.width, has_conventions = self.config.vector_size, self.config.pooling == "auto"
        self.encoder = PooledEncoder(self.models["encoder"], self.compute, has_conventions)

    @classmethod
    def resolve(cls, config: Config, models: Mapping[str, Pretrained]) -> Config:
        encoder, writer = models["encoder"], models["writer"]
        if config.vector_size > (most := getattr(encoder.architecture(), "hidden_size", 0)):
            raise InputError(
                f"vector_size={config.vector_size} is more than the {most} dimensions of "
                f"{encoder.name!r}. Lower it, or use an encoder such as minilm."
            )
        source = (config.max_length + 1) * config.is_paired
        require_positions(writer, writer.causal_architecture(), config.max_length, source)
        is_mean = config.pooling == "mean" or not has_own_conventions(encoder)
        return config.replace(pooling="mean") if is_mean else config

    @cached_property
    def projection(self) -> Projection:
        """Return the fitted projection. Until there is one, the first features stand in."""
        if own := under("projection.", self.updates):
            return Projection(**own)
        with torch.device("cpu"):
            axes = torch.eye(self.encoder.width, self.width)
            return Projection(torch.zeros(len(axes)), axes, torch.ones(self.width))

    @cached_property
    def writer(self) -> Writer:
        """Load the writer, with whatever it has learnt."""
        updates = under("writer.", self.updates)
        return Writer(self.models["writer"], self.width, self.compute, updates).place()

    @property
    def variances(self) -> Tensor:
        """Return the variance of each of the vectors' dimensions, [width], on the device."""
        return self.projection.variances.to(self.compute.device)

    @property
    def digest(self) -> str:
        """Identify this space's vectors, so that a guide made for others is refused."""
        return tensors_digest(vars(self.projection))

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """Encode a few sentences as vectors [texts, width], on the CPU."""
        return self.projection(torch.from_numpy(self.encoder.features(texts, quietly=True)))

    def cached_vectors(self, texts: Sequence[str]) -> Tensor:
        """Encode many sentences as vectors [texts, width], through the cache that runs share."""
        return self.projection(self._cached_features(texts))

    def _cached_features(self, texts: Sequence[str]) -> Tensor:
        chunks = (list(texts[start : start + _CHUNK]) for start in range(0, len(texts), _CHUNK))
        parts = [cached_features(self.encoder, "features", chunk) for chunk in chunks]
        return torch.from_numpy(np.concatenate(parts))

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        latents = send(self.vectors(texts)[:, None], self.compute.device)
        return latents, torch.ones(len(texts), 1, dtype=torch.bool, device=latents.device)

    def decode(
        self,
        latents: Tensor,
        mask: Tensor,
        strategy: Strategy,
        seeds: Sequence[int] = (),
        **constraints: Any,
    ) -> list[str]:
        """Write the text of each vector, with any `prompt`, `keywords` and `sources`."""
        return self.writer.write(
            latents[:, 0],
            strategy,
            seeds,
            noise_fraction=self.config.writer_noise,
            penalty=self.config.writer_penalty,
            max_length=self.config.max_length,
            spaced_marks=self.spaced_marks,
            **constraints,
        )

    def token_counts(self, texts: Sequence[str]) -> Rows:
        return self.writer.token_counts(texts)

    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        for tokenizer in (self.writer.tokenizer, self.encoder.tokenizer):
            texts = detokenize(tokenizer, tokenizer(list(texts), verbose=False)["input_ids"], ())
        return list(texts)

    def checked_text(self, name: str, text: object) -> str:
        sentence = super().checked_text(name, text)
        require_fit(name, int(self.encoder.token_counts([sentence])[0]), self.encoder.max_tokens)
        return sentence

    def with_updates(self, updates: Updates) -> Self:
        """Return a copy with further trained weights, which shares the loaded encoder."""
        space = copy.copy(self)
        space.updates = self.updates | dict(updates)
        for name in {key.partition(".")[0] for key in updates}:  # the projection, or the writer
            vars(space).pop(name, None)
        return space

    def fit(self, corpus: Corpus) -> tuple[Self, dict[str, Any]]:
        """Fit the projection to the training sentences, and fine-tune the writer on its vectors."""
        start = time.monotonic()
        features, sources = self._cached_features(corpus.train["text"].tolist()), None
        if self.config.is_paired:
            rows, distinct = pd.factorize(pd.Series(_sources_of(corpus.train)))
            sources = self._cached_features(list(distinct))[rows]
        projection = Projection.fit(features, self.width, sources)
        encoding = time.monotonic() - start
        space, notes = self.with_updates(prefixed("projection.", vars(projection))).with_writer(
            corpus
        )
        timings = {"encoding": encoding, "writer_training": notes["seconds"]}
        return space, {"writer": notes, "timings": timings}

    def with_writer(self, corpus: Corpus, plain: bool = False) -> tuple[Self, Mapping[str, Any]]:
        """Return a copy of the space with a new, fine-tuned writer. A plain one sees no vector."""
        due = [] if plain or self.config.is_paired else list(_PREVIEWS)

        def preview(fraction_done: float, updates: Updates) -> None:
            if due and due[0] <= fraction_done < 1:
                due[:] = [fraction for fraction in due if fraction > fraction_done]
                for text in self.with_updates(prefixed("writer.", updates))._gaussian_samples():
                    log.info("A sample so far: %s", text)

        splits = corpus.train, random_subset(corpus.validation, _WRITER_VALIDATION)
        texts = (split["text"].tolist() for split in splits)
        train, validation = (
            Split(own, self.cached_vectors(own), _sources_of(split))
            for own, split in zip(texts, splits, strict=True)
        )
        inputs = self.models["writer"], self.config, self.compute, train, validation
        updates, notes = train_writer(*inputs, plain=plain, on_log=preview)
        return self.with_updates(prefixed("writer.", updates)), notes

    def _gaussian_samples(self, n: int = 3) -> list[str]:
        noise = torch.randn(n, 1, self.width, generator=torch.Generator().manual_seed(0))
        latents = send(noise, self.compute.device) * self.variances.sqrt()
        return self.decode(latents, latents[..., 0].bool(), STRATEGIES["greedy"])

    def encode_split(self, texts: Sequence[str], stage: str) -> Vectors:
        return Vectors(self.cached_vectors(texts))

    def new_diffusion(self, classes: int) -> Diffusion:
        diffusion = super().new_diffusion(classes)
        if isinstance(diffusion.denoiser, VectorDenoiser):
            diffusion.denoiser.start_from(self.projection.variances, diffusion.alpha)
        return diffusion

    @classmethod
    def control_variants(cls, config: Config) -> list[str]:
        # Pure noise is left out: the vectors are half whitened, so it would repeat the Gaussian.
        return [FITTED_GAUSSIAN] * config.gaussian_floor + [PLAIN_WRITER] * config.plain_writer

    def parameter_counts(self) -> dict[str, int]:
        pretrained = count_parameters(self.encoder.model) + count_parameters(self.writer.model)
        return {"encoder_decoder": pretrained, "encoder_trained": 0}

    def flops(self, corpus: Corpus, classes: int, denoised: int, decoded: int) -> dict[str, float]:
        """Leave out the denoiser, which sees one vector for a sentence and so costs little."""
        config, writer = self.config, body_flops(self.writer.model)
        trainings = 1 + config.plain_writer + config.has_baseline
        return {
            "encoding": len(corpus.train) * body_flops(self.encoder.model),
            "training": trainings * config.writer_steps * BATCH_SIZE * 2 * writer,
            "decoding": decoded * writer,
        }


SPACE = SentenceSpace


def _sources_of(split: pd.DataFrame) -> list[str]:
    return list(map(compact_source, split.get("source", ())))
