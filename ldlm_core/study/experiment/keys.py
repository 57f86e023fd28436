"""Find an experiment's corpus and pretrained models, and the keys that name its folders."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ldlm_core import storage
from ldlm_core.data.corpus import BUILT_IN, Corpus
from ldlm_core.errors import InputError
from ldlm_core.evaluation.models import SENTIMENT_LABELS, Classifier
from ldlm_core.evaluation.scores import SCORING_VERSION
from ldlm_core.models.autoencoder import SCALE
from ldlm_core.models.files import file_digest, key_of
from ldlm_core.models.pretrained import Pretrained, find_model
from ldlm_core.models.sentence.encoder import has_own_conventions
from ldlm_core.models.weights import UPDATES
from ldlm_core.study import plugins
from ldlm_core.study.config import SPACE_MODELS, Config, keyed_settings, plugin_digests
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.building import built_in_class, choose_compute, model_parts
from ldlm_core.study.experiment.corpora import load_training_corpus
from ldlm_core.study.experiment.run import Run, load_run, read_weights

# A run and its parent must agree on these settings, which fix the shapes of the weights.
_SHAPING = (
    "latent",
    "model",
    "denoiser",
    "dim",
    "layers",
    "max_length",
    "self_conditioning",
    "contextual",
)


@dataclass(frozen=True)
class Located:
    """These are an experiment's inputs, as they were found, and the folders that they name."""

    config: Config  # with each `auto` settled, and with names that find the same inputs again
    corpus: Corpus  # before any labeller relabels it
    labels: tuple[str, ...]
    pretrained: dict[str, Pretrained]  # by setting
    parent: Run | None  # that `init_from` names
    path: Path  # of the run folder
    scoring_key: str = ""  # which `locate_scoring` adds


def locate_training(config: Config) -> Located:
    """Find what training needs, and name the run folder. This loads no weights."""
    corpus = load_training_corpus(config)
    if corpus.source_column:
        config = config.replace(source_column=corpus.source_column)
    if config.batch_size > len(corpus.train):
        raise InputError(
            f"batch_size={config.batch_size} is more than the {len(corpus.train)} training "
            "sentences. Lower it, or raise train_limit."
        )
    pretrained, labels = find_models(config, *SPACE_MODELS, "labeller"), corpus.labels
    if "labeller" in pretrained:
        labels = Classifier(pretrained["labeller"], choose_compute(config)).labels
    if not plugins.is_path(config.model):  # which checks for itself, when it is built
        built_in_class(config).require_suitable(model_parts(config, pretrained))
    parent = _find_parent(config, pretrained) if config.init_from != "none" else None
    config = config.replace(dataset=_lasting_name(config.dataset, corpus))
    if parent:
        config = config.replace(init_from=parent.path)
    path = storage.runs_dir() / _run_name(config, corpus, pretrained, parent)
    return Located(
        config, corpus, labels if config.class_conditioning else (), pretrained, parent, path
    )


def locate_scoring(located: Located) -> Located:
    """Also find the models that scoring needs, which may be large downloads, and add its key."""
    config = with_classifier(located.config, located.labels)
    found = find_models(config, "oracle", "judge", "classifier", "baseline")
    if "classifier" in found:
        Classifier(found["classifier"], choose_compute(config)).require_labels(located.labels)
    for setting in found.keys() & {"oracle", "baseline"}:
        found[setting].causal_architecture()
    if "judge" in found:
        found["judge"].masked_architecture()
    inputs: dict[str, Any] = {setting: own.revision for setting, own in found.items()}
    inputs |= {"scoring_version": SCORING_VERSION, **plugin_digests(config, "scoring")}
    key, pretrained = key_of(keyed_settings(config, "scoring") | inputs), located.pretrained | found
    config = config.replace(**{setting: own.source for setting, own in pretrained.items()})
    return replace(located, config=config, pretrained=pretrained, scoring_key=key)


def scoring_folder(config: Config) -> Path:
    """Name the folder of an experiment's result. A missing model is downloaded first."""
    # The device is in no key, and a cluster's login node has no GPU.
    located = locate_scoring(locate_training(config.replace(device="cpu")))
    return located.path / located.scoring_key


def _run_name(
    config: Config, corpus: Corpus, pretrained: Mapping[str, Pretrained], parent: Run | None
) -> str:
    """Name the run folder. Its key hashes all that changes the weights."""
    if config.latent == "sentence" and not has_own_conventions(pretrained["encoder"]):
        config = config.replace(pooling="mean")
    inputs: dict[str, Any] = {setting: own.revision for setting, own in pretrained.items()}
    inputs |= {"data": corpus.fingerprint, **plugin_digests(config, "training")}
    if parent:
        inputs["parent"] = weights_key(parent)
    key = key_of(keyed_settings(config, "training") | inputs)
    encoder = re.sub(r"[^\w.-]+", "_", pretrained["encoder"].name)
    name = f"{corpus.name}-{encoder}-{config.dim}x{config.layers}-{key}"
    if config.adapts_encoder and config.encoder_objective == "stable" and _has_grown_latents(name):
        return name.removesuffix(key) + key_of([key, "rescaled"])
    earlier = name.removeprefix("own-")  # a user's file got the prefix once a corpus took its name
    return earlier if (storage.runs_dir() / earlier).exists() else name


def _has_grown_latents(name: str) -> bool:
    """Say whether version 0.1 finished this run, whose stable objective let the latents grow."""
    folder = storage.runs_dir() / name
    return records.is_trained(folder) and UPDATES + SCALE not in read_weights(folder)[0]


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


def weights_key(run: Run) -> str:
    """Identify a run by its weights, which holds for a folder that was moved or renamed."""
    return key_of(file_digest(records.weights_file(run.path)))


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
    if theirs.adapts_encoder or theirs.latent != "tokens":
        raise InputError(
            f"init_from doesn't fit: {run.path.name} has a latent space that was fitted to its own "
            "corpus, so its denoiser doesn't carry over. Start from a run with latent='tokens', "
            "and without lora or unfreeze_layers."
        )
    return run
