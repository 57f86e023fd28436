"""A model with one vector for the whole sentence, which guides can steer.

A sentence encoder makes the vector, and a causal language model, the writer, decodes it (see
`writer.py`). It is nearest to DGLM (Lovelace et al., 2024) and LatentOps (Liu et al., 2023).
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError
from ldlm_core.models.batching import Ragged, Rows
from ldlm_core.models.checks import checked_texts, readable_text
from ldlm_core.models.decoding import STRATEGIES, detokenize
from ldlm_core.models.diffusion import (
    DIFFUSION_STEPS,
    Batch,
    Estimator,
    Schedule,
    add_noise,
    estimator,
    sentence_distance,
)
from ldlm_core.models.examples import Dataset, Examples, distinct_rows
from ldlm_core.models.finetune import Updates, prefixed, under
from ldlm_core.models.guides import EXAMPLE_WEIGHT, fit_probe, listed_guides
from ldlm_core.models.latent_diffusion import DENOISERS
from ldlm_core.models.parts import Parts
from ldlm_core.models.progress import log
from ldlm_core.models.request import Request
from ldlm_core.models.sampling import Choice, ContinuousLM
from ldlm_core.models.sentence.denoiser import VectorDenoiser
from ldlm_core.models.sentence.encoder import PooledEncoder, has_own_conventions
from ldlm_core.models.sentence.guides import (
    L2_PENALTY,
    Guide,
    VectorProbe,
    as_guide,
    guide_to_vector,
    with_classifier_guidance,
)
from ldlm_core.models.sentence.projection import Projection
from ldlm_core.models.sentence.writer import Writer
from ldlm_core.models.sentence.writer_training import Split, train_writer
from ldlm_core.models.settings import LatentSettings
from ldlm_core.models.tensor_files import Stored, tensors_digest

GUIDED_DRAFTS = 16  # the most for one sentence, unless `candidates` says
_SURE = 0.9  # the probability of its class at which a guide is content with a draft
_WRITER_VALIDATION = 128  # sentences
_PREVIEWS = (0.15, 0.5)  # fractions of the writer's training after which samples are shown


@dataclass(frozen=True)
class SentenceSettings(LatentSettings):
    """These are the sentence model's settings. The defaults were chosen on validation text."""

    denoiser: str | Callable[..., nn.Module] = "vector"
    dim: int = 256
    layers: int = 2
    dropout: float = 0.0
    self_conditioning: bool = False
    loss: str = "l2"
    schedule: str | Schedule = "tan"
    tan_d: float = 2.0
    sampling_steps: int = 40
    decoding: str = "sample"
    temperature: float = 0.9
    top_p: float = 0.95

    vector_size: int = 128
    pooling: str = "auto"  # the encoder's own prefix and pooling, or else its mean state
    writer_steps: int = 500  # of fine-tuning the writer, which `from_encoder` does
    writer_learning_rate: float = 1e-3
    writer_noise: float = 0.05  # the fraction of noise in the vector that the writer decodes
    writer_penalty: float = 1.5  # on repeating a word, as a multiple of the vector's gain in it


