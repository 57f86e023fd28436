"""Sampling from a trained model: from a seed to latents, and from latents to sentences."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypedDict, Unpack

import numpy as np
from torch import Tensor

from ldlm_core.config import Config, feature_of, is_active
from ldlm_core.data.corpus import Corpus
from ldlm_core.data.facts import compact_source
from ldlm_core.data.text import collapse_spaces, label_name
from ldlm_core.diffusion import (
    Diffusion,
    Estimator,
    Noise,
    Sampler,
    SentenceNoise,
    ddim,
    estimator,
    sample,
    sampling_times,
)
from ldlm_core.errors import InputError, did_you_mean, require_count, require_fraction
from ldlm_core.generation.decoding import Strategy, strategy_for
from ldlm_core.runtime import plugins
from ldlm_core.runtime.batching import Rows, batches_by_length, length_mask, padded, unpad
from ldlm_core.runtime.device import derive_seed, send
from ldlm_core.training.denoiser import Normaliser

if TYPE_CHECKING:  # the latent spaces build on this module
    from ldlm_core.evaluation.scorer import Scorer
    from ldlm_core.latents.space import LatentSpace

CONTROLS = frozenset({"guides", "infill", "length", "keep", "tags"})  # that a latent space may lack
WORD_CONTROLS = {
    control: f"{name} can't be used: this model's latent doesn't hold single words. Train with "
    "preset='words'."
    for control, name in {"keep": "keep", "tags": "A tag guide"}.items()
}
MOST_SENTENCES = 10**6  # in one call
REDRAWS = 3  # of an empty output, before it is left empty

# A latent maker maps (a batch's rows, their noise, their mask) to their normalised latents.
LatentMaker = Callable[[Rows, SentenceNoise, Tensor], Tensor]
OnBatch = Callable[[int], None]  # is told how many more sentences have been written


class Options(TypedDict, total=False):
    """Every way of generating takes these options. One that is unset, or None, is the run's own."""

    label: str | None
    level: float | None  # between the two labels of a two-class model: 0 is the first, 1 the second
    guides: Iterable[Any] | None
    guidance: float | None
    sampling_steps: int | None
    decoding: str | None
    temperature: float | None  # this and top_p make a greedy or beam run sample its words
    top_p: float | None
    candidates: int | None  # how many drafts to choose from
    source: str | None  # the text to write a target for, in a model of a paired corpus
    sampler: str | Sampler | None  # a name, or a function
    eta: float | None


@dataclass(frozen=True)
class Step:
    """A step of the sampler shows one batch's latents, each [length, width] and on the CPU."""

    rows: list[int]  # which of the n sentences these are
    t: int  # the timestep, which falls from 999
    noisy: list[Tensor]
    estimates: list[Tensor]  # of the clean latents


@dataclass(frozen=True)
class Generated:
    """Generated sentences come with the number of empty outputs, whether redrawn or not."""

    texts: list[str]
    empty_outputs: int


