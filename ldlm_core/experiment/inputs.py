"""Find an experiment's corpus and pretrained models, and the keys that name its folder."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from ldlm_core.config import SPACE_MODELS, Config, idle_settings, keyed_settings, plugin_digests
from ldlm_core.data.corpus import BUILT_IN, Corpus
from ldlm_core.errors import InputError
from ldlm_core.evaluation.models import SENTIMENT_LABELS, Classifier, Judge, Oracle
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import SCORING_VERSION
from ldlm_core.experiment import checks, records
from ldlm_core.experiment.run import Run, load_run, read_weights
from ldlm_core.generation.baseline import Baseline
from ldlm_core.latents.space import DENOISER, LatentSpace, choose_compute, space_class
from ldlm_core.runtime import storage
from ldlm_core.runtime.device import derive_seed
from ldlm_core.runtime.pretrained import Pretrained, find_model
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.provenance import provenance
from ldlm_core.training.finetune import under

# A run and its parent must agree on these settings, which fix the shapes of the weights.
_SHAPING = ("latent", "denoiser", "dim", "layers", "max_length", "self_conditioning")


class Inputs:
    """An experiment's inputs are found, identified and checked as this object is made.

    Without `prepare`, it only names the run's folders: it loads no weights, creates no folder and
    estimates no time.
    """

    def __init__(self, config: Config, *, prepare: bool = True) -> None:
        if not isinstance(config, Config):
            raise InputError(f"Give the settings as Config(...), not as {type(config).__name__}.")
        for name, feature in idle_settings(config).items():
            log.warning("%s has no effect without %s.", name, feature)
        self.compute, self.plugin_digests = choose_compute(config), plugin_digests(config)
        self.made_by = provenance(self.compute) if prepare else {}
        self.source = records.load_training_corpus(config)  # before any labeller relabels it
        if self.source.source_column:
            config = config.replace(source_column=self.source.source_column)
        if config.batch_size > len(self.source.train):
            raise InputError(
                f"batch_size={config.batch_size} is more than the {len(self.source.train)} "
                "training sentences. Lower it, or raise train_limit."
            )
        self.models = find_models(config, *SPACE_MODELS, "labeller")
        self._labeller = self._classifier("labeller")
        self.labels = (self._labeller or self.source).labels if config.class_conditioning else ()
        self.config = config.replace(dataset=_lasting_name(config.dataset, self.source))
        self._parent = _find_parent(config, self.models) if config.init_from != "none" else None
        if self._parent:
            self.config = self.config.replace(init_from=self._parent.path)
        self.path = storage.runs_dir() / self._run_name()
        if prepare and not records.is_trained(self.path):
            checks.check_training(self)  # before the oracle, which may be a large download
        self.scoring_path = self.path / self._find_evaluation_models()
        if prepare and not records.is_scored(self.scoring_path):
            checks.check_scoring(self)

    @cached_property
    def corpus(self) -> Corpus:
        """Return the corpus that is trained on, with the labeller's labels if there is one."""
        return self._labeller.labelled(self.source) if self._labeller else self.source

    @cached_property
    def space(self) -> LatentSpace:
        """Load the latent space, with its models as they were pretrained."""
        return space_class(self.config)(self.config, self.models, self.source.spaced_marks)

    @cached_property
    def oracle(self) -> Oracle:
        """Load the causal language model behind MAUVE and perplexity."""
        return Oracle(self.models["oracle"], self.compute)

    @cached_property
    def judge(self) -> Judge | None:
        """Load the masked language model behind the judge's metrics, if there is one."""
        return Judge(self.models["judge"], self.compute) if "judge" in self.models else None

    @cached_property
    def scorer(self) -> Scorer:
        """Make the scorer for this corpus, oracle and judge."""
        return Scorer(self.corpus, self.oracle, self.judge, self.config.mauve_repeats)

    def baseline(self) -> Baseline:
        """Load the baseline language model, before any fine-tuning."""
        if "baseline" not in self.models:
            raise InputError("There is no baseline to train: set baseline='gpt2'.")
        return Baseline(
            self.models["baseline"], self.config, self.corpus, self.labels, self.compute
        )

    def estimate(self) -> dict[str, float]:
        """Estimate the seconds that each stage before scoring would take on this CPU."""
        return checks.estimate_seconds(self)

    def describe(self) -> str:
        """Describe the experiment in two lines."""
        config, kind = self.config, "SYNTHETIC text" if self.source.synthetic else "real text"
        kind += ", model-labelled" * bool(self._labeller)
        return (
            f"The {config.preset} preset on {self.source.name} ({kind}), with latent="
            f"{config.latent}: a {config.dim}×{config.layers} denoiser, {config.steps:,} steps.\n"
            f"Computing on {self.compute.hardware}, in {self.compute.precision}."
        )

    def load_parent_weights(self, denoiser: nn.Module) -> int:
        """Give the denoiser the weights of the `init_from` run, if any. Returns the training seed.

        With its parent's seed, a run would meet the same batches and noise again.
        """
        if not self._parent:
            return self.config.seed
        weights = under(DENOISER, read_weights(self._parent.path)[0])
        if self._parent.labels != self.labels:
            log.warning("init_from has other labels, so the labels' embeddings start afresh.")
            weights = {name: tensor for name, tensor in weights.items() if "label" not in name}
            weights |= {name: t for name, t in denoiser.state_dict().items() if "label" in name}
        try:
            denoiser.load_state_dict(weights)
        except RuntimeError as error:  # a plugin, which has been edited since
            raise InputError(f"init_from doesn't fit: {' '.join(str(error).split())}") from None
        return derive_seed(self.config.seed, int(_weights_key(self._parent), 16))

    def _classifier(self, setting: str) -> Classifier | None:
        return Classifier(self.models[setting], self.compute) if setting in self.models else None

    def _run_name(self) -> str:
        """Name the run folder. Its key hashes all that changes the weights."""
        config = space_class(self.config).resolve(self.config, self.models)
        inputs: dict[str, Any] = {setting: own.revision for setting, own in self.models.items()}
        inputs |= {"data": self.source.fingerprint, **plugin_digests(config, "training")}
        if self._parent:
            inputs["parent"] = _weights_key(self._parent)
        key = storage.key_of(keyed_settings(config, "training") | inputs)
        encoder = re.sub(r"[^\w.-]+", "_", self.models["encoder"].name)
        name = f"{self.source.name}-{encoder}-{config.dim}x{config.layers}-{key}"
        # A user's file got the prefix only when a built-in corpus took its name.
        return (
            earlier
            if (storage.runs_dir() / (earlier := name.removeprefix("own-"))).exists()
            else name
        )

    def _find_evaluation_models(self) -> str:
        """Find the models that scoring needs, and return the scoring key that they complete."""
        config = with_classifier(self.config, self.labels)
        found = find_models(config, "oracle", "judge", "classifier", "baseline")
        self.models |= found
        self.config = config.replace(
            **{setting: own.source for setting, own in self.models.items()}
        )
        self.classifier = self._classifier("classifier")
        if self.classifier:
            self.classifier.require_labels(self.labels)
        if "baseline" in found:
            found["baseline"].causal_architecture()
        if "judge" in found:
            found["judge"].masked_architecture()
        inputs: dict[str, Any] = {setting: own.revision for setting, own in found.items()}
        inputs |= {"scoring_version": SCORING_VERSION, **plugin_digests(config, "scoring")}
        return storage.key_of(keyed_settings(config, "scoring") | inputs)


