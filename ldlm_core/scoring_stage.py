"""The scoring stage: from a trained model to a scoring folder's decoder, samples and scores."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core import runs, storage
from ldlm_core.adaptation import corruption
from ldlm_core.adaptation.decoder import tuned_decoder
from ldlm_core.config import Config
from ldlm_core.data import Corpus
from ldlm_core.evaluation.oracle import Oracle
from ldlm_core.evaluation.protocol import Evaluation
from ldlm_core.evaluation.round_trip import adaptation_scores
from ldlm_core.evaluation.scores import FROZEN_DECODER, MODEL, PURE_NOISE, score_table
from ldlm_core.generation import NoiseFloor, TextModel, encoder_updates
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.sample_sets import draw_sample_sets, sample_table, sampling_scores


@dataclass(frozen=True)
class Scoring:
    config: Config
    corpus: Corpus
    labels: Sequence[str]
    pretrained: Autoencoder
    folder: Path  # the scoring folder, inside the run folder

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

    def write_scores(self, oracle: Oracle) -> tuple[pd.DataFrame, dict[str, float]]:
        """Write the samples and scores. Returns the scores, and the seconds of each part."""
        sets = draw_sample_sets(self.models, self.config, self.folder)
        start = time.monotonic()
        samples = sample_table(sets)
        evaluation = Evaluation(samples, self.corpus, oracle, self.config)
        scores = score_table([*evaluation.scores(), *sampling_scores(sets), *self._round_trips()])
        samples["perplexity"] = pd.Series(evaluation.sample_perplexities(), dtype=object)
        storage.write_lines(self.folder / runs.SAMPLES, (dict(s) for _, s in samples.iterrows()))
        table = scores.to_csv(index=False, lineterminator="\n")
        storage.write_text(self.folder / runs.SCORES, table)
        timings = {"sampling": sum(s.seconds for s in sets), "scoring": time.monotonic() - start}
        if self.config.tune_decoder:
            timings["decoder_tuning"] = runs.read_decoder(self.folder)[1]["seconds"]
        return scores, timings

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