@dataclass(frozen=True)
class TextModel:
    """A text model is a trained denoiser in its latent space. Each space has a subclass.

    Sentence i of a seed has its own length and noise, whatever else is generated with it.
    """

    # Each of the CONTROLS that this kind of model lacks, with what to tell the user.
    unsupported: ClassVar[Mapping[str, str]] = {}

    config: Config
    space: "LatentSpace"
    normaliser: Normaliser  # on the device
    length_counts: Rows  # how many training sentences have a latent of each length
    labels: tuple[str, ...]
    diffusion: Diffusion
    sampler: Sampler
    label: int | tuple[float, ...] | None = None  # the class to write, or a blend's weights
    guides: tuple[Any, ...] = ()
    sources: tuple[str, ...] = ()  # one for all the sentences to be written, or one for each
    notes: Mapping[str, Any] = field(default_factory=dict)  # on a control variant's own training

    def with_options(self, **options: Unpack[Options]) -> Self:
        """Check a user's options, and return a model that samples with them."""
        if unknown := options.keys() - Options.__optional_keys__:
            name = min(unknown)
            raise TypeError(
                f"There is no option {name!r}.{did_you_mean(name, Options.__optional_keys__)}"
            )
        given = {k: v for k, v in options.items() if k in Config.model_fields and v is not None}
        function: Any = given.pop("sampler") if callable(given.get("sampler")) else None
        config, sampler = self.config.replace(**given), self.sampler
        for name in ("candidates", "sampler", "eta"):
            if options.get(name) is not None and not is_active(config, name):
                raise InputError(
                    f"{name} can't be used: it needs {feature_of(name)}. Leave it out."
                )
        if function or given.keys() & {"sampler", "eta"}:
            sampler = function or find_sampler(config)
        if given.keys() & {"temperature", "top_p"} and not config.samples_words:
            if "decoding" in given:
                raise InputError(
                    f"decoding={config.decoding!r} draws no words, so temperature and top_p can't "
                    "be used. Leave them out, or set decoding='sample'."
                )
            config = config.replace(decoding="sample")
        label = class_of(self.labels, options.get("label"), options.get("level"))
        guides = options.get("guides")
        guides = list(guides) if isinstance(guides, Iterable) else [guides] * (guides is not None)
        checked = tuple(self.checked_guide(f"guides[{i}]", guide) for i, guide in enumerate(guides))
        source = options.get("source")
        sources = () if source is None else (self.checked_source("source", source),)
        return replace(
            self, config=config, sampler=sampler, label=label, guides=checked, sources=sources
        )

    def checked_source(self, name: str, source: object) -> str:
        """Check a source text, and return it in the form that the model reads."""
        if not self.config.is_paired:
            raise InputError(
                f"{name} can't be used: this model was trained without sources. Train on a paired "
                "corpus, or use rewrite to edit a sentence."
            )
        return self.space.checked_text(name, compact_source(one_sentence(name, source)))

    def only(self, rows: Rows) -> Self:
        """Return the model for some of the sentences, with the source of each."""
        if self.config.is_paired and not self.sources and len(rows):
            raise InputError("This model writes a target for a source text. Give source=….")
        count = len(self.sources)
        return replace(self, sources=tuple(self.sources[row % count] for row in rows if count))

    def generate(
        self,
        n: int,
        seed: int = 0,
        *,
        length: int | None = None,
        callback: Callable[[Step], object] | None = None,
        on_batch: OnBatch | None = None,
        **constraints: Any,
    ) -> Generated:
        """Sample n latents from pure noise, and decode them under any lexical `constraints`."""

        def write(places: Rows, seeds: Sequence[int], report: OnBatch | None) -> list[str]:
            model = self.only(places)
            lengths = model.draw_lengths(seeds, length)

            def latents_for(rows: Rows, noise: SentenceNoise, mask: Tensor) -> Tensor:
                estimate_x = model.only(rows).estimator(mask)
                if callback:
                    estimate_x = _watched(estimate_x, callback, places[rows], lengths[rows])
                return self.sample(estimate_x, noise)

            return model.write(seeds, lengths, latents_for, None, lambda _: constraints, report)

        return redrawing_empty(write, n, seed, on_batch)

    def trajectory(self, seed: int, length: int | None = None) -> list[str]:
        """Decode each sampling step's estimate of the seed's first sentence."""
        seeds, steps = sentence_seeds(seed, 1), list[Step]()
        lengths = self.draw_lengths(seeds, length)
        noise, mask = self.start(seeds, lengths)
        self.sample(_watched(self.estimator(mask), steps.append, np.arange(1), lengths), noise)
        return self.decode([step.estimates[0] for step in steps], seeds * len(steps))

    def encode(self, texts: Sequence[str]) -> list[Tensor]:
        """Return each text's normalised latent, [length, width], on the CPU."""
        latents: dict[int, Tensor] = {}
        for rows, states, mask in self.space.encoded_batches(texts):
            own = unpad(self.normaliser.normalise(states), mask.sum(1).cpu().numpy())
            latents.update(zip(rows.tolist(), own, strict=True))
        return [latents[row] for row in range(len(texts))]

    def decode(self, latents: Sequence[Tensor], seeds: Sequence[int]) -> list[str]:
        """Decode normalised latents, each [length, width]."""
        lengths = np.array([len(x) for x in latents], int)
        return self.write(
            seeds, lengths, lambda rows, _, mask: padded(latents, rows).to(mask.device)
        )

    def draw_lengths(self, seeds: Sequence[int], exact: int | None = None, least: int = 1) -> Rows:
        """Give each seed the `exact` length, or draw one of at least `least` as in training."""
        if exact is not None:
            self.require("length")
            require_count("length", exact, max(least, self.space.min_length))
            if exact > self.space.max_length:
                raise InputError(
                    f"length={exact} is past this model's limit of {self.space.max_length}. Lower "
                    "it, or train with a larger max_length."
                )
            return np.full(len(seeds), exact)
        cumulative = self.length_counts.cumsum()
        if least >= len(cumulative):
            return np.full(len(seeds), least)
        shorter, total = cumulative[least - 1], cumulative[-1]
        sentences = [np.random.default_rng(seed).integers(shorter, total) for seed in seeds]
        return np.searchsorted(cumulative, sentences, side="right")

    def start(self, seeds: Sequence[int], lengths: Rows) -> tuple[SentenceNoise, Tensor]:
        """Make a batch's noise source and its mask."""
        device = self.space.compute.device
        noise = SentenceNoise(seeds, lengths.tolist(), self.space.width, device)
        return noise, send(length_mask(lengths), device)

    def estimator(self, mask: Tensor) -> Estimator:
        """Make the function that the sampler calls: the denoiser, with this model's guidance."""
        return estimator(self.diffusion, mask, self.label, self.config.guidance)

    def sample(
        self,
        estimate_x: Estimator,
        noise: Noise,
        times: Sequence[int] | None = None,
        start: Tensor | None = None,
    ) -> Tensor:
        """Run the sampler for one batch: over all timesteps, or over `times` from `start`."""
        times = times or sampling_times(self.config.sampling_steps)
        return sample(self.sampler, estimate_x, noise, self.diffusion.alpha, times, start)

    def write(
        self,
        seeds: Sequence[int],
        lengths: Rows,
        latents_for: LatentMaker,
        strategy: Strategy | None = None,
        constraints: Callable[[Rows], Mapping[str, Any]] = lambda rows: {},
        on_batch: OnBatch | None = None,
    ) -> list[str]:
        """Sample and decode one batch after another, so that memory doesn't grow with n.

        `constraints(rows)` gives further arguments for the space's `decode`.
        """
        texts: dict[int, str] = {}
        strategy = strategy or strategy_for(self.config)
        for rows in batches_by_length(lengths, self.space.compute.batch_tokens):
            own_seeds = [seeds[row] for row in rows]
            with self.space.compute.explaining_memory():
                noise, mask = self.start(own_seeds, lengths[rows])
                latents = self.normaliser.restore(latents_for(rows, noise, mask))
                draws = [derive_seed(seed) for seed in own_seeds]
                more = {**constraints(rows), **self.decoder_inputs(rows)}
                written = self.space.decode(latents, mask, strategy, draws, **more)
            texts.update(zip(rows.tolist(), written, strict=True))
            if on_batch:
                on_batch(len(rows))
        return [texts[row] for row in range(len(seeds))]

    def without_denoiser(self) -> Self:
        """Return the control that decodes the noise which the sampler would have started from."""
        return replace(self, sampler=lambda estimate_x, z, *_: z)

    # What follows differs between latent spaces.

    def decoder_inputs(self, rows: Rows) -> dict[str, Any]:
        """Return whatever else the space's `decode` needs for these sentences."""
        return {}

    def require(self, control: str) -> None:
        """Refuse one of the `CONTROLS` that this kind of model lacks."""
        if control in self.unsupported:
            self._refuse(control)

    def _refuse(self, control: str) -> NoReturn:
        raise InputError(self.unsupported[control])

    def infill(self, template: str, n: int, seed: int, length: int | None = None) -> list[str]:
        """Fill the gaps of a template in n ways."""
        self._refuse("infill")

    def fit_guide(self, texts: Sequence[str], labels: Iterable[Any]) -> Any:
        """Fit a classifier whose `toward(label)` is a guide."""
        self._refuse("guides")

    def fit_tag_guide(self, words: Iterable[Any], tags: Iterable[Any]) -> Any:
        """Learn the tags of words, for guides toward a sequence of tags."""
        self._refuse("tags")

    def guide_like(self, text: str, weight: float) -> Any:
        """Make a guide toward the meaning of one sentence."""
        self._refuse("guides")

    def checked_guide(self, name: str, guide: Any) -> Any:
        """Check one of a user's guides, and return it in the form that sampling uses."""
        self._refuse("guides")

    def rewrite(
        self, texts: Sequence[str], seeds: Sequence[int], strength: float, keep: Sequence[str] = ()
    ) -> list[str]:
        """Write one variation of each text, from its own seed."""
        raise NotImplementedError

    def blend(self, ends: Sequence[str], weight: float, seed: int, strength: float) -> str:
        """Write a sentence that is the fraction `weight` of the way from one end to the other."""
        raise NotImplementedError

    def tuned_decoder(self, corpus: Corpus, run_name: str) -> tuple[Mapping[str, Tensor], Any]:
        """Fine-tune the decoder, for `tune_decoder`. Returns its updates and notes on them."""
        raise NotImplementedError

    def variant(self, name: str, corpus: Corpus) -> "TextModel":
        """Build one of the control models that the space's `control_variants` names."""
        raise NotImplementedError

    def own_scores(self, scorer: "Scorer") -> list[dict[str, Any]]:
        """Compute any scores that only this latent space has, as rows of scores.csv."""
        return []


