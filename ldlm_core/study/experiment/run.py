"""The `Run`, through which users read a run folder and generate from its model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ldlm_core.errors import InputError, first_line
from ldlm_core.models.base import STRENGTH, DiffusionLM
from ldlm_core.models.checks import checked_texts, phrases, readable_texts
from ldlm_core.models.files import is_saved_model, read_record, refuse_other_models
from ldlm_core.models.finetune import prefixed
from ldlm_core.models.guides import EXAMPLE_WEIGHT, Probe, listed_guides
from ldlm_core.models.pretrained import Pretrained, find_model, find_saved_model
from ldlm_core.models.progress import log
from ldlm_core.models.request import Step
from ldlm_core.models.saving import read_model
from ldlm_core.models.seeds import sentence_seeds
from ldlm_core.models.tensor_files import Stored, read_tensors
from ldlm_core.models.weights import UPDATES
from ldlm_core.study import plugins
from ldlm_core.study.config import (
    MODELS,
    SPACE_MODELS,
    Config,
    feature_of,
    is_active,
    plugin_digests,
    plugins_in,
)
from ldlm_core.study.experiment import export, records
from ldlm_core.study.experiment.building import build_model, built_in_class, model_settings

# Tables and corpora are imported where they are read: pandas would slow every command down.
if TYPE_CHECKING:
    import pandas as pd

    from ldlm_core.data import Corpus

# This is what to tell a user who asks for a control that the model lacks.
_LACKS = {
    "guides": "Guides can't be used: this model has a vector for each token, and a guide reads one "
    "for the sentence. Use label, or train with preset='words' or 'quick'.",
    "infill": "Infilling needs a latent with a vector for each token, and this model has one for "
    "the sentence. Use generate with prompt or keywords, or train with preset='words'.",
    "keep": "keep can't be used: this model's latent doesn't hold single words. Train with "
    "preset='words'.",
    "tags": "A tag guide can't be used: this model's latent doesn't hold single words. Train with "
    "preset='words'.",
}


class Run:
    """A run is a trained model with one scoring of it, from `run_experiment` or `load_run`."""

    def __init__(
        self, path: Path, scoring_path: Path, config: Config, trust_code: bool | str = False
    ) -> None:
        self.path, self.scoring_path, self.config = path, scoring_path, config
        self._record, self._trust_code = read_record(path / records.CONFIG), trust_code

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    # Its records

    @property
    def labels(self) -> tuple[str, ...]:
        """Return the labels that the model can be asked for."""
        return tuple(self._record["labels"])

    @property
    def controls(self) -> frozenset[str]:
        """Return which of "guides", "infill", "length", "keep" and "tags" this model supports."""
        return self.config.controls

    @property
    def history(self) -> "pd.DataFrame":
        """Return the training log."""
        return _table(records.stored_history(self.path, self.config.steps))

    @property
    def result(self) -> dict[str, Any]:
        """Return the whole of result.json, with the version of its scores."""
        from ldlm_core.evaluation.scores import SCORING_VERSION

        result = records.stored_result(self._scored())
        if (version := result["scoring_version"]) != SCORING_VERSION:
            log.warning(
                f"The scores in {self.scoring_path} have scoring version {version}, and can't be "
                f"compared with those of version {SCORING_VERSION}. Run the experiment again to "
                "score it afresh; the trained model is reused."
            )
        return result

    @property
    def metrics(self) -> dict[str, Any]:
        """Return the headline scores of the unconditional samples."""
        return self.result["metrics"]

    @property
    def scores(self) -> "pd.DataFrame":
        """Return every score, as scores.csv has them."""
        _ = self.result  # which says if they are of another version
        return records.stored_scores(self._scored())

    @property
    def samples(self) -> "pd.DataFrame":
        """Return the sentences that were scored."""
        return _table(records.stored_samples(self._scored()))

    def corpus(self) -> "Corpus | None":
        """Return the corpus that it was trained on, if this machine still has it unchanged."""
        from ldlm_core.study.experiment.corpora import find_training_corpus, with_unseen_text_only

        # An early config.json lacks the fingerprint, and an unscored run has no result.
        record = self._latest_record.get("provenance", self._record)
        corpus = find_training_corpus(self.config, record.get("data_fingerprint", ""))
        return corpus and with_unseen_text_only(corpus, self.config)

    # Generating and editing. Each of these checks its options as settings, and calls `model`.

    def generate(
        self,
        n: int = 1,
        *,
        prompt: str | None = None,
        keywords: Iterable[str] | None = None,
        length: int | None = None,
        seed: int = 0,
        callback: Callable[[Step], object] | None = None,
        source: str | Iterable[str] | None = None,
        **options: Any,
    ) -> list[str]:
        """Generate n sentences, which continue `prompt` and contain all of the `keywords`.

        `length` is the latent's: in words, or in tokens with BOS and EOS. `callback` sees each of
        the sampler's steps, one batch of sentences after another. A paired model writes n
        sentences for its `source`, or for each in a list.
        """
        options |= {"prompt": prompt, "keywords": keywords, "length": length, "source": source}
        return self.model.generate(n, seed=seed, callback=callback, **self._checked(options))

    def infill(
        self,
        template: str,
        n: int = 1,
        *,
        length: int | None = None,
        seed: int = 0,
        **options: Any,
    ) -> list[str]:
        """Fill the gaps of a template, such as "The film is ___ but ___.", in n ways."""
        return self._with("infill").infill(
            template, n, length=length, seed=seed, **self._checked(options)
        )

    def rewrite(
        self,
        text: str | Iterable[str],
        n: int = 1,
        *,
        strength: float = STRENGTH,
        keep: Iterable[str] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> list[str]:
        """Write n variations of a sentence, or of each in a list. More `strength` changes more.

        The phrases in `keep` stay as they are. A list of sentences may have a list as its `label`.
        """
        options = self._checked(options | {"keep": keep})
        return self.model.rewrite(text, n, strength=strength, seed=seed, **options)

    def obeys(
        self, texts: Sequence[str], *, label: Any = None, guides: Any = None
    ) -> list[bool | None]:
        """Say whether each text has its label and obeys the guides, or None if nothing can tell."""
        return self.model.obeys(texts, label=label, **self._checked({"guides": guides}))

    def interpolate(
        self,
        start: str,
        end: str,
        n: int = 5,
        *,
        strength: float = STRENGTH,
        seed: int = 0,
        **options: Any,
    ) -> list[str]:
        """Write n sentences at even steps from `start` to `end`, both included."""
        return self.model.interpolate(
            start, end, n, strength=strength, seed=seed, **self._checked(options)
        )

    def trajectory(self, *, length: int | None = None, seed: int = 0, **options: Any) -> list[str]:
        """Show the seed's first sentence coming out of noise, by decoding each step's estimate."""
        return self.model.trajectory(seed=seed, length=length, **self._checked(options))

    def fit_guide(self, texts: Iterable[str], labels: Iterable[Any]) -> Probe:
        """Fit a classifier to labelled sentences. Its `toward(label)` is a guide."""
        return self._with("guides").fit_guide(texts, labels)

    def fit_tag_guide(self, words: Iterable[Any], tags: Iterable[Any]) -> Any:
        """Learn a tag for each word, such as its part of speech. Its `toward(tags)` is a guide."""
        return self._with("tags").fit_tag_guide(words, tags)

    def guide_like(self, text: str, weight: float = EXAMPLE_WEIGHT) -> Any:
        """Make a guide toward the meaning of one sentence."""
        return self._with("guides").guide_like(text, weight)

    def encode(self, texts: Iterable[str]) -> list[Tensor]:
        """Return each sentence's normalised latent, [length, width], on the CPU."""
        return self.model.encode_each(readable_texts(self.model, "texts", checked_texts(texts)))

    def decode(
        self,
        latents: Iterable[Tensor],
        *,
        decoding: str | None = None,
        seed: int = 0,
        source: str | None = None,
    ) -> list[str]:
        """Decode normalised latents into sentences. `seed` is for a `decoding` that samples."""
        request = self.model.request(**self._checked({"decoding": decoding, "source": source}))
        checked = _checked_latents(latents, self.model.max_length, self.model.width)
        return self.model.decode_each(
            checked, request.for_seeds(sentence_seeds(seed, len(checked)))
        )

    def _with(self, control: str) -> Any:
        require_control(self.config, control)
        return self.model

    def _checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        return checked_options(self.config, options)

    # Sharing it

    def save_pretrained(
        self,
        folder: str | PathLike[str],
        guides: Mapping[str, Any] | None = None,
        repo_id: str | None = None,
    ) -> Path:
        """Export the model to a new folder, which `load_run` opens on any machine.

        `guides` names what `fit_guide` or `fit_tag_guide` returned, to be exported with it.
        `repo_id` is the Hub id that you will upload it as, for the example on its card.
        """
        target = Path(folder).expanduser().absolute()
        export.export(self, target, self.guides if guides is None else guides, repo_id)
        return target

    @cached_property
    def guides(self) -> dict[str, Any]:
        """Return the classifiers and taggers that were exported with this model, by name."""
        return export.read_guides(self.path)

    # Loading its model

    def trained_with(self, setting: str) -> str:
        """Return the revision of the `encoder` or `writer` that the run was trained with."""
        # An export's config.json has the revision of its own copy.
        is_export = is_saved_model(self.path) and records.is_scored(self.path)
        return (self.result["provenance"] if is_export else self._record).get(
            f"{setting}_revision", ""
        )

    @cached_property
    def model(self) -> DiffusionLM:
        """Load the trained model, as a PyTorch module of `ldlm_core.models`."""
        config, record, kind = self.config, self._latest_record, built_in_class(self.config)
        self._check_plugins()
        if is_saved_model(self.path):
            record, tensors = read_model(self.path)
        else:
            tensors = read_weights(self.path)[0]
            if config.tune_decoder:
                tensors |= prefixed(UPDATES, read_decoder(self._scored())[0])
        pretrained = {role: self._as_trained(role) for role in kind.needs_to_generate(config)}
        model = build_model(
            config, pretrained, self.labels, record.get("spaced_marks", ()), tensors
        )
        if "source_phrases" in record:  # a model that was saved outside an experiment may have none
            model.parts = replace(model.parts, source_phrases=record["source_phrases"])
        return model

    def _as_trained(self, setting: str) -> Pretrained:
        name, revision = getattr(self.config, setting), self._record[f"{setting}_revision"]
        model = find_model(setting, name, revision)
        if model.revision != revision:
            raise InputError(
                f"{name} is not the model that this run was trained with: its files differ. Give "
                f"the original's folder, as load_run(path, {setting}=folder)."
            )
        return model

    def _check_plugins(self) -> None:
        """Refuse untrusted plugins. Nothing that the folder names is looked for before this."""
        needed = model_settings(self.config)
        if (named := plugins_in(needed)) and not (
            self._trust_code is True or self._trust_code == "edited"
        ):
            raise InputError(
                f"This run needs {' and '.join(named)}, and importing a module runs its code. If "
                "you trust that code, open the run with trust_code=True."
            )
        for name, digest in plugin_digests(needed).items():
            is_edited = self._latest_record.get("own_code", {}).get(name, digest) != digest
            if is_edited and named[name] != "sampler" and self._trust_code != "edited":
                raise InputError(
                    f"{name} has been edited since these weights were trained with it. Restore "
                    "it, or train again. If the edit changes no result, open the run in Python "
                    "with trust_code='edited'."
                )

    @property
    def _latest_record(self) -> dict[str, Any]:
        is_scored = records.is_scored(self.scoring_path)
        return records.stored_result(self.scoring_path) if is_scored else self._record

    def _scored(self) -> Path:
        if not records.is_scored(self.scoring_path):
            if is_saved_model(self.path):
                raise InputError(f"{self.path} was saved outside an experiment, and has no scores.")
            raise InputError(
                f"{self.scoring_path} holds no finished scoring. Run the experiment again to "
                "finish it; the trained model is reused."
            )
        return self.scoring_path


