"""The sampling stage: the sentences that each variant writes for scoring, saved set by set.

A variant is the run's own model, or one of the controls and baselines that are scored beside it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import Tensor

from ldlm_core import storage
from ldlm_core.data.corpus import Corpus
from ldlm_core.evaluation.scores import (
    BASELINE,
    FITTED_GAUSSIAN,
    FROZEN_DECODER,
    LEVEL,
    MODEL,
    NEAREST_TOKEN,
    PLAIN_WRITER,
    PURE_NOISE,
    UNGUIDED,
    Row,
    score_row,
)
from ldlm_core.evaluation.subsets import LEVELS, Subset
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.decoder_tuning import tune_decoder
from ldlm_core.models.finetune import prefixed
from ldlm_core.models.progress import Progress
from ldlm_core.models.request import OnBatch
from ldlm_core.models.tensor_files import Stored, tensors_digest, write_tensors
from ldlm_core.models.weights import UPDATES
from ldlm_core.study.config import Config
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.baseline import Baseline
from ldlm_core.study.experiment.cache import cache_folder
from ldlm_core.study.experiment.controls import (
    StandIn,
    control_variants,
    fitted_gaussian,
    pure_noise,
    with_nearest_tokens,
    with_pretrained_decoder,
)
from ldlm_core.study.experiment.run import read_decoder, read_weights

if TYPE_CHECKING:
    from ldlm_core.study.experiment.pipeline import Experiment

_DECODER_RECIPE = 3  # enters the cache's key: raise it with any change to what is learnt
_SOURCES_PER_SAMPLE = 10  # so that `samples=100` scores a usual test set, such as E2E's, whole


@dataclass(frozen=True)
class SampleRequest:
    """A sample request asks one variant for n sentences, from one seed and with one label."""

    variant: str
    n: int
    seed: int
    label: str | None = None
    level: float | None = None
    guidance: float = 1.0


@dataclass(frozen=True, kw_only=True)
class SampleSet(SampleRequest):
    """A sample set is a request together with the sentences that answer it."""

    texts: list[str]
    empty_outputs: int
    seconds: float  # from noise to text
    training: Mapping[str, Any]  # notes on a variant that was trained for this scoring
    replayed_calls: int = 0  # of the denoiser, as a CUDA graph


def sample_requests(config: Config, model: DiffusionLM, corpus: Corpus) -> list[SampleRequest]:
    """List the sets of sentences that the settings ask for."""
    n = len(scored_sources(config, corpus)) if config.is_paired else config.samples
    labels, sizes = () if config.is_paired else model.labels, config.sample_sizes()
    guidance = config.guidance if config.is_paired else 1.0  # toward the source

    def unlabelled(variant: str) -> list[SampleRequest]:
        return [SampleRequest(variant, n, seed, guidance=guidance) for seed in sizes.seeds()]

    def labelled(variant: str, guidance: float = 1.0) -> list[SampleRequest]:
        n, seeds = sizes.per_seed(labelled=True), sizes.seeds(labelled=True)
        # Seeds beyond the usual sharpen the model's class alignment. Its controls go without.
        seeds = seeds[
            : None if variant == MODEL or config.pool_samples else config.sampling_repeats
        ]
        return [SampleRequest(variant, n, s, k, None, guidance) for k in labels for s in seeds]

    requests = unlabelled(MODEL) + labelled(MODEL, config.guidance)
    for variant in control_variants(config, model):
        requests += unlabelled(variant)
    # Labelled sets are expensive, so they get one control at most.
    if config.guidance != 1:
        requests += labelled(UNGUIDED)
    elif config.tune_decoder:
        requests += labelled(FROZEN_DECODER)
    if config.level_samples and len(labels) == 2:
        n, seed = config.level_samples, config.sampling_seed
        requests += [SampleRequest(LEVEL, n, seed, None, v, config.guidance) for v in LEVELS]
    if config.has_baseline:
        requests += unlabelled(BASELINE) + labelled(BASELINE)
    return requests


def scored_sources(config: Config, corpus: Corpus) -> "pd.Series[str]":
    """Return a paired corpus's test sources in random order, indexed by their first rows."""
    sources = corpus.test["source"].drop_duplicates().sample(frac=1, random_state=0)
    return sources.iloc[: _SOURCES_PER_SAMPLE * config.samples]