def find_sampler(config: Config) -> Sampler:
    """Find the sampler that the settings name."""
    return plugins.find_part("sampler", config.sampler, {"ddim": partial(ddim, eta=config.eta)})


def class_of(
    labels: Sequence[str], label: str | None, level: float | None = None
) -> int | tuple[float, ...] | None:
    """Turn a label into its class, or a level into weights for both classes and the null class."""
    if label is None and level is None:
        return None
    if not labels:
        given = f"label={label!r}" if level is None else f"level={level!r}"
        raise InputError(
            f"{given} can't be used: this model was trained without labels. Leave it out, or "
            "train on a labelled corpus such as sst, or with a labeller."
        )
    if level is None:
        if label_name(label) not in labels:
            raise InputError(
                f"label={label!r} is not one of this model's: {', '.join(labels)}."
                + did_you_mean(str(label), labels)
                + " For a point between two labels, use level." * isinstance(label, float)
            )
        return labels.index(label_name(label))
    if label is not None:
        raise InputError("label and level are alternatives: give only one of them.")
    if len(labels) != 2:
        raise InputError(
            f"level can't be used: it runs between two labels, and this model has {len(labels)} "
            f"({', '.join(labels)}). Give a label instead."
        )
    require_fraction("level", level)
    return 1 - float(level), float(level), 0.0


