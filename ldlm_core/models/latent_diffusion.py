"""The thesis's model: diffusion over a frozen encoder-decoder's state for each token.

A method of your own is a subclass. `fit`, saving and every control, such as labels, `infill` and
`rewrite`, call these methods, so a subclass replaces only what differs:

    loss          what training minimises, which is the mean of `sentence_losses`
    sample_times  the timesteps that training visits
    sample        how noise becomes a latent; it is inherited from `sampling.py`
    decode        how a latent becomes text; `flow.py` has a model that replaces the decoder
    __init__      the normaliser, and any further modules, which are trained and saved too

For example, this model weighs the loss by `alpha`, which is the fraction of a timestep's variance
that is signal (ᾱ in Ho et al., 2020). Its `power` is a keyword of `from_encoder`, and is saved:

    @dataclass(frozen=True)
    class WeightedSettings(LatentDiffusionLM.settings_class):
        power: float = 1.0

    class Weighted(LatentDiffusionLM):
        settings_class = WeightedSettings

        def loss(self, batch):
            t = self.sample_times(len(batch.x))
            weights = self.alpha[t] ** self.settings.power
            return (weights * self.sentence_losses(batch, t)).mean()
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.autoencoder import Autoencoder, Normaliser
from ldlm_core.models.batching import Ragged, Rows
from ldlm_core.models.checks import one_sentence, without
from ldlm_core.models.compact import CompactDenoiser
from ldlm_core.models.constraints import Template
from ldlm_core.models.denoisers import ThesisDenoiser
from ldlm_core.models.device import send
from ldlm_core.models.diffusion import (
    DIFFUSION_STEPS,
    Batch,
    Estimator,
    Source,
    add_noise,
    estimator,
    sentence_distance,
    with_inpainting,
)
from ldlm_core.models.examples import Dataset, Examples, distinct_rows
from ldlm_core.models.finetune import Updates
from ldlm_core.models.infilling import (
    encode_templates,
    lay_out_template,
    spaced_as_given,
    template_of,
)
from ldlm_core.models.pairs import fit_length_predictor, predict_lengths
from ldlm_core.models.parts import Parts
from ldlm_core.models.request import Generated, Request
from ldlm_core.models.sampling import ContinuousLM, adds_noise, word_pieces
from ldlm_core.models.settings import TokenSettings

DENOISERS = {"thesis": ThesisDenoiser, "compact": CompactDenoiser}
_NORMALISER_SENTENCES = 1000  # which give each dimension's mean to about 1% of its spread
# On a clean latent BART's loss is already near zero, and would hold an adapting encoder in place
# only once round trips had begun to fail.
_DECODING_NOISE = 0.5
_LENGTH_SENTENCES = 10_000  # from which a paired corpus's lengths are learnt


class LatentDiffusionLM(ContinuousLM):
    """This is the latent diffusion language model of Dolman (2023) and Lovelace et al. (2022)."""

    latent, settings_class = "tokens", TokenSettings
    min_length = 3  # one token between BOS and EOS
    uses_decoder: ClassVar[bool] = True  # false where `decode` does without the pretrained one

    length_predictor: Tensor | None  # of a paired model; see `pairs.py`

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        self.require_suitable(parts)
        inputs = parts.compute, self.max_length, parts.spaced_marks, parts.updates
        self.autoencoder = Autoencoder(
            parts.pretrained["encoder"], *inputs, self.settings.contextual
        )
        self.width, self.vocabulary_size = self.autoencoder.width, len(self.autoencoder.tokenizer)
        self.normaliser = Normaliser(self.width)
        self.denoiser = self.new_denoiser(DENOISERS, reads_sources=parts.paired)
        self.register_buffer(
            "length_predictor", torch.zeros(self.width + 3) if parts.paired else None
        )

    @classmethod
    def require_suitable(cls, parts: Parts) -> None:
        encoder = parts.pretrained["encoder"]
        architecture = encoder.architecture()
        if cls.uses_decoder and not architecture.is_encoder_decoder:
            raise InputError(
                f"encoder={encoder.name!r} is a {architecture.model_type} model, not an "
                "encoder-decoder. Use one such as bart_base or t5_small, or use the flow model "
                "(preset='flow'), which takes any encoder."
            )
        if cls.uses_decoder and not parts.settings.contextual:
            raise InputError(
                "contextual=False gives latents that the pretrained decoder can't read. Leave it "
                "out, or use the flow model (preset='flow')."
            )
        encoder.require_positions(architecture, parts.settings.max_length)

    def prepare(self, examples: Examples, validation: Examples | None = None) -> dict[str, Any]:
        """Fit the normaliser, and the lengths that new latents will have."""
        self.normaliser.fit(self.autoencoder.vectors(examples.subset(_NORMALISER_SENTENCES).texts))
        self.lengths.fit(self.latent_lengths(examples.texts))
        if self.parts.paired:
            texts, _, sources = examples.subset(_LENGTH_SENTENCES)
            latents = self._source_latents(self.short_sources(sources or ()))
            predictor = fit_length_predictor(latents, self.latent_lengths(texts))
            self.length_predictor = predictor.to(self.device)
        return {}

    # Training

    @torch.no_grad()
    def encode(
        self,
        texts: Sequence[str],
        labels: Sequence[Any] | None = None,
        sources: Sequence[str] | None = None,
    ) -> Batch:
        """Encode texts, with any labels and sources, as a batch of normalised latents."""
        texts, labels, sources = Examples(texts, labels, sources).checked()
        ids, mask = self.autoencoder.token_batch(texts)
        x = self.normaliser.normalise(self.autoencoder.encode(ids, mask))
        classes = send(torch.from_numpy(self.classes(labels, len(texts))), self.device)
        return Batch(
            x, mask, ids, classes, x, self._encode_sources(self.short_sources(sources or ()))
        )

    def loss(self, batch: Batch) -> Tensor:
        """Return the diffusion loss (thesis, equation 3.1): the mean error at random timesteps."""
        t = self.sample_times(len(batch.x))
        return self.sentence_losses(batch, t).mean()

    def sample_times(self, count: int) -> Tensor:
        """Draw a timestep for each sentence, [count]: uniformly from 0 (clean) to 999 (noise)."""
        return torch.randint(DIFFUSION_STEPS, (count,), device=self.device)

    def sentence_losses(self, batch: Batch, t: Tensor) -> Tensor:
        """Noise each latent to its timestep, and return the error of its estimate, [batch]."""
        z = add_noise(batch.x, torch.randn_like(batch.x), self.alpha[t])
        estimate = self.denoise(z, t, batch)
        return sentence_distance(estimate, batch.target, batch.mask, self.settings.loss)

    def decoding_loss(self, batch: Batch) -> Tensor:
        """Return the cross-entropy of a batch's tokens, as decoded from its latents with noise."""
        noised = self.normaliser.restore(batch.x + _DECODING_NOISE * torch.randn_like(batch.x))
        return self.autoencoder.decoder_loss(noised, batch.mask, batch.ids).mean()

    def dataset(self, examples: Examples) -> Dataset:
        (texts, labels, sources), cache = examples, self.parts.cache
        dataset = Dataset(
            texts,
            Ragged.of(list(self.autoencoder.tokenize(texts))),
            self.classes(labels, len(texts)),
            cache.latents(self.autoencoder, texts),
            lambda latents: self.normaliser.normalise(latents.float()),
        )
        if sources is None:
            return dataset
        distinct, rows = distinct_rows(self.short_sources(sources))
        return replace(dataset, sources=cache.latents(self.autoencoder, distinct), source_rows=rows)

    def update(self, updates: Updates) -> None:
        super().update(updates)
        self.autoencoder = self.autoencoder.reloaded(self.parts.updates)

    # Generating. For each batch, `sample` makes latents from `estimator`, and `decode` writes them.

    def estimator(self, mask: Tensor, request: Request) -> Estimator:
        source, guidance = self._encode_sources(request.sources), request.settings.guidance
        estimate_x = estimator(
            self.denoiser, mask, self.null_class, request.label, source, guidance
        )
        if not request.layouts:
            return estimate_x
        latents, is_given = encode_templates(self.autoencoder, request.layouts)
        return with_inpainting(estimate_x, self.normaliser.normalise(latents), is_given)

    def decode(self, x: Tensor, mask: Tensor, request: Request | None = None) -> list[str]:
        """Write the text of each normalised latent, with the pretrained decoder."""
        request = request or self.plain_request(len(x))
        layouts = request.layouts if request.forces_templates else ()
        latents = self.normaliser.restore(x)
        return self.autoencoder.decode(
            latents, mask, request.strategy, request.decoding_seeds, layouts
        )

    def round_trips(self, texts: Sequence[str], by: Autoencoder) -> tuple[list[str], list[str]]:
        """Return texts as tokenised, and as decoded greedily from an autoencoder's latents."""
        if self.uses_decoder:
            return by.round_trips(texts)
        normalise = self.normaliser.normalise
        with self.inference():
            return by.round_trips(texts, decode=lambda own, mask: self.decode(normalise(own), mask))

    # The controls that only a vector for each token allows

    def infill(self, template: str, n: int = 1, *, seed: int = 0, **options: Any) -> list[str]:
        """Fill the gaps of a template, such as "The film is ___ but ___.", in n ways."""
        request = self.request(**without(["prompt", "keywords"], options))
        request = replace(request, templates=[one_sentence("template", template)])
        return self.draw(n, seed, request).texts

    def draw(self, n: int, seed: int, request: Request) -> Generated:
        if request.prompt or request.keywords:
            request = replace(request, templates=[template_of(request.prompt, request.keywords)])
        if not request.templates:
            return super().draw(n, seed, request)
        self.lay_out(request.for_seeds([0]))  # which checks the first, also where n is 0
        written = super().draw(n, seed, request)
        if len(request.templates) > 1:  # those of the infilling scores, which normalise spacing
            return written
        texts = [spaced_as_given(request.templates[0], text) for text in written.texts]
        return replace(written, texts=texts)

    def lay_out(self, request: Request) -> Request:
        if not (request.templates and request.seeds):
            return super().lay_out(request)

        def laid_out(own: Request) -> Template:
            inputs = self.autoencoder, own.templates[0], own.seeds[0]
            return lay_out_template(*inputs, lambda least: self.draw_lengths(own, least)[0])

        layouts = [laid_out(request.only([row])) for row in range(len(request.seeds))]
        return replace(request, layouts=layouts, lengths=[own.length for own in layouts])

    def draw_lengths(self, request: Request, least: int = 1) -> list[int]:
        if self.length_predictor is None or request.length is not None or not request.seeds:
            return super().draw_lengths(request, least)
        sources = self._source_latents(request.sources)
        lengths = predict_lengths(self.length_predictor.cpu(), sources, request.seeds)
        return lengths.clip(max(least, self.min_length), self.max_length).tolist()

    def vary(self, texts: Sequence[str], request: Request, strength: float) -> list[str]:
        return super().vary(texts, request, strength) if adds_noise(strength) else list(texts)

    def blend(self, ends: Sequence[str], weight: float, request: Request, strength: float) -> str:
        self.require_editable(ends, 1)
        return super().blend(ends, weight, request, strength)

    def token_counts(self, texts: Sequence[str]) -> Rows:
        return np.array(
            [len(ids) for ids in self.autoencoder.tokenize(texts, whole=True)], np.int64
        )

    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        return self.autoencoder.detokenize(self.autoencoder.tokenize(texts, whole=True))

    def _encode_sources(self, sources: Sequence[str]) -> Source | None:
        if not sources:
            return None
        batch = self.encode(sources)
        return batch.x, batch.mask

    def _source_latents(self, sources: Sequence[str]) -> list[Tensor]:
        distinct, rows = distinct_rows(sources)
        latents = self.encode_each(distinct)
        return [latents[row] for row in rows]

    def require_editable(self, texts: Sequence[str], strength: float) -> None:
        """Refuse a text that the decoder loses even without noise, as BART loses "no"."""
        remedy = (
            "or run an experiment with tune_decoder=true"
            if self.uses_decoder
            else "in the corpus's words"
        )
        distinct = list(dict.fromkeys(texts)) if adds_noise(strength) else []
        for text, decoded in zip(distinct, self.reconstruct(distinct), strict=True):
            if not set(word_pieces(text.casefold())) & set(word_pieces(decoded.casefold())):
                raise InputError(
                    f"{text!r} can't be edited: even without noise, this model decodes its latent "
                    f"as {decoded!r}. Give a whole sentence, {remedy}."
                )
