"""The scoring stage: from a trained model to a scoring folder's decoder, samples and scores."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core import runs, storage
from ldlm_core.adaptation import corruption
from ldlm_core.adaptation.decoder import tuned_decoder
from ldlm_core.baseline import Baseline
from ldlm_core.config import Config
from ldlm_core.data import Corpus
from ldlm_core.evaluation.classifier import Classifier
from ldlm_core.evaluation.control import infill_scores
from ldlm_core.evaluation.oracle import Oracle
from ldlm_core.evaluation.protocol import Evaluation
from ldlm_core.evaluation.round_trip import adaptation_scores
from ldlm_core.evaluation.scores import BASELINE, FROZEN_DECODER, MODEL, PURE_NOISE, score_table
from ldlm_core.generation import Generated, NoiseFloor, TextModel, encoder_updates
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.sample_sets import (
    Order,
    draw_sample_sets,
    plan_orders,
    sample_table,
    sampling_scores,
)


@dataclass(frozen=True)
class Scoring:
    config: Config
    corpus: Corpus
    labels: Sequence[str]
    pretrained: Autoencoder
    folder: Path  # the scoring folder, inside the run folder
    new_baseline: Callable[[], Baseline]

    @cached_property
    def models(self) -> dict[str, TextModel]:
        """By variant. A tuned decoder is partly a language model, so it comes with controls."""
        config, (tensors, _) = self.config, runs.read_weights(self.folder.parent)
        autoencoder = self.pretrained.with_updates(encoder_updates(tensors))
        frozen = TextModel(config, self.labels, tensors, autoencoder)
        if not config.tune_decoder:
            return {MODEL: frozen}
        if not (self.folder / runs.DECODER).exists():
            self._tune_decoder(frozen, storage.tensors_digest(tensors))
        tuned = frozen.decoding_with(autoencoder.with_updates(runs.read_decoder(self.folder)[0]))
        return {MODEL: tuned, FROZEN_DECODER: frozen, PURE_NOISE: NoiseFloor(tuned)}

    def write_scores(
        self, oracle: Oracle, classifier: Classifier | None
    ) -> tuple[pd.DataFrame, dict[str, float]]:
        """Write the samples and scores. Returns the scores, and the seconds of each part."""
        config, compute = self.config, self.pretrained.compute
        orders, model = plan_orders(config, self.labels), self.models[MODEL]
        sets = draw_sample_sets(orders, self._writer_for, compute, self.folder)
        start = time.monotonic()
        samples = sample_table(sets)
        evaluation = Evaluation(samples, self.corpus, oracle, config, classifier)
        infills = infill_scores(model, self.corpus, oracle, config) if config.infill_samples else ()
        rows = evaluation.scores(), sampling_scores(sets), self._round_trips(), infills
        scores = score_table(chain(*rows))
        samples["perplexity"] = pd.Series(evaluation.sample_perplexities(), dtype=object)
        storage.write_lines(self.folder / runs.SAMPLES, (dict(s) for _, s in samples.iterrows()))
        table = scores.to_csv(index=False, lineterminator="\n")
        storage.write_text(self.folder / runs.SCORES, table)
        timings = {"sampling": sum(s.seconds for s in sets), "scoring": time.monotonic() - start}
        return scores, timings | self._decoder_timing()

    @cached_property
    def baseline(self) -> tuple[Baseline, Mapping[str, Any]]:
        """Trained for as long as the denoiser and the decoder together took, and its notes."""
        seconds = runs.read_weights(self.folder.parent)[1]["timings"]["training"]
        model = self.new_baseline()
        return model, model.train_for(seconds + sum(self._decoder_timing().values()))

    def _decoder_timing(self) -> dict[str, float]:
        if not self.config.tune_decoder:
            return {}
        return {"decoder_tuning": runs.read_decoder(self.folder)[1]["seconds"]}

    def _writer_for(self, order: Order) -> Callable[[Callable[[int], None]], Generated]:
        request = order.n, order.label, order.seed, self.config.replace(guidance=order.guidance)
        if order.variant == BASELINE:
            return partial(self.baseline[0].generate, *request)
        model = self.models.get(order.variant, self.models[MODEL])
        return partial(model.generate, *request, level=order.level)

    def _tune_decoder(self, model: TextModel, model_key: str) -> None:
        """The folder gets its own copy, so that it generates without the cache."""
        corrupt, key = {
            "noise": (corruption.noise_and_swaps, "noise"),
            "denoiser": (corruption.by_denoiser(model.denoiser), model_key),
        }[self.config.decoder_corruption]
        texts, steps = self.corpus.train["text"].tolist(), self.config.decoder_steps
        tuned = tuned_decoder(model.autoencoder, texts, model.normaliser, corrupt, key, steps)
        storage.write_tensors(self.folder / runs.DECODER, *tuned)

    def _round_trips(self) -> Iterator[dict[str, Any]]:
        if self.config.adapts_encoder:
            adapted = self.models.get(FROZEN_DECODER, self.models[MODEL]).autoencoder
            yield from adaptation_scores(adapted, self.pretrained, self.corpus, self.config)
