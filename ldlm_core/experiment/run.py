"""The `Run`, through which users read a run folder and generate from its model."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
from torch import Tensor

from ldlm_core.config import MODELS, SPACE_MODELS, Config, plugin_digests, plugins_in
from ldlm_core.data.corpus import Corpus, checked_texts
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import SCORING_VERSION
from ldlm_core.experiment import export, records
from ldlm_core.generation import editing
from ldlm_core.generation.guides import EXAMPLE_WEIGHT, Probe
from ldlm_core.generation.pairs import checked_sources, generate_targets
from ldlm_core.generation.sampling import (
    CONTROLS,
    Options,
    Step,
    TextModel,
    lexical_constraints,
    one_sentence,
    sentence_seeds,
)
from ldlm_core.latents.space import UPDATES, space_class
from ldlm_core.runtime import storage
from ldlm_core.runtime.pretrained import Pretrained, download_export, find_model
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.tensor_files import Stored, read_tensors
from ldlm_core.training.finetune import Updates, under

_HUB_ID = re.compile(r"(?!runs/)\w[\w.-]*/\w[\w.-]*")


class Run:
    """A run is a trained model with one scoring of it, from `run_experiment` or `load_run`."""

    def __init__(
        self, path: Path, scoring_path: Path, config: Config, trust_code: bool = False
    ) -> None:
        self.path, self.scoring_path, self.config = path, scoring_path, config
        self._record, self._trust_code = storage.read_record(path / records.CONFIG), trust_code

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
        return CONTROLS - space_class(self.config).model_class.unsupported.keys()

    @property
    def history(self) -> pd.DataFrame:
        """Return the training log."""
        return pd.DataFrame(records.stored_history(self.path, self.config.steps))

    @property
    def result(self) -> dict[str, Any]:
        """Return the whole of result.json, with the version of its scores."""
        result = records.stored_result(self._scored())
        if (version := records.scoring_version(result)) != SCORING_VERSION:
            log.warning(
                f"The scores in {self.scoring_path} have scoring version {version}, and can't be "
                f"compared with those of version {SCORING_VERSION}. Run the experiment again to "
                "score it afresh; the trained model is reused."
            )
        return result | {
            "scoring_version": version,
            "failure": records.failure_of(self.scoring_path),
        }

    @property
    def metrics(self) -> dict[str, Any]:
        """Return the headline scores of the unconditional samples."""
        return self.result["metrics"]

    @property
    def scores(self) -> pd.DataFrame:
        """Return every score, as scores.csv has them."""
        _ = self.result  # which says if they are of another version
        return records.stored_scores(self._scored())

    @property
    def samples(self) -> pd.DataFrame:
        """Return the sentences that were scored."""
        return pd.DataFrame(records.stored_samples(self._scored()))

    def corpus(self) -> Corpus | None:
        """Return the corpus that it was trained on, if this machine still has it unchanged."""
        # An early config.json lacks the fingerprint, and an unscored run has no result.
        record = self._latest_record.get("provenance", self._record)
        return records.find_training_corpus(self.config, record.get("data_fingerprint", ""))

    # Generating and editing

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
        if not (callback is None or callable(callback)):
            raise InputError(f"callback={callback!r} can't be used. Give a function of one step.")
        model, words = self._model.with_options(**options), lexical_constraints(prompt, keywords)
        words |= {"length": length, "callback": callback}
        if source is None:
            return model.generate(n, seed, **words).texts
        return generate_targets(model, checked_sources(model, source), n, seed, **words).texts

    def infill(
        self,
        template: str,
        n: int = 1,
        *,
        length: int | None = None,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> list[str]:
        """Fill the gaps of a template, such as "The film is ___ but ___.", in n ways."""
        template = one_sentence("template", template)
        return self._model.with_options(**options).infill(template, n, seed, length)

    def rewrite(
        self,
        text: str | Iterable[str],
        n: int = 1,
        *,
        strength: float = editing.STRENGTH,
        keep: Iterable[str] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> list[str]:
        """Write n variations of a sentence, or of each in a list. More `strength` changes more.

        The phrases in `keep` stay as they are. A list of sentences may have a list as its `label`.
        """
        return editing.rewrite(self._model, text, n, strength, seed, keep, **options)

    def interpolate(
        self,
        start: str,
        end: str,
        n: int = 5,
        *,
        strength: float = editing.STRENGTH,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> list[str]:
        """Write n sentences at even steps from `start` to `end`, both included."""
        model = self._model.with_options(**options)
        return editing.interpolate(model, start, end, n, strength, seed)

    def trajectory(
        self, *, length: int | None = None, seed: int = 0, **options: Unpack[Options]
    ) -> list[str]:
        """Show the seed's first sentence coming out of noise, by decoding each step's estimate."""
        return self._model.with_options(**options).trajectory(seed, length)

    def fit_guide(self, texts: Iterable[str], labels: Iterable[Any]) -> Probe:
        """Fit a classifier to labelled sentences. Its `toward(label)` is a guide."""
        return self._model.fit_guide(checked_texts(texts), labels)

    def fit_tag_guide(self, words: Iterable[Any], tags: Iterable[Any]) -> Any:
        """Learn a tag for each word, such as its part of speech. Its `toward(tags)` is a guide."""
        return self._model.fit_tag_guide(words, tags)

    def guide_like(self, text: str, weight: float = EXAMPLE_WEIGHT) -> Any:
        """Make a guide toward the meaning of one sentence."""
        return self._model.guide_like(text, weight)

    def encode(self, texts: Iterable[str]) -> list[Tensor]:
        """Return each sentence's normalised latent, [length, width], on the CPU."""
        return self._model.encode(self._model.space.checked_texts(texts))

    def decode(
        self,
        latents: Iterable[Tensor],
        *,
        decoding: str | None = None,
        seed: int = 0,
        source: str | None = None,
    ) -> list[str]:
        """Decode normalised latents into sentences. `seed` is for a `decoding` that samples."""
        model = self._model.with_options(decoding=decoding, source=source)
        checked = editing.checked_latents(model, latents)
        return model.decode(checked, sentence_seeds(seed, len(checked)))

    # Sharing it

    def save_pretrained(
        self, folder: str | PathLike[str], guides: Mapping[str, Any] | None = None
    ) -> Path:
        """Export the model to a new folder, which `load_run` opens on any machine.

        `guides` names what `fit_guide` or `fit_tag_guide` returned, to be exported with it.
        """
        target = Path(folder).expanduser().absolute()
        export.export(self, self._model, target, self.guides if guides is None else guides)
        return target

    @cached_property
    def guides(self) -> dict[str, Any]:
        """Return the classifiers and taggers that were exported with this model, by name."""
        return export.read_guides(self.path)

    # Loading its model

    def trained_with(self, setting: str) -> str:
        """Return the revision of the `encoder` or `writer` that the run was trained with."""
        is_export = records.is_export(self.path)
        return (self.result["provenance"] if is_export else self._record)[f"{setting}_revision"]

    def space_updates(self) -> Updates:
        """Read what training changed in the latent space, such as an encoder's adapters."""
        return under(UPDATES, read_weights(self.path)[0])

    @cached_property
    def _model(self) -> TextModel:
        config, tensors = self.config, read_weights(self.path)[0]
        self._check_plugins()
        models = {k: self._as_trained(k) for k in space_class(config).models_to_generate(config)}
        updates = under(UPDATES, tensors)
        if config.tune_decoder:
            updates |= read_decoder(self._scored())[0]
        spaced_marks = self._latest_record.get("spaced_marks", ())
        space = space_class(config)(config, models, spaced_marks, updates)
        return space.text_model(self.labels, tensors)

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
        needed = self.config.replace(extra_metrics=())
        if (named := plugins_in(needed)) and not self._trust_code:
            raise InputError(
                f"This run needs {' and '.join(named)}, and importing a module runs its code. If "
                "you trust that code, open the run with trust_code=True."
            )
        for name, digest in plugin_digests(needed).items():
            if self._latest_record.get("own_code", {}).get(name) != digest:
                log.warning("%s has been edited since this run, whose sentences may differ.", name)

    @property
    def _latest_record(self) -> dict[str, Any]:
        is_scored = records.is_scored(self.scoring_path)
        return records.stored_result(self.scoring_path) if is_scored else self._record

    def _scored(self) -> Path:
        if not records.is_scored(self.scoring_path):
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
    trust_code: bool = False,
) -> Run:
    """Open a run folder at its latest scoring, one of its scoring folders, or an export.

    An export may also be named by its Hub id, with a `revision`. `encoder` and `writer` are for a
    model that was a folder and has since moved. A run with plugins generates only with
    `trust_code`, which lets it import the modules that it names.
    """
    folder = Path(path).expanduser().absolute()
    # A misspelt runs/NAME must not be sent to the Hub.
    if isinstance(path, str) and _HUB_ID.fullmatch(path) and not folder.parent.exists():
        folder = download_export(path, revision)
    if records.is_export(folder):
        settings = storage.read_record(folder / records.CONFIG)["config"]
        copies = {name: folder / name for name in SPACE_MODELS if (folder / name).is_dir()}
        config = Config.from_stored(settings).replace(device=device, **copies)
        return Run(folder, folder, config, trust_code is True)
    is_scoring = records.is_scored(folder) and (folder.parent / records.CONFIG).is_file()
    home = folder.parent if is_scoring else folder
    if not (home / records.CONFIG).is_file():
        raise InputError(f"{folder} is not a run folder. Name the one that holds {records.CONFIG}.")
    record = storage.read_record(home / records.CONFIG)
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
    return Run(home, scoring, config.replace(device=device, **moved), trust_code is True)


def read_weights(folder: Path) -> Stored:
    """Read a run's tensors, and the notes on its training."""
    return read_tensors(records.weights_file(folder), "Restore it, or delete it to train again")


def read_decoder(scoring: Path) -> Stored:
    """Read a fine-tuned decoder's updates, and the notes on their training."""
    return read_tensors(scoring / records.DECODER, "Restore it, or delete its folder to rescore")


def _scored_with(scoring: Path, trained_with: Mapping[str, Any]) -> dict[str, Any]:
    """Restore the paths of local models. A result has only their names, which may be Hub ids."""
    result, sources = records.stored_result(scoring), scoring / records.SOURCES
    paths = storage.read_record(sources)["models"] if sources.exists() else trained_with
    settings = dict(result["config"])
    for setting in (setting for setting in MODELS if records.is_own_folder(result, setting)):
        path = Path(paths.get(setting, ""))
        is_known = path.is_absolute() and (sources.exists() or path.name == settings[setting])
        settings[setting] = str(path) if is_known else f"./{settings[setting]}"
    return settings
