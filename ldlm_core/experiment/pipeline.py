"""One experiment: check → encode → train → sample → score. The one place that joins the stages."""

import re
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.config import SPACE_MODELS, Config, idle_settings, keyed_settings
from ldlm_core.data import Corpus
from ldlm_core.data.corpus import BUILT_IN
from ldlm_core.denoisers import count_parameters
from ldlm_core.errors import InputError
from ldlm_core.evaluation.models import SENTIMENT_LABELS, Classifier, Judge, Oracle
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import MODEL, headline, missing_scores
from ldlm_core.experiment import records
from ldlm_core.experiment.estimate import estimate_seconds, require_memory
from ldlm_core.experiment.parent import Parent
from ldlm_core.experiment.part_checks import check_own_parts
from ldlm_core.experiment.parts import Space, choose_compute, find_models, new_space, source_digests
from ldlm_core.experiment.records import UNSCORED, load_training_corpus
from ldlm_core.experiment.run import Run
from ldlm_core.experiment.sample_sets import plan_orders
from ldlm_core.experiment.scoring_stage import Scoring
from ldlm_core.experiment.space_checks import check_space
from ldlm_core.experiment.training_stage import Watcher, train
from ldlm_core.experiment.weights import encoder_updates, read_weights
from ldlm_core.generation.baseline import Baseline
from ldlm_core.generation.model import TextModel
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import duration, log
from ldlm_core.runtime.provenance import peak_memory, provenance
from ldlm_core.training.encoder import Adaptation
from ldlm_core.training.events import require_tensorboard
from ldlm_core.training.loop import CHECKPOINT

LONG_RUN_SECONDS = 300  # an estimate above this is a warning, which Python shows by default


def run_experiment(config: Config | None = None) -> Run:
    """Train, sample and score. Running again resumes, or returns at once if all is done."""
    return Experiment(config or Config()).run()


