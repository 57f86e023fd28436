"""A whole experiment, from a corpus to its scores. Start reading at `Experiment`'s stages."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from ldlm_core import storage
from ldlm_core.data.corpus import Corpus, random_subset
from ldlm_core.data.text import normalise
from ldlm_core.errors import InputError
from ldlm_core.evaluation.metrics import sentence_perplexities
from ldlm_core.evaluation.models import Classifier, Judge, Oracle
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import (
    SCORING_VERSION,
    headline,
    missing_scores,
    score_table,
    write_scores,
)
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.device import Compute
from ldlm_core.models.examples import Examples
from ldlm_core.models.failures import failure_in
from ldlm_core.models.files import read_record, write_record
from ldlm_core.models.flow import FlowLM
from ldlm_core.models.loop import Checkpoint, LogEntry
from ldlm_core.models.pretrained import Pretrained
from ldlm_core.models.progress import log
from ldlm_core.models.seeds import derive_seed
from ldlm_core.models.tensor_files import write_tensors
from ldlm_core.models.training import fit
from ldlm_core.models.weights import own_weights, stored_tensors
from ldlm_core.study import plugins
from ldlm_core.study.config import (
    SPACE_MODELS,
    Config,
    idle_settings,
    plugin_digests,
    plugins_in,
    require_effect,
)
from ldlm_core.study.experiment import checks, records
from ldlm_core.study.experiment.baseline import Baseline
from ldlm_core.study.experiment.building import (
    adaptation_of,
    build_model,
    choose_compute,
    examples_of,
    parameter_counts,
    recipe_of,
)
from ldlm_core.study.experiment.controls import model_scores
from ldlm_core.study.experiment.events import tensorboard_log
from ldlm_core.study.experiment.keys import locate_scoring, locate_training, weights_key
from ldlm_core.study.experiment.run import Run, read_weights
from ldlm_core.study.experiment.samples import SampleSet, Variants, sample_table, sampling_scores
from ldlm_core.study.provenance import peak_memory, provenance

# A watcher gets the log so far, and a function that samples n sentences with the current weights.
Watcher = Callable[[Sequence[LogEntry], Callable[[int], list[str]]], None]

VALIDATION_SENTENCES = 256  # behind the validation loss; fewer beside a tiny training set
_WATCHED_STEPS = 25  # of sampling, so that watching costs little beside training


def run_experiment(config: Config | None = None) -> Run:
    """Train, sample and score. Running it again resumes, or returns at once if all is done."""
    return Experiment(config or Config()).score()


class Experiment:
    """An experiment runs one stage at a time. Making it checks every input, before any long work.

    Each stage first does the earlier ones if need be, and returns at once if it is already done.
    """

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise InputError(f"Give the settings as Config(...), not as {type(config).__name__}.")
        require_effect(idle_settings(config))
        self.compute, self.plugin_digests = choose_compute(config), plugin_digests(config)
        self.made_by, found = provenance(self.compute), locate_training(config)
        self.config, self.pretrained, self.path = found.config, found.pretrained, found.path
        self.labels, self._read, self._parent = found.labels, found.corpus, found.parent
        if not records.is_trained(self.path):  # before the oracle, which may be a large download
            checks.check_size(self.config, self.compute)
            checks.check_training(self.config, self._read, self.untrained)
        found = locate_scoring(found)
        self.config, self.pretrained = found.config, found.pretrained
        self.scoring_path = self.path / found.scoring_key
        if not records.is_scored(self.scoring_path):
            self._check_scoring()

    # The stages

    def train(self, watcher: Watcher | None = None) -> pd.DataFrame:
        """Train the model, and return its training log."""
        with storage.making(self.path / records.WEIGHTS, self.path / records.CONFIG) as is_due:
            if is_due:
                with self.compute.explaining_memory():
                    self._train(watcher)
        return pd.DataFrame(records.stored_history(self.path, self.config.steps))

    def sample(self) -> pd.DataFrame:
        """Generate the sentences that will be scored, and return them."""
        with self._unless_scored() as sets:
            if sets:
                return sample_table(sets, self.config, self.corpus)
        return pd.DataFrame(records.stored_samples(self.scoring_path)).drop(columns="perplexity")

    def score(self) -> Run:
        """Score the samples, and return the finished run."""
        with self._unless_scored() as sets:
            if sets:
                self.score_sets(sets)
        # A scoring that needs a user's sampler must not change what the folder's commands load.
        if not (plugins.is_path(self.config.sampler) and records.latest_scoring(self.path)):
            records.mark_latest(self.scoring_path)
        return Run(self.path, self.scoring_path, self.config, trust_code=True)

    def _train(self, watcher: Watcher | None) -> None:
        (train, validation), model = self.examples(), self.untrained
        del self.untrained  # which it is about to stop being
        attempts, config = self.record_start(model.compute), self.config
        notes, seed = model.prepare(train, validation), self._start_from_parent(model)
        # The folder's key already says which training it is, and allows for idle settings.
        file = self.path / records.CHECKPOINT
        checkpoint = Checkpoint(file, config.checkpoint_seconds, is_checked=False)
        with self._monitoring(model, watcher) as on_log:
            history = fit(
                model,
                train.texts,
                labels=train.labels,
                sources=train.sources,
                validation=validation,
                adaptation=adaptation_of(config),
                checkpoint=checkpoint,
                on_log=on_log,
                **recipe_of(config, seed=seed),
            )
        storage.write_lines(self.path / records.HISTORY, history)
        cache: Any = model.parts.cache
        timings = {"encoding": cache.encoding_seconds, "training": history[-1]["seconds"]}
        if "writer" in notes:
            timings["writer_training"] = notes["writer"]["seconds"]
        notes |= {
            "timings": timings,
            "failure": failure_in(history),
            "replayed_steps": sum(entry.get("replayed", 0) for entry in history),
            "peak_memory": peak_memory(self.compute),
            "provenance": {**attempts[-1], "resumed_from": attempts[:-1]},
        }
        write_tensors(self.path / records.WEIGHTS, stored_tensors(model), notes)
        file.unlink(missing_ok=True)

    @contextmanager
    def _unless_scored(self) -> Iterator[list[SampleSet] | None]:
        """Yield the sample sets, with the scoring's folder locked, or None if they are scored."""
        if not records.is_trained(self.path):
            self.train()
        with (
            storage.making(self.scoring_path / records.RESULT) as is_due,
            self.compute.explaining_memory(),
        ):
            if is_due:
                self.require_same_plugins()
            yield self.variants.draw_sample_sets() if is_due else None

    def score_sets(self, sets: Sequence[SampleSet]) -> None:
        """Score sets of sentences as this experiment's own, and write its records."""
        config, scorer, started = self.config, self.scorer, time.monotonic()
        samples = sample_table(sets, config, self.corpus)
        names = filter(plugins.is_path, config.extra_metrics)  # the built-in ones are always scored
        own = {name: plugins.find_part("extra_metrics", name) for name in names}
        rows = evaluate(
            samples,
            scorer,
            config.sample_sizes(),
            self.classifier,
            hold_out=config.hold_out,
            own_metrics=own,
        )
        nll = scorer.surprise(samples["text"].map(normalise).tolist())
        rows += [*sampling_scores(sets), *model_scores(self.variants.model, config, scorer)]
        samples["perplexity"] = _finite(sentence_perplexities(nll))
        self.record_result(sets, samples, score_table(rows), started)

    # Its corpus and its models

    @cached_property
    def corpus(self) -> Corpus:
        """Return the corpus that is trained on, with the labeller's labels if there is one."""
        labeller = self._load(Classifier, "labeller")
        corpus = labeller.labelled(self._read) if labeller else self._read
        return (
            checks.with_readable_sources(corpus, self.untrained)
            if self.config.is_paired
            else corpus
        )

    def examples(self) -> tuple[Examples, Examples]:
        """Return the training examples, and the validation examples that monitor training."""
        size = min(VALIDATION_SENTENCES, math.ceil(len(self.corpus.train) / 4))
        validation = random_subset(self.corpus.validation, size)
        return examples_of(self.corpus.train, self.labels), examples_of(validation, self.labels)

    def build(self, tensors: Mapping[str, Tensor] | None = None) -> DiffusionLM:
        """Build the model: untrained, or else from stored tensors."""
        return build_model(
            self.config, self.pretrained, self.labels, self._read.spaced_marks, tensors
        )

    @cached_property
    def untrained(self) -> DiffusionLM:
        """Build a model that has seen no text. It keeps to the precision of any checkpoint."""
        before = [attempt["precision"] for attempt in self._attempts()][-1:]
        if before == ["bf16"] and self.compute.precision != "bf16":
            raise InputError(
                f"{self.path} has trained in bf16, which {self.compute.hardware} lacks. Resume it "
                f"on hardware like the first, or delete its {records.CHECKPOINT} to start again."
            )
        config = self.config.replace(precision=before[0]) if before else self.config
        return build_model(config, self.pretrained, self.labels, self._read.spaced_marks)

    @cached_property
    def variants(self) -> Variants:
        """Give access to the trained model, and to the controls that are scored beside it."""
        return Variants(self)

    @cached_property
    def scorer(self) -> Scorer:
        """Make the scorer for this corpus, oracle and judge."""
        oracle, judge = self._load(Oracle, "oracle"), self._load(Judge, "judge")
        return Scorer(self.corpus, oracle, judge, self.config.mauve_repeats)

    @cached_property
    def classifier(self) -> Classifier | None:
        """Load the classifier that checks the samples' labels, if there is one."""
        return self._load(Classifier, "classifier")

    def baseline(self) -> Baseline:
        """Load the baseline language model, before any fine-tuning."""
        if "baseline" not in self.pretrained:
            raise InputError("There is no baseline to train: set baseline='gpt2'.")
        return Baseline(
            self.pretrained["baseline"], self.config, self.corpus, self.labels, self.compute
        )

    def describe(self) -> str:
        """Describe the experiment in two lines."""
        config, kind = self.config, "SYNTHETIC text" if self._read.synthetic else "real text"
        if "labeller" in self.pretrained:
            kind += ", model-labelled"
        return (
            f"The {config.preset} preset on {self._read.name} ({kind}), with latent="
            f"{config.latent}: a {config.dim}×{config.layers} denoiser, {config.steps:,} steps.\n"
            f"Computing on {self.compute.hardware}, in {self.compute.precision}."
        )

    def _load(self, kind: Callable[[Pretrained, Compute], Any], setting: str) -> Any:
        return kind(self.pretrained[setting], self.compute) if setting in self.pretrained else None

    def _check_scoring(self) -> None:
        """Refuse what would make sampling or scoring fail, so that no training is wasted on it."""
        storage.ensure_writable(storage.runs_dir(), "LDLM_RUNS_DIR")
        storage.ensure_writable(storage.cache_dir(), "LDLM_CACHE_DIR")
        if self.path.exists():
            storage.ensure_writable(self.path, "LDLM_RUNS_DIR")
        scorer = self.scorer  # only loading checks a model in full
        if self.config.has_baseline:
            self.baseline()
        if plugins_in(self.config):
            checks.check_plugins(self.config, self.build(), self.examples()[0], scorer)

    def _start_from_parent(self, model: DiffusionLM) -> int:
        """Give the model the weights of the `init_from` run, if any. Returns the training seed.

        With its parent's seed, a run would meet the same batches and noise again.
        """
        if not self._parent:
            return self.config.seed
        weights, stored = own_weights(model), read_weights(self._parent.path)[0]
        if self._parent.labels != self.labels:
            log.warning("init_from has other labels, so the labels' embeddings start afresh.")
            weights = {name: own for name, own in weights.items() if "label" not in name}
        if isinstance(model, FlowLM) and not stored["head.tokens"].equal(model.head.tokens.cpu()):
            log.warning("init_from has other tokens, so the token head starts afresh.")
            weights = {name: own for name, own in weights.items() if not name.startswith("head.")}
        for name, weight in weights.items():
            if name not in stored or stored[name].shape != weight.shape:  # a plugin was edited
                raise InputError(f"init_from doesn't fit: it has no {name} of this model's shape.")
            weight.detach().copy_(stored[name])
        return derive_seed(self.config.seed, int(weights_key(self._parent), 16))

    @contextmanager
    def _monitoring(
        self, model: DiffusionLM, watcher: Watcher | None
    ) -> Iterator[Callable[[list[LogEntry]], None]]:
        """Yield the function that passes the log to its file, to TensorBoard and to the watcher."""

        def sample_now(n: int) -> list[str]:
            steps = min(self.config.sampling_steps, _WATCHED_STEPS)
            source = self._read.validation["source"].iloc[0] if self.config.is_paired else None
            return model.generate(n, sampling_steps=steps, decoding="greedy", source=source)

        def on_log(history: list[LogEntry]) -> None:
            if self.config.tensorboard:
                to_tensorboard(history[-1])
            if "validation_loss" in history[-1]:
                storage.write_lines(self.path / records.HISTORY, history)
                if watcher:
                    watcher(history, sample_now)

        with tensorboard_log(self.path / "tensorboard") as to_tensorboard:
            yield on_log

    # Its records

    def require_same_plugins(self) -> None:
        """Refuse to go on if a plugin was edited after its code named the run's folder."""
        if plugin_digests(self.config) != self.plugin_digests:
            raise InputError(
                f"{' or '.join(self.plugin_digests)} was edited while this experiment ran, and its "
                "folder is for the earlier code. Run it again."
            )

    def _attempts(self) -> list[dict[str, Any]]:
        """Return the provenance of each start of a training that is still unfinished."""
        file = self.path / records.CONFIG
        is_begun = file.exists() and (self.path / records.CHECKPOINT).exists()
        return read_record(file).get("attempts", []) if is_begun else []

    def record_start(self, compute: Compute) -> list[dict[str, Any]]:
        """Write config.json, and return the provenance of each start of this training."""
        self.require_same_plugins()
        attempts = [*self._attempts(), provenance(compute)]
        record = {
            "config": self.config.model_dump(),
            "labels": self.labels,
            **{
                f"{k}_revision": m.revision for k, m in self.pretrained.items() if k in SPACE_MODELS
            },
            "data_fingerprint": self._read.fingerprint,
            "scoring_key": self.scoring_path.name,
            "attempts": attempts,
            "own_code": self.plugin_digests,
            "spaced_marks": self._read.spaced_marks,
        }
        write_record(self.path / records.CONFIG, record)
        return attempts

    def record_result(
        self, sets: Sequence[SampleSet], samples: pd.DataFrame, scores: pd.DataFrame, started: float
    ) -> None:
        """Write a scoring's records. result.json comes last, as the proof of completion."""
        scoring, training = self.scoring_path, read_weights(self.path)[1]
        if "failure" not in training:  # an earlier release trained it
            history = records.stored_history(self.path, self.config.steps)
            training["failure"] = records.logged_failure(history)
        timings = training["timings"] | self.variants.decoder_timing()
        timings |= {"sampling": sum(s.seconds for s in sets), "scoring": time.monotonic() - started}
        names = {setting: model.name for setting, model in self.pretrained.items()}  # never paths
        names |= {"dataset": self.corpus.name, "init_from": Path(self.config.init_from).name}
        result = {
            "run": self.path.name,
            "config": self.config.model_dump() | names,
            "scoring_version": SCORING_VERSION,
            "failure": training["failure"],
            "synthetic_data": self.corpus.synthetic,
            "model_labelled": "labeller" in self.pretrained,
            "own_code": self.plugin_digests,
            "spaced_marks": self._read.spaced_marks,
            "metrics": headline(scores),
            "missing_scores": missing_scores(scores),
            "timings": {stage: round(seconds, 2) for stage, seconds in timings.items()},
            "peak_memory": {
                "training": training["peak_memory"],
                "scoring": peak_memory(self.compute),
            },
            "replayed": {
                "training_steps": training.get("replayed_steps", 0),
                "sampling_calls": sum(s.replayed_calls for s in sets),
            },
            "parameters": parameter_counts(self.variants.model),
            "provenance": {
                **self.made_by,
                "data_fingerprint": self._read.fingerprint,
                **{f"{setting}_revision": own.revision for setting, own in self.pretrained.items()},
                "training": training["provenance"],
            },
            **{name: training[name] for name in SPACE_MODELS if name in training},
            **{s.variant: s.training for s in sets if s.training},
            "rows": {"samples": len(samples), "scores": len(scores)},
        }
        storage.write_lines(scoring / records.SAMPLES, (dict(s) for _, s in samples.iterrows()))
        write_scores(scoring / records.SCORES, scores)
        if folders := {
            k: own.source for k, own in self.pretrained.items() if own.source != own.name
        }:
            write_record(scoring / records.SOURCES, {"models": folders})
        write_record(scoring / records.RESULT, result)
        (scoring / records.UNSCORED).unlink(missing_ok=True)


def _finite(values: Any) -> "pd.Series[Any]":
    """Round numbers for JSON, which has no NaN."""
    return pd.Series([round(float(v), 3) if np.isfinite(v) else None for v in values], dtype=object)
