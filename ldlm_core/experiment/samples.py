"""The sampling stage: the sentences that each variant writes for scoring, saved set by set.

A variant is the run's own model, or one of the controls and baselines that are scored beside it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from ldlm_core.config import Config
from ldlm_core.data.corpus import Corpus
from ldlm_core.data.facts import compact_source
from ldlm_core.evaluation.scores import (
    BASELINE,
    FROZEN_DECODER,
    LEVEL,
    MODEL,
    UNGUIDED,
    Row,
    score_row,
)
from ldlm_core.evaluation.subsets import LEVELS, Subset, samples_per_seed, sampling_seeds
from ldlm_core.experiment import records
from ldlm_core.experiment.run import read_decoder, read_weights
from ldlm_core.generation.baseline import Baseline
from ldlm_core.generation.pairs import generate_targets
from ldlm_core.generation.sampling import Generated, OnBatch, TextModel
from ldlm_core.latents.space import UPDATES, space_class
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import Progress
from ldlm_core.runtime.tensor_files import write_tensors
from ldlm_core.training.finetune import under

if TYPE_CHECKING:
    from ldlm_core.experiment.inputs import Inputs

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


def sample_requests(config: Config, labels: Sequence[str], corpus: Corpus) -> list[SampleRequest]:
    """List the sets of sentences that the settings ask for."""
    n = len(scored_sources(config, corpus)) if config.is_paired else config.samples
    labels = () if config.is_paired else labels

    guidance = config.guidance if config.is_paired else 1.0  # toward the source

    def unlabelled(variant: str) -> list[SampleRequest]:
        return [
            SampleRequest(variant, n, seed, guidance=guidance) for seed in sampling_seeds(config)
        ]

    def labelled(variant: str, guidance: float = 1.0) -> list[SampleRequest]:
        n, seeds = samples_per_seed(config, labelled=True), sampling_seeds(config, labelled=True)
        # Seeds beyond the usual sharpen the model's class alignment. Its controls go without.
        seeds = seeds[
            : None if variant == MODEL or config.pool_samples else config.sampling_repeats
        ]
        return [SampleRequest(variant, n, s, k, None, guidance) for k in labels for s in seeds]

    requests = unlabelled(MODEL) + labelled(MODEL, config.guidance)
    for variant in space_class(config).control_variants(config):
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

    def __init__(self, inputs: "Inputs") -> None:
        self._inputs, self._controls = inputs, dict[str, TextModel]()
        self._saved = inputs.scoring_path / records.UNSCORED

    def model(self, variant: str = MODEL) -> TextModel:
        """Return the run's own model, or the control of that name."""
        if variant in (MODEL, UNGUIDED, LEVEL):
            return self._model
        if variant not in self._controls:
            self._controls[variant] = self._model.variant(variant, self._inputs.corpus)
        return self._controls[variant]

    def draw_sample_sets(self) -> list[SampleSet]:
        """Answer every sample request, saving each set at once so that sampling can resume."""
        inputs, sets = self._inputs, self.stored_sample_sets()
        requests = sample_requests(inputs.config, inputs.labels, inputs.source)
        if pending := requests[len(sets) :]:
            progress = Progress("Sampling", sum(r.n for r in requests), sum(s.n for s in sets))
            for request in pending:
                sets.append(self._answer(request, progress.advance))
                storage.write_lines(self._saved, map(asdict, sets))
        return sets

    def stored_sample_sets(self) -> list[SampleSet]:
        """Read the sets that have been sampled but not yet scored."""
        lines = storage.read_lines(self._saved) if self._saved.exists() else []
        return [SampleSet(**line) for line in lines]

    def decoder_timing(self) -> dict[str, float]:
        """Return the seconds that fine-tuning the decoder took, if it was fine-tuned."""
        if not self._inputs.config.tune_decoder:
            return {}
        return {"decoder_tuning": self._decoder[1]["seconds"]}

    def _answer(self, request: SampleRequest, on_batch: OnBatch) -> SampleSet:
        if request.variant == BASELINE:
            baseline, notes = self._baseline
            write = partial(baseline.generate, request.n, request.label)
        else:
            options: Any = {name: getattr(request, name) for name in ("label", "level", "guidance")}
            model = self.model(request.variant).with_options(**options)
            write, notes = partial(model.generate, request.n), model.notes
            if model.config.is_paired:
                sources = map(compact_source, scored_sources(model.config, self._inputs.source))
                write = partial(generate_targets, model, list(sources), 1)
        start = self._inputs.compute.clock()  # the model's own preparation is not timed
        generated: Generated = write(request.seed, on_batch=on_batch)
        seconds = self._inputs.compute.clock() - start
        return SampleSet(**asdict(request), **asdict(generated), seconds=seconds, training=notes)

    @cached_property
    def _model(self) -> TextModel:
        model = self._untuned
        if not self._inputs.config.tune_decoder:
            return model
        return replace(model, space=model.space.with_updates(self._decoder[0]))

    @cached_property
    def _untuned(self) -> TextModel:
        inputs, tensors = self._inputs, read_weights(self._inputs.path)[0]
        return inputs.space.with_updates(under(UPDATES, tensors)).text_model(inputs.labels, tensors)

    @cached_property
    def _decoder(self) -> Any:
        """Fine-tune the decoder. The scoring folder keeps a copy, so that it needs no cache."""
        inputs = self._inputs
        if not (file := inputs.scoring_path / records.DECODER).exists():
            write_tensors(file, *self._untuned.tuned_decoder(inputs.corpus, inputs.path.name))
        return read_decoder(inputs.scoring_path)

    @cached_property
    def _baseline(self) -> tuple[Baseline, Mapping[str, Any]]:
        """Fine-tune the baseline: for its steps, or else for as long as the model trained."""
        timings = read_weights(self._inputs.path)[1]["timings"] | self.decoder_timing()
        baseline = self._inputs.baseline()
        return baseline, baseline.train(sum(timings.values()) - timings["encoding"])


def sample_table(sets: Sequence[SampleSet], inputs: "Inputs") -> pd.DataFrame:
    """Lay the sets out with a row for each sentence, as samples.jsonl has them."""
    tags = ["label", "seed", "guidance", "variant"]
    tags += ["level"] if any(s.level is not None for s in sets) else []
    rows = [{"text": text, **{t: getattr(s, t) for t in tags}} for s in sets for text in s.texts]
    if inputs.config.is_paired:  # a record holds no corpus text, so the source's row stands in
        places = scored_sources(inputs.config, inputs.source).index.tolist() * len(sets)
        rows = [row | {"row": place} for row, place in zip(rows, places, strict=True)]
    return pd.DataFrame(rows, dtype=object)  # so that a missing label stays None


def sampling_scores(sets: Sequence[SampleSet]) -> Iterator[Row]:
    """Score each set's sampling time, and count its empty outputs."""
    for s in sets:
        subset, label = Subset((s.seed,), s.n), s.label if s.level is None else str(s.level)
        yield score_row("empty_outputs", s.empty_outputs, s.variant, subset, label=label)
        yield score_row("inference_seconds", s.seconds, s.variant, subset, label=label)