class Variants:
    """This builds each variant of a trained run when it is first needed, and samples from it."""

    def __init__(self, experiment: "Experiment") -> None:
        self._experiment, self._config = experiment, experiment.config
        self._saved = experiment.scoring_path / records.UNSCORED

    @cached_property
    def model(self) -> DiffusionLM:
        """Load the run's own model, with any fine-tuned decoder."""
        if not self._config.tune_decoder:
            return self._untuned
        return self._load(prefixed(UPDATES, self._decoder[0]))

    @cached_property
    def plain_writer(self) -> tuple[DiffusionLM, Mapping[str, Any]]:
        """Fine-tune the writer with no vector, and return the model that has it, with notes."""
        model: Any = self._untuned
        updates, notes = model.train_writer(*self._experiment.examples(), plain=True)
        plain = self._load(prefixed(UPDATES, updates))
        plain.settings = replace(plain.settings, writer_noise=1.0)
        return plain, notes

    def draw_sample_sets(self) -> list[SampleSet]:
        """Answer every sample request, saving each set at once so that sampling can resume."""
        config, sets = self._config, self.stored_sample_sets()
        requests = sample_requests(config, self.model, self._experiment.corpus)
        if pending := requests[len(sets) :]:
            drafts = max(1, config.candidates) if config.is_paired else 1
            total, done = (drafts * sum(own.n for own in each) for each in (requests, sets))
            progress = Progress("Sampling", total, done)
            for request in pending:
                sets.append(self._answer(request, progress.advance))
                storage.write_lines(self._saved, map(asdict, sets))
        return sets

    def stored_sample_sets(self) -> list[SampleSet]:
        """Read the sets that have been sampled but not yet scored."""
        lines = storage.read_lines(self._saved) if self._saved.exists() else []
        return [SampleSet(**line) for line in lines]

    def variant(self, name: str) -> tuple[DiffusionLM, StandIn | None, Mapping[str, Any]]:
        """Return a variant's model, what stands in for its sampler, and notes on its training."""
        if name == PLAIN_WRITER:
            return self.plain_writer[0], pure_noise, self.plain_writer[1]
        if name == FITTED_GAUSSIAN:
            return self.model, self._gaussian, {}
        if name == NEAREST_TOKEN:
            return with_nearest_tokens(self.model, self._experiment.corpus), None, {}
        if name == FROZEN_DECODER and self._config.is_flow:
            return with_pretrained_decoder(self.model), None, {}
        model = self._untuned if name == FROZEN_DECODER else self.model
        return model, pure_noise if name == PURE_NOISE else None, {}

    def decoder_timing(self) -> dict[str, float]:
        """Return the seconds that fine-tuning the decoder took, if it was fine-tuned."""
        return {"decoder_tuning": self._decoder[1]["seconds"]} if self._config.tune_decoder else {}

    def _answer(self, asked: SampleRequest, on_batch: OnBatch) -> SampleSet:
        if asked.variant == BASELINE:
            baseline, notes = self._baseline
            write = partial(baseline.generate, asked.n, asked.label, asked.seed, on_batch)
        else:
            model, stand_in, notes = self.variant(asked.variant)
            n, options = asked.n, {k: getattr(asked, k) for k in ("label", "level", "guidance")}
            if self._config.is_paired:
                n, options["source"] = (
                    1,
                    scored_sources(self._config, self._experiment.corpus).tolist(),
                )
            request = replace(model.request(**options), on_batch=on_batch, stand_in=stand_in)
            write = partial(model.draw, n, asked.seed, request)
        self.model.replayed_calls = 0
        start = self._experiment.compute.clock()  # the model's own preparation is not timed
        generated = write()
        seconds, replayed = self._experiment.compute.clock() - start, self.model.replayed_calls
        return SampleSet(
            **asdict(asked),
            **asdict(generated),
            seconds=seconds,
            training=notes,
            replayed_calls=replayed,
        )

    def _load(self, more: Mapping[str, Tensor]) -> DiffusionLM:
        return self._experiment.build(read_weights(self._experiment.path)[0] | dict(more))

    @cached_property
    def _untuned(self) -> DiffusionLM:
        return self._load({})

    @cached_property
    def _gaussian(self) -> StandIn:
        return fitted_gaussian(self.model, self._experiment.corpus)

    @cached_property
    def _decoder(self) -> Stored:
        """Fine-tune the decoder. The scoring folder keeps a copy, so that it needs no cache."""
        experiment, config = self._experiment, self._config
        if not (file := experiment.scoring_path / records.DECODER).exists():
            model: Any = self._untuned
            texts = experiment.corpus.train["text"].tolist()
            # Runs with the same latents share a decoder, unless it learns from one's denoiser.
            uses_denoiser = config.decoder_corruption == "denoiser"
            inputs = [
                _DECODER_RECIPE,
                cache_folder(model.autoencoder, texts).name,
                config.decoder_steps,
            ]
            inputs += [
                tensors_digest((model.denoiser if uses_denoiser else model.normaliser).state_dict())
            ]
            inputs += [experiment.path.name if uses_denoiser or config.model != "auto" else None]
            tune = partial(
                tune_decoder, model, texts, config.decoder_steps, config.decoder_corruption
            )
            write_tensors(file, *model.parts.cache.trained("decoders", inputs, tune))
        return read_decoder(experiment.scoring_path)

    @cached_property
    def _baseline(self) -> tuple[Baseline, Mapping[str, Any]]:
        """Fine-tune the baseline: for its steps, or else for as long as the model trained."""
        timings = read_weights(self._experiment.path)[1]["timings"] | self.decoder_timing()
        baseline = self._experiment.baseline()
        return baseline, baseline.fine_tune(sum(timings.values()) - timings["encoding"])


def sample_table(sets: Sequence[SampleSet], config: Config, corpus: Corpus) -> pd.DataFrame:
    """Lay the sets out with a row for each sentence, as samples.jsonl has them."""
    tags = ["label", "seed", "guidance", "variant"]
    tags += ["level"] if any(s.level is not None for s in sets) else []
    rows = [{"text": text, **{t: getattr(s, t) for t in tags}} for s in sets for text in s.texts]
    if config.is_paired:  # a record holds no corpus text, so the source's row stands in
        places = scored_sources(config, corpus).index.tolist() * len(sets)
        rows = [row | {"row": place} for row, place in zip(rows, places, strict=True)]
    return pd.DataFrame(rows, dtype=object)  # so that a missing label stays None


def sampling_scores(sets: Sequence[SampleSet]) -> Iterator[Row]:
    """Score each set's sampling time, and count its empty outputs."""
    for s in sets:
        subset, label = Subset((s.seed,), s.n), s.label if s.level is None else str(s.level)
        yield score_row("empty_outputs", s.empty_outputs, s.variant, subset, label=label)
        yield score_row("inference_seconds", s.seconds, s.variant, subset, label=label)
