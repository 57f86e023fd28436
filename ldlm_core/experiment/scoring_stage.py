"""The scoring stage: from a trained model to a scoring folder's decoder, samples and scores."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.config import Config, own_parts
from ldlm_core.data import Corpus
from ldlm_core.data.corpus import HELD_OUT, random_subset
from ldlm_core.data.text import normalise
from ldlm_core.evaluation.adaptation import adaptation_scores
from ldlm_core.evaluation.control import infill_scores
from ldlm_core.evaluation.denoising import denoising_scores
from ldlm_core.evaluation.metrics import sentence_perplexities
from ldlm_core.evaluation.models import Classifier
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import (
    BASELINE,
    FITTED_GAUSSIAN,
    FROZEN_DECODER,
    MODEL,
    PLAIN_WRITER,
    PURE_NOISE,
    score_table,
    write_scores,
)
from ldlm_core.experiment import records
from ldlm_core.experiment.parts import Space, new_diffusion
from ldlm_core.experiment.sample_sets import (
    Order,
    draw_sample_sets,
    plan_orders,
    sample_table,
    sampling_scores,
)
from ldlm_core.experiment.weights import encoder_updates, read_decoder, read_weights, text_model
from ldlm_core.experiment.writer_stage import with_writer
from ldlm_core.generation.baseline import Baseline
from ldlm_core.generation.gaussian import fitted_gaussian
from ldlm_core.generation.guides import sentence_space
from ldlm_core.generation.infilling import token_space
from ldlm_core.generation.model import Generated, OnBatch, Sampling, TextModel
from ldlm_core.runtime import storage
from ldlm_core.runtime.tensor_files import Stored, tensors_digest, write_tensors
from ldlm_core.training import corruption
from ldlm_core.training.decoder import tuned_decoder
from ldlm_core.training.finetune import prefixed

_GAUSSIAN_SENTENCES = 1000  # some 25 vectors for each dimension


@dataclass(frozen=True)
class Scoring:
    config: Config
    corpus: Corpus
    labels: Sequence[str]
    pretrained: Space
    folder: Path  # the scoring folder, inside the run folder
    new_baseline: Callable[[], Baseline]

    @cached_property
    def models(self) -> dict[str, TextModel]:
        """By variant. A tuned decoder is partly a language model, so it comes with controls."""
        config, tensors = self.config, self._weights[0]
        frozen = text_model(config, self.labels, tensors, self._adapted)
        if not config.tune_decoder:
            return {MODEL: frozen}
        if not (self.folder / records.DECODER).exists():
            self._tune_decoder(frozen, self._model_key())
        tuned = replace(frozen, space=self._adapted.with_updates(read_decoder(self.folder)[0]))
        return {MODEL: tuned, FROZEN_DECODER: frozen}

    def model_of(self, variant: str) -> TextModel:
        if variant == FITTED_GAUSSIAN:
            return self._gaussian
        if variant == PLAIN_WRITER:
            return self._plain[0]
        model = self.models.get(variant, self.models[MODEL])
        return model.noise_floor() if variant == PURE_NOISE else model

    def writer_notes(self) -> dict[str, Any]:
        """On the training of each writer that there is."""
        if not self.config.has_writer:
            return {}
        plain = {PLAIN_WRITER: self._plain[1]} if self.config.plain_writer else {}
        return {"writer": self._weights[1]["writer"], **plain}

    def finish(
        self, scorer: Scorer, classifier: Classifier | None
    ) -> tuple[pd.DataFrame, dict[str, float]]:
        """Write the samples and scores. Returns the scores, and the seconds of each part."""
        config, compute = self.config, self.pretrained.compute
        orders, model = plan_orders(config, self.labels), self.models[MODEL]
        sets = draw_sample_sets(orders, self._writer_for, compute, self.folder)
        start = time.monotonic()
        samples = sample_table(sets)
        rows = evaluate(samples, scorer, config, classifier)
        each = sentence_perplexities(scorer.surprise(samples["text"].map(normalise).tolist()))
        rows += sampling_scores(sets)
        if config.adapts_encoder:
            spaces = token_space(self._adapted), token_space(self.pretrained)
            rows += adaptation_scores(*spaces, self.corpus, config)
        if config.denoiser == "vector":  # which is the fitted Gaussian until it is trained
            untrained = new_diffusion(config, model.space, len(self.labels))
            split = HELD_OUT if config.hold_out and self.corpus.held_out is not None else "test"
            rows += denoising_scores(model, untrained, self.corpus, split, config)
        if n := config.infill_samples:
            rows += infill_scores(model, scorer, n, config.sampling_seed, config.pick(Sampling))
        scores = score_table(rows)
        finite = [round(float(value), 3) if np.isfinite(value) else None for value in each]
        samples["perplexity"] = pd.Series(finite, dtype=object)
        storage.write_lines(self.folder / records.SAMPLES, (dict(s) for _, s in samples.iterrows()))
        write_scores(self.folder / records.SCORES, scores)
        timings = {"sampling": sum(s.seconds for s in sets), "scoring": time.monotonic() - start}
        return scores, timings | self._decoder_timing()

    @cached_property
    def baseline(self) -> tuple[Baseline, Mapping[str, Any]]:
        """With its notes. Without steps, it trains for as long as the denoiser and decoder did."""
        timings = self._weights[1]["timings"]
        seconds = timings["training"] + timings.get("writer_training", 0)
        seconds += sum(self._decoder_timing().values())
        model = self.new_baseline()
        return model, model.train(seconds)

    @cached_property
    def _gaussian(self) -> TextModel:
        texts = random_subset(self.corpus.train, _GAUSSIAN_SENTENCES)["text"].tolist()
        return fitted_gaussian(self.models[MODEL], texts)

    @cached_property
    def _plain(self) -> tuple[TextModel, Mapping[str, Any]]:
        model = self.models[MODEL]
        space = sentence_space(model.space, "plain_writer")
        fresh = replace(space, updates=prefixed("projection.", vars(space.projection)))
        plain, notes = with_writer(self.config, self.corpus, fresh, is_plain=True)
        return replace(model.noise_floor(), space=replace(plain, writer_noise=1.0)), notes

    @cached_property
    def _weights(self) -> Stored:
        return read_weights(self.folder.parent)

    @cached_property
    def _adapted(self) -> Space:
        """With the run's encoder, and the pretrained decoder."""
        return self.pretrained.with_updates(encoder_updates(self._weights[0]))

    def _model_key(self) -> str:
        """Stands for the denoiser's errors. Any code of the user's is in the run's key."""
        own = self.folder.parent.name if own_parts(self.config, "training") else ""
        return tensors_digest(self._weights[0]) + own

    def _decoder_timing(self) -> dict[str, float]:
        if not self.config.tune_decoder:
            return {}
        return {"decoder_tuning": read_decoder(self.folder)[1]["seconds"]}

    def _writer_for(self, order: Order) -> Callable[[OnBatch], Generated]:
        request = order.n, order.label, order.seed
        if order.variant == BASELINE:
            return partial(self.baseline[0].generate, *request)
        model = self.model_of(order.variant)
        sampling = replace(self.config.pick(Sampling), guidance=order.guidance)
        return partial(model.generate, *request, sampling, level=order.level)

    def _tune_decoder(self, model: TextModel, model_key: str) -> None:
        """The folder gets its own copy, so that it generates without the cache."""
        corrupt, key = {
            "noise": (corruption.noise_and_swaps, "noise"),
            "denoiser": (corruption.by_denoiser(model.diffusion), model_key),
        }[self.config.decoder_corruption]
        texts, steps = self.corpus.train["text"].tolist(), self.config.decoder_steps
        tuned = tuned_decoder(
            token_space(self._adapted), texts, model.normaliser, corrupt, key, steps
        )
        write_tensors(self.folder / records.DECODER, *tuned)
