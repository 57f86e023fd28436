"""The thesis's latent space: a pretrained encoder-decoder's state for each token.

Its own controls are infilling and an exact length. `adaptation.py` fine-tunes its two halves.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForSeq2SeqLM
from transformers.modeling_outputs import BaseModelOutput

from ldlm_core.config import Config, plugins_in
from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.data.facts import compact_source
from ldlm_core.denoisers import count_parameters, token_flops
from ldlm_core.diffusion import (
    Batch,
    Diffusion,
    Estimator,
    SentenceNoise,
    estimator,
    with_inpainting,
)
from ldlm_core.errors import InputError, require_count
from ldlm_core.evaluation.control import infill_scores
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import FITTED_GAUSSIAN, FROZEN_DECODER, PURE_NOISE, Row
from ldlm_core.generation.constraints import (
    GAP,
    KeepTemplates,
    Template,
    around_gaps,
    full_stops,
    word_endings,
)
from ldlm_core.generation.decoding import Bounds, NextTokens, Strategy, detokenize, write_tokens
from ldlm_core.generation.editing import LatentEditor
from ldlm_core.generation.sampling import (
    MOST_SENTENCES,
    WORD_CONTROLS,
    Generated,
    TextModel,
    sentence_seeds,
)
from ldlm_core.latents import adaptation
from ldlm_core.latents.cache import LatentCache, cache_folder, cached_latents, is_cached
from ldlm_core.latents.space import (
    Corruption,
    LatentSpace,
    RoundTrips,
    body_flops,
    require_fit,
    require_positions,
    validation_subset,
)
from ldlm_core.runtime.batching import Rows, length_mask, pad_tokens
from ldlm_core.runtime.causal import place_with_fp32_logits
from ldlm_core.runtime.device import send
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.tensor_files import tensors_digest
from ldlm_core.training.denoiser import DataLoader, DenoiserTrainer
from ldlm_core.training.finetune import Updates, merge

_CHUNK = 8192  # sentences tokenised at once
_GAP_SLACK = 4  # tokens that the decoder may write in a gap beyond the latent's own
_GAUSSIAN_SENTENCES = 1000  # which give some 25 vectors for each dimension
_LENGTH_SENTENCES = 10_000  # from which a paired corpus's lengths are learnt
_LENGTH_SPREAD = 0.5  # of the real one: a target of a typical length is easier to get right
_EDGE = 4  # positions at each end of a latent that have their own mean in the fitted Gaussian


@dataclass(frozen=True)
class TokenModel(LatentEditor):
    """This model samples a vector for each token, so it can hold some tokens and fill in others."""

    unsupported: ClassVar = WORD_CONTROLS | {
        "guides": "Guides can't be used: this model has a vector for each token, and a guide reads "
        "one for the sentence. Use label, or train with preset='words' or 'quick'.",
    }
    space: "TokenSpace"
    length_predictor: Tensor | None = None  # for a paired corpus; see `PairLoader`

    def estimator(self, mask: Tensor) -> Estimator:
        if not (sources := self.only(np.arange(len(mask))).sources):
            return super().estimator(mask)
        states, real = self.space.encode(sources)
        diffusion = replace(self.diffusion, source=(self.normaliser.normalise(states), real))
        return estimator(diffusion, mask, self.label, self.config.guidance)

    def draw_lengths(self, seeds: Sequence[int], exact: int | None = None, least: int = 1) -> Rows:
        """Draw each length around the one that its source predicts, if it has a source."""
        if exact is not None or self.length_predictor is None or not len(seeds):
            return super().draw_lengths(seeds, exact, least)
        rows, distinct = pd.factorize(pd.Series(self.only(np.arange(len(seeds))).sources))
        features = torch.stack([_length_features(x) for x in self.encode(list(distinct))])
        means, spread = features @ self.length_predictor[:-1], self.length_predictor[-1]
        noise = torch.tensor([np.random.default_rng(seed).standard_normal() for seed in seeds])
        lengths = (means[rows] + _LENGTH_SPREAD * spread * noise).exp().round().long().numpy()
        return lengths.clip(max(least, self.space.min_length), self.space.max_length)

    def generate(
        self, n: int, seed: int = 0, *, prompt: str = "", keywords: Sequence[str] = (), **more: Any
    ) -> Generated:
        """Generate n sentences. A prompt and keywords become a template, in their order."""
        if not (prompt or keywords):
            return super().generate(n, seed, **more)
        if more.get("callback"):
            raise InputError("callback can't watch a prompt or keywords on token latents.")
        if any(map(GAP.search, (prompt, *keywords))):
            raise InputError("prompt and keywords can't hold a gap (___). Use infill for gaps.")
        template = " ___ ".join([prompt, *keywords, ""]).strip()
        return Generated(self.infill(template, n, seed, more.get("length")), 0)

    def infill(self, template: str, n: int, seed: int, length: int | None = None) -> list[str]:
        require_count("n", n, most=MOST_SENTENCES)
        self._lay_out(template, 0, length)  # checks the request, also where n is 0
        return self.infill_each([template] * n, seed, length)

    def infill_each(
        self, templates: Sequence[str], seed: int, length: int | None = None, forced: bool = True
    ) -> list[str]:
        """Fill each template by inpainting: its given tokens' latents are held while sampling.

        If `forced`, the decoder must also write the given tokens.
        """
        space, seeds = self.space, sentence_seeds(seed, len(templates))
        laid_out = [self._lay_out(*pair, length) for pair in zip(templates, seeds, strict=True)]
        filled = [template.tokens(space.filler) for template in laid_out]

        def latents_for(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
            x = self.normaliser.normalise(space.encode_ids([filled[row][0] for row in rows])[0])
            is_given = send(pad_tokens([filled[row][1] for row in rows])[0].bool(), x.device)
            return self.sample(with_inpainting(self.estimator(mask), x, is_given), noise)

        def constraints(rows: Rows) -> dict[str, Any]:
            return {"templates": [laid_out[row] for row in rows if forced]}

        lengths = np.array([len(ids) for ids, _ in filled])
        return self.write(seeds, lengths, latents_for, constraints=constraints)

    def _lay_out(self, template: str, seed: int, length: int | None) -> Template:
        """Draw a length as for any sentence, and divide what the given tokens leave among gaps."""
        texts = around_gaps(template)
        pieces, gaps = self.space.template_pieces(texts), len(texts) - 1
        least = sum(map(len, pieces)) + gaps
        require_fit("template", least, self.space.max_length)
        (total,) = self.draw_lengths([seed], length, least).tolist()
        extra = np.random.default_rng([seed, 1]).multinomial(total - least, [1 / gaps] * gaps)
        slack = min(_GAP_SLACK, (self.space.max_length - total) // gaps)
        spaced = [gap for gap, before in enumerate(texts[:-1]) if before.endswith(" ")]
        return Template(pieces, (1 + extra).tolist(), slack, spaced)

    def tuned_decoder(self, corpus: Corpus, run_name: str) -> tuple[Updates, Any]:
        return adaptation.tuned_decoder(self, corpus.train["text"].tolist(), run_name)

    def variant(self, name: str, corpus: Corpus) -> TextModel:
        if name == FROZEN_DECODER:
            return replace(self, space=self.space.with_frozen(self.space.model.get_decoder()))
        if name == PURE_NOISE:
            return self.without_denoiser()
        texts = random_subset(corpus.train, _GAUSSIAN_SENTENCES)["text"].tolist()
        return replace(self, sampler=self._fitted_gaussian(self.encode(texts)))

    def _fitted_gaussian(self, latents: Sequence[Tensor]) -> Callable[..., Tensor]:
        """Make a sampler that draws each vector independently, with one full covariance.

        A vector's mean follows from its position, so that BOS and EOS are where the decoder
        expects them.
        """
        mask = length_mask([len(x) for x in latents])
        x, places = torch.cat(list(latents)).double(), _distances_to_ends(mask)[mask].double()
        means = torch.linalg.pinv(places) @ x  # least squares: [places, width]
        variances, axes = torch.linalg.eigh(torch.cov((x - places @ means).T))
        root = (axes * variances.clamp(min=0).sqrt()) @ axes.T
        means, root = (part.float().to(self.space.compute.device) for part in (means, root))
        # The noise is zero on padding, which gives the mask.
        return lambda _, z, *rest: _distances_to_ends(z.ne(0).any(-1)).float() @ means + z @ root

    def own_scores(self, scorer: Scorer) -> list[Row]:
        config, rows = self.config, list[Row]()
        if config.adapts_encoder:
            rows += adaptation.adaptation_scores(self.space, scorer.corpus)
        if config.infill_samples and not config.is_paired:
            rows += infill_scores(self, scorer)
        return rows


@dataclass(frozen=True)
class PairLoader(DataLoader):
    """This loader adds each sentence's encoded source, for the denoiser to cross-attend to."""

    sources: LatentCache  # of the distinct sources
    source_rows: Rows  # each sentence's, among them

    def batch(self, rows: Rows, latents: Tensor, mask: Tensor) -> Batch:
        states, real = (send(x, mask.device) for x in self.sources.read(self.source_rows[rows]))
        source = self.normaliser.normalise(states), real
        return replace(super().batch(rows, latents, mask), source=source)

    @cached_property
    def length_predictor(self) -> Tensor:
        """Regress log length on the source. Returns the weights, and then the residuals' s.d."""
        normaliser = self.normaliser.to(torch.device("cpu"))
        rows = np.random.default_rng(0).permutation(len(self.labels))[:_LENGTH_SENTENCES]
        states = (self.sources.read(self.source_rows[[row]])[0][0] for row in rows)
        x = torch.stack([_length_features(normaliser.normalise(own)) for own in states]).double()
        y = torch.from_numpy(self.latents.lengths[rows]).double().log()
        weights = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]) * 10, x.T @ y)
        return torch.cat([weights, (y - x @ weights).std()[None]]).float()