def load_run(
    path: str | PathLike[str],
    *,
    device: str = "auto",
    revision: str | None = None,
    encoder: str | PathLike[str] | None = None,
    writer: str | PathLike[str] | None = None,
    trust_code: bool | str = False,
) -> Run:
    """Open a run folder at its latest scoring, one of its scoring folders, or an export.

    An export may also be named by its Hub id, with a `revision`. `encoder` and `writer` are for a
    model that was a folder and has since moved. A run with plugins generates only with
    `trust_code`, which lets it import the modules that it names.
    """
    if is_saved_model(folder := find_saved_model(path, revision)):
        record = read_record(folder / records.CONFIG)
        copies = {name: folder / name for name in SPACE_MODELS if (folder / name).is_dir()}
        pairing = {"source_column": "source"} if record.get("paired") else {}
        config = Config.from_stored(pairing | record["config"] | copies).replace(device=device)
        return Run(folder, folder, config, trust_code)
    refuse_other_models(folder)
    is_scoring = records.is_scored(folder) and (folder.parent / records.CONFIG).is_file()
    home = folder.parent if is_scoring else folder
    if not (home / records.CONFIG).is_file():
        raise InputError(f"{folder} is not a run folder. Name the one that holds {records.CONFIG}.")
    record = read_record(home / records.CONFIG)
    if not (home / records.WEIGHTS).is_file():
        raise InputError(f"{home} has not finished training. Run its experiment again to resume.")
    scoring = (
        folder if is_scoring else home / (records.latest_scoring(home) or record["scoring_key"])
    )
    trained_with = record["config"]  # unlike a result, it keeps the paths of a user's files
    settings = _scored_with(scoring, trained_with) if records.is_scored(scoring) else trained_with
    paths = {k: v for k, v in trained_with.items() if k in (*SPACE_MODELS, "dataset", "init_from")}
    config = Config.from_stored(settings | paths)
    moved = {name: own for name, own in {"encoder": encoder, "writer": writer}.items() if own}
    return Run(home, scoring, config.replace(device=device, **moved), trust_code)