def one_sentence(name: str, text: object) -> str:
    """Check that an argument is one sentence, and clean it as a corpus's sentences are cleaned."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{name}={text!r} can't be used. Give one sentence, as a string.")
    return collapse_spaces(text)


def phrases(name: str, given: Iterable[str] | None) -> tuple[str, ...]:
    """Check a user's list of words or phrases. Those in one string are separated by commas."""
    words: list[Any] = [] if given is None else [given]
    if isinstance(given, str):
        words = [word for word in given.split(",") if word.strip()]
    elif isinstance(given, Iterable):  # a set's order would differ from process to process
        words = sorted(given, key=str) if isinstance(given, set) else list(given)
    for word in words:
        if not isinstance(word, str) or not word.strip():
            raise InputError(f"{name} has {word!r}. Give words, such as ['film', 'actor'].")
    return tuple(dict.fromkeys(one_sentence(name, word) for word in words))


def lexical_constraints(prompt: str | None, keywords: Iterable[str] | None) -> dict[str, Any]:
    """Check a user's prompt and keywords, and return those that were given."""
    given = {
        "prompt": prompt not in (None, "") and one_sentence("prompt", prompt),
        "keywords": phrases("keywords", keywords),
    }
    return {name: value for name, value in given.items() if value}


def sentence_seeds(seed: int, n: int, attempt: int = 0) -> list[int]:
    """Derive a seed for each of n sentences."""
    require_count("n", n, most=MOST_SENTENCES)
    require_count("seed", seed)
    return [derive_seed(seed, index, attempt) for index in range(n)]


def redrawing_empty(
    write: Callable[[Rows, Sequence[int], OnBatch | None], list[str]],
    n: int,
    seed: int,
    on_batch: OnBatch | None,
) -> Generated:
    """Get n texts from `write(their places, their seeds, on_batch)`, and redraw the empty ones."""
    seeds = sentence_seeds(seed, n)
    texts = write(np.arange(n), seeds, on_batch)
    empty_outputs = texts.count("")
    for attempt in range(1, 1 + REDRAWS):
        if pending := [index for index, text in enumerate(texts) if not text]:
            seeds = sentence_seeds(seed, n, attempt)
            redrawn = write(np.array(pending), [seeds[index] for index in pending], None)
            for index, text in zip(pending, redrawn, strict=True):
                texts[index] = text
            empty_outputs += redrawn.count("")
    return Generated(texts, empty_outputs)


def _watched(
    estimate_x: Estimator, callback: Callable[[Step], object], rows: Rows, lengths: Rows
) -> Estimator:
    """Report each call of an estimator, so that no sampler needs to know about callbacks."""

    def watched(z: Tensor, t: int, previous: Tensor | None) -> Tensor:
        x = estimate_x(z, t, previous)
        callback(Step(rows.tolist(), int(t), unpad(z, lengths), unpad(x, lengths)))
        return x

    return watched
