"""A whole experiment, from a corpus to its scores. Start reading at `run_stages`."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from ldlm_core.config import SPACE_MODELS, Config, plugin_digests
from ldlm_core.data.text import normalise
from ldlm_core.denoisers import count_parameters
from ldlm_core.errors import InputError
from ldlm_core.evaluation.metrics import sentence_perplexities
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scores import (
    MODEL,
    SCORING_VERSION,
    headline,
    missing_scores,
    score_table,
    write_scores,
)
from ldlm_core.experiment import records
from ldlm_core.experiment.inputs import Inputs
from ldlm_core.experiment.run import Run, read_weights
from ldlm_core.experiment.samples import SampleSet, Variants, sample_table, sampling_scores
from ldlm_core.latents.space import LatentSpace
from ldlm_core.runtime import plugins, storage
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.provenance import peak_memory, provenance
from ldlm_core.runtime.tensor_files import write_tensors
from ldlm_core.training.denoiser import DenoiserTrainer
from ldlm_core.training.loop import CHECKPOINT, LogEntry, fit, tensorboard_log

# A watcher gets the log so far, and a function that samples n sentences with the current weights.
Watcher = Callable[[Sequence[LogEntry], Callable[[int], list[str]]], None]
_WATCHED_STEPS = 25  # of sampling, so that watching costs little beside training


def run_experiment(config: Config | None = None) -> Run:
    """Train, sample and score. Running it again resumes, or returns at once if all is done."""
    return Experiment(config or Config()).score()


def run_stages(
    experiment: "Experiment",
    until: Literal["training", "sampling", "scoring"],
    watcher: Watcher | None = None,
) -> None:
    """Run an experiment's stages up to the one named, skipping whatever its folder already has."""
    config, folder, scoring = experiment.config, experiment.path, experiment.scoring_path

    with storage.making(folder / records.WEIGHTS, folder / records.CONFIG) as is_untrained:
        if is_untrained:
            attempts = experiment.record_start()
            corpus, labels = experiment.corpus, experiment.labels

            # 1. Latents: let the latent space learn what it needs, and encode the corpus.
            space, notes = experiment.space.fit(corpus)
            diffusion, started = space.new_diffusion(len(labels)), time.monotonic()
            seed = experiment.load_parent_weights(diffusion.denoiser)
            trainer = space.new_trainer(config.replace(seed=seed), diffusion, corpus, labels)
            encoding_seconds = time.monotonic() - started

            # 2. Training: teach the denoiser to estimate clean latents from noised ones.
            with experiment.monitoring(space, trainer, watcher) as on_log:
                fit(trainer, folder / CHECKPOINT, folder / records.HISTORY, on_log)
            notes = _training_notes(trainer, notes, encoding_seconds, attempts)
            write_tensors(folder / records.WEIGHTS, space.model_tensors(trainer), notes)
            (folder / CHECKPOINT).unlink(missing_ok=True)
    if until == "training":
        return

    with storage.making(scoring / records.RESULT) as is_unscored:
        if is_unscored:
            # 3. Sampling: denoise pure noise into latents and decode them, also for each control.
            experiment.require_same_plugins()
            sample_sets = experiment.variants.draw_sample_sets()
            if until == "sampling":
                return

            # 4. Scoring: compare the samples with real text.
            samples, scorer, started = (
                sample_table(sample_sets, experiment),
                experiment.scorer,
                time.monotonic(),
            )
            rows = evaluate(samples, scorer, config, experiment.classifier)
            nll = scorer.surprise(samples["text"].map(normalise).tolist())
            rows += sampling_scores(sample_sets)
            rows += experiment.variants.model(MODEL).own_scores(scorer)
            samples["perplexity"] = _finite(sentence_perplexities(nll))
            experiment.record_result(sample_sets, samples, score_table(rows), started)
    # A scoring that needs a user's sampler must not change what the folder's commands load.
    if not (plugins.is_path(config.sampler) and records.latest_scoring(folder)):
        records.mark_latest(scoring)