def require_control(config: Config, control: str) -> None:
    """Refuse a control that the settings' kind of model lacks."""
    if control not in config.controls:
        raise InputError(_LACKS[control])


def checked_options(config: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    """Check a call's options as settings, and return those given, as a model takes them."""
    given = {name: value for name, value in options.items() if value is not None}
    guides, keep = (
        listed_guides(given.pop("guides", None)),
        phrases("keep", given.pop("keep", None)),
    )
    for control, values in {"guides": list(guides.values()), "keep": keep}.items():
        if values:
            require_control(config, control)
            given[control] = values
    settings = {k: v for k, v in given.items() if k in Config.model_fields and not callable(v)}
    changed = config.replace(**settings)
    for name in given.keys() & {"candidates", "sampler", "eta"}:
        if not (is_active(changed, name) or (name == "candidates" and guides)):
            needs = "guides, " * (name == "candidates") + str(feature_of(name))
            raise InputError(f"{name} can't be used: it needs {needs}. Leave it out.")
    given |= {name: getattr(changed, name) for name in settings}
    if plugins.is_path(settings.get("sampler", "")):
        given["sampler"] = plugins.find_part("sampler", changed.sampler)
    return given


def read_weights(folder: Path) -> Stored:
    """Read a run's tensors, and the notes on its training."""
    return read_tensors(records.weights_file(folder), "Restore it, or delete it to train again")


def read_decoder(scoring: Path) -> Stored:
    """Read a fine-tuned decoder's updates, and the notes on their training."""
    return read_tensors(scoring / records.DECODER, "Restore it, or delete its folder to rescore")


def _scored_with(scoring: Path, trained_with: Mapping[str, Any]) -> dict[str, Any]:
    """Restore the paths of local models. A result has only their names, which may be Hub ids."""
    result, sources = records.stored_result(scoring), scoring / records.SOURCES
    paths = read_record(sources)["models"] if sources.exists() else trained_with
    settings = dict(result["config"])
    for setting in (setting for setting in MODELS if records.is_own_folder(result, setting)):
        path = Path(paths.get(setting, ""))
        is_known = path.is_absolute() and (sources.exists() or path.name == settings[setting])
        settings[setting] = str(path) if is_known else f"./{settings[setting]}"
    return settings


def _checked_latents(latents: Iterable[Any], longest: int, width: int) -> list[Tensor]:
    """Check latents that a user has edited or made, before they are decoded."""
    wanted = f"Give a list of latents, each [1 to {longest}, {width}], as encode does."
    try:
        tensors = [torch.as_tensor(latent, dtype=torch.float32).detach() for latent in latents]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"latents can't be read as numbers ({first_line(error)}). {wanted}"
        ) from None
    for number, x in enumerate(tensors):
        if x.shape[1:] != (width,) or not 1 <= len(x) <= longest:
            raise InputError(f"latents[{number}] has the shape {list(x.shape)}. {wanted}")
        if not x.isfinite().all():
            raise InputError(f"latents[{number}] has values that are not finite. {wanted}")
    return tensors


def _table(rows: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)