def _length_features(source: Tensor) -> Tensor:
    """Describe a source [length, width]. The last two are scaled up, out of the penalty's reach."""
    return torch.cat([source.mean(0), 100 * torch.tensor([math.log(len(source)), 1])])


class TokenSpace(LatentSpace):
    """A sentence's latent is the encoder's last hidden state for each of its tokens."""

    model_class = TokenModel
    min_length = 3  # one token between BOS and EOS

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        pretrained, self.max_length = self.models["encoder"], self.config.max_length
        changes = f"+{tensors_digest(self.updates)}" if self.updates else ""
        self.revision = pretrained.revision + changes  # stands for the weights in a cache's key
        self.model, self.tokenizer = pretrained.load(AutoModelForSeq2SeqLM)
        merge(self.model, self.updates)  # before the cast: bf16 would round a small update away
        place_with_fp32_logits(self.model, self.compute, self.compute.dtype)
        self._start = self.model.generation_config.decoder_start_token_id
        self._opening, self._closing = _special_tokens(self.tokenizer)
        # Decoding stops at the first closing token. BERT's tokenizer doesn't call its own EOS.
        self._end = [*self._closing, self.tokenizer.eos_token_id][0]
        self.width = self.encode(["a"])[0].shape[-1]
        adaptation.trained_part(self.model, self.config)  # refuses an encoder that can't adapt

    @classmethod
    def resolve(cls, config: Config, models: Mapping[str, Pretrained]) -> Config:
        encoder = models["encoder"]
        if not (architecture := encoder.architecture()).is_encoder_decoder:
            raise InputError(
                f"encoder={encoder.name!r} is a {architecture.model_type} model, not an "
                "encoder-decoder. Use one such as bart_base or t5_small, or set latent='sentence'."
            )
        require_positions(encoder, architecture, config.max_length)
        return config

    @property
    def filler(self) -> int:
        """Return the token that stands in a template's gaps when it is encoded."""
        mask = self.tokenizer.mask_token_id
        return self.tokenizer.unk_token_id if mask is None else mask

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return token ids, with the model's BOS and EOS, truncated to `max_length`."""
        return self.tokenizer(list(texts), truncation=True, max_length=self.max_length)["input_ids"]

    def detokenize(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        """Turn token ids into text, in the corpus's own spacing."""
        return detokenize(self.tokenizer, sentences, self.spaced_marks)

    def token_counts(self, texts: Sequence[str]) -> Rows:
        return np.array([len(ids) for ids in self._whole(texts)])

    def as_tokenized(self, texts: Sequence[str]) -> list[str]:
        return self.detokenize(list(self._whole(texts)))

    def _whole(self, texts: Sequence[str]) -> Iterator[list[int]]:
        for start in range(0, len(texts), _CHUNK):
            yield from self.tokenizer(list(texts[start : start + _CHUNK]), verbose=False).input_ids

    def template_pieces(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise the texts around a template's gaps, and refuse any that would be misspelt."""
        texts = [text.rstrip() for text in texts]
        pieces = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        pieces[0], pieces[-1] = self._opening + pieces[0], pieces[-1] + self._closing
        for given, kept in zip(texts, self.detokenize(pieces), strict=True):
            if "".join(given.split()) != "".join(kept.split()):
                raise InputError(
                    "template can't be kept exactly: this model's tokenizer turns "
                    f"{given.strip()!r} into {kept!r}. Spell it another way, or train with an "
                    "encoder such as bart_base."
                )
        return pieces

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        return self.encode_ids(self.tokenize(texts))

    def encode_ids(self, sentences: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Encode sentences that are already tokenised."""
        ids, mask = (send(tensor, self.compute.device) for tensor in pad_tokens(sentences))
        states = self.model.get_encoder()(input_ids=ids, attention_mask=mask.long())
        return states.last_hidden_state.float(), mask

    def decode(
        self,
        latents: Tensor,
        mask: Tensor,
        strategy: Strategy,
        seeds: Sequence[int] = (),
        templates: Sequence[Template] = (),
    ) -> list[str]:
        """Write the text of each latent. With `templates`, each keeps its given tokens."""
        end, first = self._end, self.tokenize(["a"])[0][0]
        has_limits = strategy.slack is not None and not templates
        bounds = Bounds(
            end,
            # The decoder's own start token counts, so a copy of the longest latent needs one more.
            longest=self.max_length + (strategy.slack is not None or bool(templates)),
            first=first if first in self.tokenizer.all_special_ids else None,  # BART's, not T5's
            must_end=True,
            limits=mask.sum(1).cpu().numpy() + (strategy.slack or 0) if has_limits else None,
            keep=KeepTemplates(templates, end, *self._word_boundaries) if templates else None,
        )
        model = NextTokens(self.model, latents.to(self.model.dtype), mask)
        starts = torch.full((len(mask), 1), self._start, device=mask.device)
        return self.detokenize(write_tokens(model, starts, strategy, bounds, seeds))

    @cached_property
    def _word_boundaries(self) -> tuple[list[int], list[int]]:
        """List the tokens that would extend the word before them, and those that end a sentence."""
        tokens = range(len(self.tokenizer))
        return word_endings(self.tokenizer, tokens), full_stops(self.tokenizer, tokens)

    def decoder_loss(
        self, latents: Tensor, mask: Tensor, sentences: Sequence[Sequence[int]]
    ) -> Tensor:
        """Return the decoder's mean cross-entropy on each sentence, given its latent: [batch]."""
        ids, real = (send(tensor, self.compute.device) for tensor in pad_tokens(sentences))
        logits = self.model(
            encoder_outputs=BaseModelOutput(last_hidden_state=latents),
            attention_mask=mask.long(),
            decoder_input_ids=F.pad(ids[:, :-1], (1, 0), value=self._start),
            use_cache=False,
        ).logits  # [batch, longest, vocabulary]
        losses = F.cross_entropy(logits.flatten(0, 1), ids.flatten(), reduction="none")
        return (losses.view_as(ids) * real).sum(1) / real.sum(1)

    def round_trips(self, texts: Sequence[str], corrupt: Corruption | None = None) -> RoundTrips:
        """Compare with the texts as the encoder received them, so that truncation is no error."""
        received = self.detokenize(self.tokenize(texts))
        return replace(super().round_trips(texts, corrupt), originals=received)

    def trainable_copy(self) -> "TokenSpace":
        """Return a copy in fp32, still frozen, that adapters can be put into."""
        compute = replace(self.compute, precision="fp32")
        return TokenSpace(self.config, self.models, self.spaced_marks, self.updates, compute)

    def with_frozen(self, part: torch.nn.Module) -> "TokenSpace":
        """Return a copy in which a part of the model has its pretrained weights again."""
        kept = self._updates_outside(part)
        return TokenSpace(self.config, self.models, self.spaced_marks, kept, self.compute)

    def _updates_outside(self, part: torch.nn.Module) -> Updates:
        prefix = next(name for name, module in self.model.named_modules() if module is part)
        return {name: t for name, t in self.updates.items() if not name.startswith(prefix)}

    def encode_split(self, texts: Sequence[str], stage: str) -> LatentCache:
        return cached_latents(self, texts, stage)

    def new_trainer(
        self, config: Config, diffusion: Diffusion, corpus: Corpus, labels: Sequence[str]
    ) -> DenoiserTrainer:
        if config.adapts_encoder:
            return adaptation.AdaptingTrainer(config, diffusion, self, corpus, labels)
        return super().new_trainer(config, diffusion, corpus, labels)

    def data_loaders(self, corpus: Corpus, labels: Sequence[str]) -> tuple[DataLoader, DataLoader]:
        loaders = super().data_loaders(corpus, labels)
        if not self.config.is_paired:
            return loaders
        paired = []
        for loader, split in zip(loaders, (corpus.train, validation_subset(corpus)), strict=True):
            rows, distinct = pd.factorize(split["source"].map(compact_source))
            sources = self.encode_split(list(distinct), "Encoding sources")
            paired.append(PairLoader(**vars(loader), sources=sources, source_rows=rows))
        return paired[0], paired[1]

    def model_tensors(self, trainer: DenoiserTrainer) -> dict[str, Tensor]:
        tensors, loader = super().model_tensors(trainer), trainer.train
        if isinstance(loader, PairLoader):
            tensors["length_predictor"] = loader.length_predictor
        return tensors

    def text_model(self, labels: Sequence[str], tensors: Mapping[str, Tensor] | None) -> TextModel:
        model: Any = super().text_model(labels, tensors)
        return replace(model, length_predictor=(tensors or {}).get("length_predictor"))

    @classmethod
    def control_variants(cls, config: Config) -> list[str]:
        # A fine-tuned decoder is partly a language model, so it is also scored without a denoiser.
        is_scored = {
            FROZEN_DECODER: config.tune_decoder,
            PURE_NOISE: config.tune_decoder or config.gaussian_floor,
            FITTED_GAUSSIAN: config.gaussian_floor,
        }
        return [variant for variant, is_wanted in is_scored.items() if is_wanted]

    def parameter_counts(self) -> dict[str, int]:
        trained = sum(map(torch.numel, self._updates_outside(self.model.get_decoder()).values()))
        return {"encoder_decoder": count_parameters(self.model), "encoder_trained": trained}

    def flops(self, corpus: Corpus, classes: int, denoised: int, decoded: int) -> dict[str, float]:
        config, texts = self.config, corpus.train["text"].tolist()
        # Only our own denoisers are sure to be buildable without weights.
        with torch.device("cpu" if plugins_in(config, "training") else "meta"):
            denoiser = token_flops(self.new_diffusion(classes).denoiser)
        encoder = body_flops(self.model.get_encoder())
        decoder = 2 * count_parameters(self.model.get_decoder())  # embeddings are its output layer
        encodings = int(not is_cached(cache_folder(self, texts)))
        encodings += config.adapts_encoder and (config.adapt_share < 1 or config.tune_decoder)
        # A backward pass costs two forward ones, or one where the weights are frozen, and
        # self-conditioning adds one on half of the steps.
        step = (3 + 0.5 * config.self_conditioning) * denoiser
        step += config.adapts_encoder * config.adapt_share * 2 * (encoder + decoder)
        tuning = config.tune_decoder * config.decoder_steps * adaptation.DECODER_BATCH * 2 * decoder
        training = config.steps * config.batch_size * step + tuning
        return {
            "encoding": encodings * len(texts) * encoder,
            "training": training * (1 + config.has_baseline),
            "sampling": denoised * config.sampling_steps * denoiser,
            "decoding": decoded * decoder,
        }


SPACE = TokenSpace


def _special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Find the special tokens that a tokenizer puts before a sentence, and after it."""
    marked = tokenizer("a", return_special_tokens_mask=True)
    ids, is_special = marked["input_ids"], marked["special_tokens_mask"]
    first, after_last = is_special.index(0), len(ids) - is_special[::-1].index(0)
    return ids[:first], ids[after_last:]


def _distances_to_ends(mask: Tensor) -> Tensor:
    """Encode each position's distance from both ends, one-hot: [batch, length, 2·(_EDGE + 1)]."""
    before, after = mask.cumsum(1) - 1, mask.sum(1, keepdim=True) - mask.cumsum(1)
    return torch.cat([F.one_hot(d.clamp(0, _EDGE), _EDGE + 1) for d in (before, after)], dim=-1)