class Experiment(Inputs):
    """An experiment runs one stage at a time. Making it checks every input, before any long work.

    Each stage first does the earlier ones if need be, and returns at once if it is already done.
    """

    def train(self, watcher: Watcher | None = None) -> pd.DataFrame:
        """Train the model, and return its training log."""
        with self.compute.explaining_memory():
            run_stages(self, "training", watcher)
        return pd.DataFrame(records.stored_history(self.path, self.config.steps))

    def sample(self) -> pd.DataFrame:
        """Generate the sentences that will be scored, and return them."""
        with self.compute.explaining_memory():
            run_stages(self, "sampling")
        if not records.is_scored(self.scoring_path):
            return sample_table(self.variants.stored_sample_sets(), self)
        return pd.DataFrame(records.stored_samples(self.scoring_path)).drop(columns="perplexity")

    def score(self) -> Run:
        """Score the samples, and return the finished run."""
        with self.compute.explaining_memory():
            run_stages(self, "scoring")
        return Run(self.path, self.scoring_path, self.config, trust_code=True)

    @cached_property
    def variants(self) -> Variants:
        """Give access to the trained model, and to the controls that are scored beside it."""
        return Variants(self)

    def require_same_plugins(self) -> None:
        """Refuse to go on if a plugin was edited after its code named the run's folder."""
        if plugin_digests(self.config) != self.plugin_digests:
            raise InputError(
                f"{' or '.join(self.plugin_digests)} was edited while this experiment ran, and its "
                "folder is for the earlier code. Run it again."
            )

    def record_start(self) -> list[dict[str, Any]]:
        """Write config.json, and return the provenance of each start of this training."""
        self.require_same_plugins()
        file, attempts = self.path / records.CONFIG, []
        if file.exists() and (self.path / CHECKPOINT).exists():
            attempts = storage.read_record(file).get("attempts", [])
        if attempts and (before := attempts[-1]["precision"]) != self.compute.precision:
            log.warning(
                f"This run has trained in {before}, and goes on in {self.compute.precision}. Set "
                "precision to keep to one."
            )
        attempts.append(provenance(self.compute))
        record = {
            "config": self.config.model_dump(),
            "labels": self.labels,
            **{f"{k}_revision": m.revision for k, m in self.models.items() if k in SPACE_MODELS},
            "data_fingerprint": self.source.fingerprint,
            "scoring_key": self.scoring_path.name,
            "attempts": attempts,
            "own_code": self.plugin_digests,
            "spaced_marks": self.source.spaced_marks,
        }
        storage.write_record(file, record)
        return attempts

    @contextmanager
    def monitoring(
        self, space: LatentSpace, trainer: DenoiserTrainer, watcher: Watcher | None
    ) -> Any:
        """Yield the function that passes each log entry to TensorBoard and to the watcher."""

        def sample_now(n: int) -> list[str]:
            model = space.text_model(self.labels, space.model_tensors(trainer))
            steps = min(self.config.sampling_steps, _WATCHED_STEPS)
            source = self.source.validation["source"].iloc[0] if self.config.is_paired else None
            model = model.with_options(sampling_steps=steps, decoding="greedy", source=source)
            return model.generate(n).texts

        def on_log(entry: LogEntry) -> None:
            if self.config.tensorboard:
                to_tensorboard(entry)
            if watcher and "validation_loss" in entry:
                watcher(trainer.history, sample_now)

        first_loss = trainer.validation_loss()
        with tensorboard_log(self.path / "tensorboard") as to_tensorboard:
            yield on_log
        if (last_loss := trainer.history[-1]["validation_loss"]) > first_loss:
            log.warning(
                f"The validation loss ended at {last_loss:.3g}, above the {first_loss:.3g} where "
                f"it began. {trainer.remedy}."
            )

    def record_result(
        self, sets: Sequence[SampleSet], samples: pd.DataFrame, scores: pd.DataFrame, started: float
    ) -> None:
        """Write a scoring's records. result.json comes last, as the proof of completion."""
        scoring, training = self.scoring_path, read_weights(self.path)[1]
        if "failure" not in training:  # an earlier release trained it
            history = records.stored_history(self.path, self.config.steps)
            training["failure"] = records.failure_in(history)
        timings = training["timings"] | self.variants.decoder_timing()
        timings |= {"sampling": sum(s.seconds for s in sets), "scoring": time.monotonic() - started}
        names = {setting: model.name for setting, model in self.models.items()}  # never paths
        names |= {"dataset": self.corpus.name, "init_from": Path(self.config.init_from).name}
        model = self.variants.model(MODEL)
        result = {
            "run": self.path.name,
            "config": self.config.model_dump() | names,
            "scoring_version": SCORING_VERSION,
            "failure": training["failure"],
            "synthetic_data": self.corpus.synthetic,
            "model_labelled": "labeller" in self.models,
            "own_code": self.plugin_digests,
            "spaced_marks": self.source.spaced_marks,
            "metrics": headline(scores),
            "missing_scores": missing_scores(scores),
            "timings": {stage: round(seconds, 2) for stage, seconds in timings.items()},
            "peak_memory": {
                "training": training["peak_memory"],
                "scoring": peak_memory(self.compute),
            },
            "parameters": {
                "denoiser": count_parameters(model.diffusion.denoiser),
                **model.space.parameter_counts(),
            },
            "provenance": {
                **self.made_by,
                "data_fingerprint": self.source.fingerprint,
                **{f"{setting}_revision": own.revision for setting, own in self.models.items()},
                "training": training["provenance"],
            },
            **{name: training[name] for name in SPACE_MODELS if name in training},
            **{s.variant: s.training for s in sets if s.training},
            "rows": {"samples": len(samples), "scores": len(scores)},
        }
        storage.write_lines(scoring / records.SAMPLES, (dict(s) for _, s in samples.iterrows()))
        write_scores(scoring / records.SCORES, scores)
        if folders := {k: own.source for k, own in self.models.items() if own.source != own.name}:
            storage.write_record(scoring / records.SOURCES, {"models": folders})
        storage.write_record(scoring / records.RESULT, result)
        (scoring / records.UNSCORED).unlink()


def _training_notes(
    trainer: DenoiserTrainer,
    space_notes: Mapping[str, Any],
    encoding_seconds: float,
    attempts: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    timings = {"encoding": 0, "training": trainer.seconds} | space_notes.get("timings", {})
    timings["encoding"] += encoding_seconds
    return {
        **space_notes,
        "timings": timings,
        "failure": trainer.failure(),
        "peak_memory": peak_memory(trainer.compute),
        "provenance": {**attempts[-1], "resumed_from": attempts[:-1]},
    }


def _finite(values: Any) -> "pd.Series[Any]":
    """Round numbers for JSON, which has no NaN."""
    return pd.Series([round(float(v), 3) if np.isfinite(v) else None for v in values], dtype=object)