class SentenceDiffusionLM(ContinuousLM):
    """A sentence's latent is [1, vector_size]. `prepare` fits the projection and the writer."""

    latent, settings_class = "sentence", SentenceSettings
    other_models: ClassVar = {"writer": "distilgpt2"}

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.require_suitable(parts)
        self.width = self.settings.vector_size
        self.writer = self._load_writer(under("writer.", parts.updates))
        self.denoiser = self.new_denoiser(
            DENOISERS | {"vector": VectorDenoiser}, reads_sources=False
        )

    @classmethod
    def require_suitable(cls, parts: Parts) -> None:
        settings, encoder, writer = (
            parts.settings,
            parts.pretrained["encoder"],
            parts.pretrained["writer"],
        )
        if settings.vector_size > (most := getattr(encoder.architecture(), "hidden_size", 0)):
            raise InputError(
                f"vector_size={settings.vector_size} is more than the {most} dimensions of "
                f"{encoder.name!r}. Lower it, or use an encoder such as minilm."
            )
        for_source = settings.max_length + 1 if parts.paired else 0
        writer.require_positions(writer.causal_architecture(), settings.max_length, for_source)

    @property
    def max_length(self) -> int:
        return 1

    @cached_property
    def encoder(self) -> PooledEncoder:
        """Load the sentence encoder, which generating alone doesn't need."""
        pretrained = self.parts.pretrained["encoder"]
        is_own = self.settings.pooling == "auto" and has_own_conventions(pretrained)
        return PooledEncoder(pretrained, self.compute, is_own)

    @property
    def projection(self) -> Projection:
        """Return the fitted projection. Until there is one, the first features stand in."""
        if own := under("projection.", self.parts.updates):
            return Projection(**own)
        axes = torch.eye(self.encoder.width, self.width)
        return Projection(torch.zeros(len(axes)), axes, torch.ones(self.width))

    @property
    def variances(self) -> Tensor:
        """Return the variance of each of the vectors' dimensions, [width], on the device."""
        return self.projection.variances.to(self.device)

    @property
    def digest(self) -> str:
        """Identify this model's vectors, so that a guide made for others is refused."""
        return tensors_digest(vars(self.projection))

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """Encode many sentences as vectors [texts, width], on the CPU and through the cache."""
        return self.projection(self.parts.cache.features(self.encoder, texts))

    def uncached_vectors(self, texts: Sequence[str]) -> Tensor:
        """Encode sentences that aren't worth caching, such as samples. An empty one counts too."""
        return self.projection(torch.from_numpy(self.encoder.features(texts, quietly=True)))

    # Training

    def prepare(self, examples: Examples, validation: Examples | None = None) -> dict[str, Any]:
        """Fit the projection to the sentences, and fine-tune the writer on its vectors."""
        cache, sources = self.parts.cache, None
        if examples.sources is not None:
            distinct, rows = distinct_rows(self.short_sources(examples.sources))
            sources = cache.features(self.encoder, distinct)[rows]
        projection = Projection.fit(
            cache.features(self.encoder, examples.texts), self.width, sources
        )
        self.update(prefixed("projection.", vars(projection)))
        if isinstance(self.denoiser, VectorDenoiser):
            self.denoiser.start_from(projection.variances, self.alpha)
        self.lengths.fit(self.latent_lengths(examples.texts))
        updates, notes = self.train_writer(examples, validation)
        self.update(updates)
        return {"writer": notes}

    def train_writer(
        self, examples: Examples, validation: Examples | None = None, plain: bool = False
    ) -> Stored:
        """Fine-tune a writer, and return its updates with notes. A `plain` one sees no vector."""
        due = [] if plain or self.parts.paired else list(_PREVIEWS)

        def preview(fraction_done: float, updates: Updates) -> None:
            if due and due[0] <= fraction_done < 1:
                due[:] = [fraction for fraction in due if fraction > fraction_done]
                noise = torch.randn(3, self.width, generator=torch.Generator().manual_seed(0))
                request = Request(self.settings, STRATEGIES["greedy"])
                vectors = noise * self.projection.variances.sqrt()
                for text in self._write(self._load_writer(updates), vectors, request):
                    log.info("A sample so far: %s", text)

        def split(own: Examples) -> Split:
            return Split(own.texts, self.vectors(own.texts), self.short_sources(own.sources or ()))

        unseen = split(validation.subset(_WRITER_VALIDATION)) if validation else None
        updates, notes = train_writer(self.parts, split(examples), unseen, plain, preview)
        return prefixed("writer.", updates), notes

    def update(self, updates: Updates) -> None:
        super().update(updates)
        if own := under("writer.", updates):
            self.writer = self._load_writer(own)

    def encode(self, texts: Sequence[str], labels: Sequence[Any] | None = None) -> Batch:
        """Encode texts, with any labels, as a batch of vectors [batch, 1, width]."""
        texts, labels, _ = Examples(texts, labels).checked()
        vectors = self.uncached_vectors(texts)
        return self._as_dataset(texts, labels, vectors).batch(np.arange(len(texts)), self.device)

    def dataset(self, examples: Examples) -> Dataset:
        return self._as_dataset(examples.texts, examples.labels, self.vectors(examples.texts))

    def loss(self, batch: Batch) -> Tensor:
        """Return the diffusion loss: the mean error of the estimates at random timesteps."""
        t = torch.randint(DIFFUSION_STEPS, (len(batch.x),), device=self.device)
        estimate = self.denoise(
            add_noise(batch.x, torch.randn_like(batch.x), self.alpha[t]), t, batch
        )
        return sentence_distance(estimate, batch.target, batch.mask, self.settings.loss).mean()

    # Generating

    def request(self, **options: Any) -> Request:
        """Check a call's options. This model also takes `guides`, and has no `length`."""
        if options.get("length") is not None:
            raise InputError(
                "length can't be used: this model's latent is one vector, and its writer chooses "
                "where to stop. Leave it out."
            )
        request = super().request(**options)
        self.writer.check_constraints(request.prompt, request.keywords, self.settings.max_length)
        return request

    def checked_guides(self, guides: Any) -> list[Guide]:
        return [
            as_guide(name, guide, self.variances.expand(3, -1), self.digest)
            for name, guide in listed_guides(guides).items()
        ]

    def choice(self, request: Request) -> Choice:
        """Have the guides judge each draft's own text, since the writer may lose part of a vector.

        The first draft of which every classifier is sure enough is kept. The surest of many would
        be a caricature, which says the attribute twice and little else.
        """
        if not request.guides:
            return super().choice(request)
        classifiers = [own.log_probability for own in request.guides if own.log_probability]

        def score(groups: Mapping[int, Sequence[str]]) -> list[list[float]]:
            x = self.uncached_vectors([text for group in groups.values() for text in group])
            doubts = [(own(x) - math.log(_SURE)).clamp(max=0) for own in classifiers]
            scores = doubts or [guide(x.to(self.device)) for guide in request.guides]
            return torch.stack(scores).sum(0).view(len(groups), -1).tolist()

        if classifiers:
            return Choice(request.settings.candidates or GUIDED_DRAFTS, score, enough=0)
        return Choice(request.settings.candidates or 1, score)

    def estimator(self, mask: Tensor, request: Request) -> Estimator:
        guidance = request.settings.guidance
        estimate_x = estimator(self.denoiser, mask, self.null_class, request.label, None, guidance)
        if not request.guides:
            return estimate_x
        scores = [guide.log_likelihood for guide in request.guides]
        return with_classifier_guidance(estimate_x, scores, self.variances, self.exact_alpha)

    def decode(self, x: Tensor, mask: Tensor, request: Request | None = None) -> list[str]:
        """Have the writer write out each vector, with any prompt, keywords and source."""
        self.require_source(request := request or self.plain_request(len(x)))
        return self._write(self.writer, x[:, 0], request)

    def verdicts(self, texts: Sequence[str], request: Request) -> list[list[bool]]:
        classifiers = [own.log_probability for own in request.guides if own.log_probability]
        if not classifiers:
            return []
        vectors = self.uncached_vectors(texts)
        return [(own(vectors).exp() > 0.5).tolist() for own in classifiers]

    def fit_guide(self, texts: Iterable[str], labels: Iterable[Any]) -> VectorProbe:
        """Fit a classifier to labelled sentences. Its `toward(label)` is a guide."""
        given = checked_texts(texts)
        return VectorProbe(
            **fit_probe(given, labels, self.vectors(given), L2_PENALTY), made_for=self.digest
        )

    def guide_like(self, text: str, weight: float = EXAMPLE_WEIGHT) -> Guide:
        """Make a guide toward the meaning of one sentence."""
        target = self.encode([readable_text(self, "text", text)]).x[:, 0]
        return guide_to_vector(target, self.variances, weight, self.digest)

    # Counting tokens

    def token_counts(self, texts: Sequence[str]) -> Rows:
        return self.writer.token_counts(texts)

    def latent_lengths(self, texts: Sequence[str]) -> Rows:
        return np.ones(len(texts), np.int64)

    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        for tokenizer in (self.writer.tokenizer, self.encoder.tokenizer):
            texts = detokenize(tokenizer, tokenizer(list(texts), verbose=False)["input_ids"], ())
        return list(texts)

    def token_limits(self, text: str) -> list[tuple[int, int]]:
        by_encoder = int(self.encoder.token_counts([text])[0]), self.encoder.max_tokens
        return [*super().token_limits(text), by_encoder]

    def _as_dataset(
        self, texts: Sequence[str], labels: Sequence[Any] | None, vectors: Tensor
    ) -> Dataset:
        lengths = self.latent_lengths(texts)
        no_tokens = Ragged(torch.zeros(len(texts), dtype=torch.long), lengths)
        return Dataset(texts, no_tokens, self.classes(labels, len(texts)), Ragged(vectors, lengths))

    def _load_writer(self, updates: Updates) -> Writer:
        compute = self.parts.compute
        return Writer(self.parts.pretrained["writer"], self.width, compute, updates).place()

    def _write(self, writer: Writer, vectors: Tensor, request: Request) -> list[str]:
        return writer.write(
            vectors,
            request.strategy,
            request.decoding_seeds,
            noise_fraction=request.settings.writer_noise,
            penalty=request.settings.writer_penalty,
            max_length=self.settings.max_length,
            spaced_marks=self.parts.spaced_marks,
            prompt=request.prompt,
            keywords=request.keywords,
            sources=request.sources,
        )