class Experiment:
    """Making one checks its inputs, so that bad ones are refused before any long work.

    Without `prepare`, it only names its folders: it loads no weights, creates no folder and
    estimates no time.
    """

    def __init__(self, config: Config, *, prepare: bool = True) -> None:
        if not isinstance(config, Config):
            raise InputError(f"Give the settings as Config(...), not as {type(config).__name__}.")
        for name, switch in idle_settings(config).items():
            log.warning("%s has no effect without %s.", name, switch)
        self.compute, self._own_code = choose_compute(config), source_digests(config)
        self._source = load_training_corpus(config)
        if config.batch_size > len(self._source.train):
            raise InputError(
                f"batch_size={config.batch_size} is more than the {len(self._source.train)} "
                "training sentences. Lower it, or raise train_limit."
            )
        self._models = find_models(config, *SPACE_MODELS, "labeller")
        self._encoder, self._labeller = self._models["encoder"], self._classifier("labeller")
        known = (self._labeller or self._source).labels
        self.labels = known if config.class_conditioning else ()
        self.config = config.replace(dataset=_lasting_name(config.dataset, self._source))
        self._parent = None
        if config.init_from != "none":
            self._parent = Parent.find(config, self._encoder.revision)
            self.config = self.config.replace(init_from=self._parent.run.path)
        self.path = storage.runs_dir() / self._name()
        if prepare and not records.is_trained(self.path):
            require_memory(config, self.space, len(self.labels))
            if config.tensorboard:
                require_tensorboard()
            if self.compute.device.type == "cpu":
                self._say_how_long()  # before the oracle, which may be a large download
        self._find_judges()
        if prepare and not records.is_scored(self.scoring_path):
            storage.ensure_writable(storage.runs_dir(), "LDLM_RUNS_DIR")
            storage.ensure_writable(storage.cache_dir(), "LDLM_CACHE_DIR")
            if self.path.exists():
                storage.ensure_writable(self.path, "LDLM_RUNS_DIR")
            _ = self.space, self.oracle, self.judge  # only loading checks a model in full
            if isinstance(self.space, TokenSpace):
                config.pick(Adaptation).check(self.space)
            check_space(self.space, self._source, config.decoding)
            check_own_parts(config, self.space, len(self.labels), lambda: self.scorer)

    @cached_property
    def corpus(self) -> Corpus:
        return self._labeller.labelled(self._source) if self._labeller else self._source

    @cached_property
    def space(self) -> Space:
        return new_space(self.config, self._models, self._source.spaced_marks)

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle(self._models["oracle"], self.compute)

    @cached_property
    def judge(self) -> Judge | None:
        return Judge(self._models["judge"], self.compute) if "judge" in self._models else None

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.corpus, self.oracle, self.judge, self.config.mauve_repeats)

    @property
    def autoencoder(self) -> Space:
        """The released notebook's name for the latent space."""
        return self.space

    def baseline(self) -> Baseline:
        """As pretrained."""
        if "baseline" not in self._models:
            raise InputError("There is no baseline to train: set baseline='gpt2'.")
        return Baseline(
            self._models["baseline"], self.config, self.corpus, self.labels, self.compute
        )

    def run(self) -> Run:
        self.train()
        with self.compute.explaining_memory():
            storage.ensure_made(self._score, self.scoring_path / records.RESULT)
        records.mark_latest(self.scoring_path)
        return Run(self.path, self.scoring_path, self.config, trust_code=True)

    score = run

    def sample(self) -> pd.DataFrame:
        return self.run().samples.drop(columns="perplexity")

    def describe(self) -> str:
        config = self.config
        kind = "SYNTHETIC text" if self._source.synthetic else "real text"
        return (
            f"The {config.preset} preset on {self._source.name} ({kind}): a {config.dim}×"
            f"{config.layers} denoiser, {config.steps:,} steps.\n"
            f"Computing on {self.compute.hardware}, in {self.compute.precision}."
        )

    def train(self, watcher: Watcher | None = None) -> pd.DataFrame:
        with self.compute.explaining_memory():
            storage.ensure_made(
                partial(self._train, watcher),
                self.path / records.WEIGHTS,
                self.path / records.CONFIG,
            )
        return pd.DataFrame(records.stored_history(self.path, self.config.steps))

    def estimate(self) -> dict[str, float]:
        return estimate_seconds(self.config, self.space, self._source, len(self.labels))

    def text_model(self, variant: str = MODEL) -> TextModel:
        with storage.locked(self.scoring_path):  # it may tune the decoder
            return self._scoring().model_of(variant)

    def _classifier(self, setting: str) -> Classifier | None:
        return Classifier(self._models[setting], self.compute) if setting in self._models else None

    def _find_judges(self) -> None:
        """The models that scoring needs, whose revisions complete its key."""
        config = with_classifier(self.config, self.labels)
        judges = find_models(config, "oracle", "judge", "classifier", "baseline")
        self._models |= judges
        self.config = config.replace(**{name: model.source for name, model in self._models.items()})
        self.classifier = self._classifier("classifier")
        if self.classifier:
            self.classifier.require_labels(self.labels)
        if "baseline" in judges:
            judges["baseline"].causal_architecture()
        if "judge" in judges:
            judges["judge"].masked_architecture()
        revisions = {name: model.revision for name, model in judges.items()}
        if self._source.is_respaced:  # so a scoring from before that is not taken for this one
            revisions["spacing"] = "normalised"
        self.scoring_path = self.path / storage.key_of(
            keyed_settings(config, "scoring") | revisions | source_digests(config, "scoring")
        )

    def _name(self) -> str:
        config = self.config
        inputs = {name: model.revision for name, model in self._models.items()}
        inputs["data"] = self._source.fingerprint
        if self._parent:
            inputs["parent"] = self._parent.key
        key = storage.key_of(
            {**keyed_settings(config, "training"), **inputs, **source_digests(config, "training")}
        )
        encoder = re.sub(r"[^\w.-]+", "_", self._encoder.name)
        return f"{self._source.name}-{encoder}-{config.dim}x{config.layers}-{key}"

    def _say_how_long(self) -> None:
        seconds = self.estimate()
        total = sum(seconds.values())
        stages = ", ".join(f"{stage} {duration(part)}" for stage, part in seconds.items() if part)
        advice = " Use a GPU, or preset='laptop'." if self.config.preset == "thesis" else ""
        say = log.warning if total > LONG_RUN_SECONDS else log.info
        say(
            f"On this CPU, in {self.compute.precision}, the whole run takes roughly "
            f"{duration(total)} ({stages}), and then scoring.{advice}"
        )

    def _require_same_code(self) -> None:
        if source_digests(self.config) != self._own_code:
            raise InputError(
                f"{' or '.join(self._own_code)} was edited while this experiment ran, and its "
                "folder is for the earlier code. Run it again."
            )

    def _train(self, watcher: Watcher | None) -> None:
        self._require_same_code()
        attempts = [*self._earlier_attempts(), provenance(self.compute)]
        record = {
            "config": self.config.model_dump(),
            "labels": self.labels,
            **{f"{k}_revision": m.revision for k, m in self._models.items() if k in SPACE_MODELS},
            "data_fingerprint": self._source.fingerprint,
            "scoring_key": self.scoring_path.name,
            "attempts": attempts,
            "own_code": self._own_code,
            "spaced_marks": self._source.spaced_marks,
        }
        storage.write_record(self.path / records.CONFIG, record)
        train(
            self.config,
            self.corpus,
            self.labels,
            self.space,
            self.path,
            attempts,
            self._parent,
            watcher,
        )

    def _earlier_attempts(self) -> list[dict[str, Any]]:
        """What made the checkpoint, if there is one. `precision=auto` may differ here."""
        if not all((self.path / file).exists() for file in (CHECKPOINT, records.CONFIG)):
            return []
        earlier = storage.read_record(self.path / records.CONFIG).get("attempts", [])
        if earlier and earlier[-1]["precision"] != self.compute.precision:
            log.warning(
                "This run has trained in %s, and goes on in %s. Set precision to keep to one.",
                earlier[-1]["precision"],
                self.compute.precision,
            )
        return earlier

    def _scoring(self) -> Scoring:
        inputs = self.config, self.corpus, self.labels, self.space
        return Scoring(*inputs, self.scoring_path, self.baseline)

    def _score(self) -> None:
        self._require_same_code()
        made_by, scoring = provenance(self.compute), self._scoring()
        scores, timings = scoring.finish(self.scorer, self.classifier)
        result = self._result(scoring.models[MODEL], scores, timings, made_by)
        if self.config.has_baseline:
            result["baseline"] = scoring.baseline[1]
        result |= scoring.writer_notes()
        samples = sum(order.n for order in plan_orders(self.config, self.labels))
        result["rows"] = {"samples": samples, "scores": len(scores)}
        if own_folders := {k: m.source for k, m in self._models.items() if m.source != m.name}:
            storage.write_record(self.scoring_path / records.SOURCES, {"models": own_folders})
        storage.write_record(self.scoring_path / records.RESULT, result)
        (self.scoring_path / UNSCORED).unlink()

    def _result(
        self,
        model: TextModel,
        scores: pd.DataFrame,
        timings: dict[str, float],
        made_by: dict[str, Any],
    ) -> dict[str, Any]:
        tensors, training = read_weights(self.path)
        adapted = sum(tensor.numel() for tensor in encoder_updates(tensors).values())
        names = {name: model.name for name, model in self._models.items()}  # not their paths
        names |= {"dataset": self.corpus.name, "init_from": Path(self.config.init_from).name}
        return {
            "run": self.path.name,
            "config": {**self.config.model_dump(), **names},
            "synthetic_data": self.corpus.synthetic,
            "model_labelled": self._labeller is not None,
            "own_code": self._own_code,
            "spaced_marks": self._source.spaced_marks,
            "metrics": headline(scores),
            "missing_scores": missing_scores(scores),
            "timings": {k: round(v, 2) for k, v in {**training["timings"], **timings}.items()},
            "peak_memory": {
                "training": training["peak_memory"],
                "scoring": peak_memory(self.compute),
            },
            "parameters": {
                "denoiser": count_parameters(model.diffusion.denoiser),
                "encoder_decoder": sum(map(count_parameters, self.space.pretrained_models)),
                "encoder_trained": 0 if self.config.has_writer else adapted,
            },
            "provenance": {
                **made_by,
                "data_fingerprint": self._source.fingerprint,
                **{f"{name}_revision": model.revision for name, model in self._models.items()},
                "training": training["provenance"],
            },
        }


def with_classifier(config: Config, labels: tuple[str, ...]) -> Config:
    """With `classifier="auto"` settled for a model of these labels."""
    if config.classifier != "auto":
        return config
    return config.replace(classifier="sentiment" if labels == SENTIMENT_LABELS else "none")


def _lasting_name(dataset: str, corpus: Corpus) -> str:
    """What finds the same corpus again: never `auto`, nor a relative path."""
    return corpus.name if corpus.name in BUILT_IN else str(Path(dataset).expanduser().absolute())