def find_models(config: Config, *settings: str) -> dict[str, Pretrained]:
    """Find the pretrained model that each setting names. An optional one may say `none`."""
    names = {setting: getattr(config, setting) for setting in settings}
    wanted = {k: name for k, name in names.items() if name != "none" or k in ("encoder", "oracle")}
    return {setting: find_model(setting, name) for setting, name in wanted.items()}


def with_classifier(config: Config, labels: tuple[str, ...]) -> Config:
    """Settle `classifier="auto"` for a model with these labels."""
    if config.classifier != "auto":
        return config
    return config.replace(classifier="sentiment" if labels == SENTIMENT_LABELS else "none")


def _lasting_name(dataset: str, corpus: Corpus) -> str:
    """Return a name that finds the same corpus again: never `auto`, nor a relative path."""
    return corpus.name if corpus.name in BUILT_IN else str(Path(dataset).expanduser().absolute())


def _weights_key(run: Run) -> str:
    """Identify a run by its weights, which holds for a folder that was moved or renamed."""
    return storage.key_of(storage.file_digest(records.weights_file(run.path)))


def _find_parent(config: Config, models: dict[str, Pretrained]) -> Run:
    """Open the run that `init_from` names, and refuse one whose weights don't carry over."""
    try:
        run = load_run(config.init_from, device="cpu")
    except InputError as error:
        raise InputError(f"init_from can't be used. {error}") from None
    theirs = run.config
    misfits = [
        f"{name}={getattr(theirs, name)!r}, not {getattr(config, name)!r}"
        for name in _SHAPING
        if getattr(theirs, name) != getattr(config, name)
    ]
    if run.trained_with("encoder") != models["encoder"].revision:
        misfits.append(f"encoder={theirs.encoder!r}, as it was then")
    if misfits:
        raise InputError(
            f"init_from doesn't fit: {run.path.name} has {'; '.join(misfits)}. Give this run the "
            "same."
        )
    if run.space_updates():
        raise InputError(
            f"init_from doesn't fit: {run.path.name} has a latent space that was fitted to its own "
            "corpus, so its denoiser doesn't carry over. Start from a run with latent='tokens', "
            "and without lora or unfreeze_layers."
        )
    return run
