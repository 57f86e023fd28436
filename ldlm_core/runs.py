"""A run folder: its files, and the object through which users read it and generate from it."""

import os
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pandas as pd

from ldlm_core import editing, storage
from ldlm_core.conditions import condition_for
from ldlm_core.config import Config
from ldlm_core.data import Corpus
from ldlm_core.data.at_hand import corpus_at_hand
from ldlm_core.diffusion.sampling import Condition
from ldlm_core.errors import InputError, did_you_mean, require_count
from ldlm_core.evaluation.scores import read_scores
from ldlm_core.fitting import HISTORY
from ldlm_core.generation import TextModel, encoder_updates
from ldlm_core.hardware import Compute
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.pretrained import find_model

CONFIG = "config.json"
WEIGHTS = "weights.safetensors"
LATEST = "latest.json"
DECODER = "decoder.safetensors"
SAMPLES = "samples.jsonl"
SCORES = "scores.csv"
RESULT = "result.json"


class Options(TypedDict, total=False):
    """What every way of generating takes. One that is unset, or None, is the run's own."""

    label: str | None
    level: float | None  # between the two labels of a two-class model: 0 is the first, 1 the second
    guidance: float | None
    sampling_steps: int | None
    decoding: str | None


class Run:
    """A trained model, and one scoring of it. Made by `run_experiment` and `load_run`."""

    def __init__(self, path: Path, scoring_path: Path, config: Config) -> None:
        self.path, self.scoring_path, self.config = path, scoring_path, config
        self._record = storage.read_record(path / CONFIG)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self._record["labels"])

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(storage.read_lines(self.path / HISTORY))

    @property
    def result(self) -> dict[str, Any]:
        return storage.read_record(self._scored(RESULT))

    @property
    def metrics(self) -> dict[str, Any]:
        return self.result["metrics"]

    @property
    def scores(self) -> pd.DataFrame:
        return read_scores(self._scored(SCORES))

    @property
    def samples(self) -> pd.DataFrame:
        return pd.DataFrame(storage.read_lines(self._scored(SAMPLES)))

    def corpus(self) -> Corpus | None:
        """The text that it was trained on, if this machine still has it unchanged."""
        # An early config.json lacks the fingerprint, and an unscored run has no result.
        record = self.result["provenance"] if is_scored(self.scoring_path) else self._record
        return corpus_at_hand(self.config, record.get("data_fingerprint", ""))

    def generate(
        self, n: int = 1, *, length: int | None = None, seed: int = 0, **options: Unpack[Options]
    ) -> list[str]:
        """n sentences. `length` is the latent's, in tokens, with its start and end marks."""
        _, config = self._read_options(options)
        label, level = options.get("label"), options.get("level")
        return self._model.generate(n, label, seed, config, level=level, length=length).texts

    def infill(
        self,
        template: str,
        n: int = 1,
        *,
        length: int | None = None,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> list[str]:
        """n ways to fill the gaps of a template such as "The film is ___ but ___."."""
        condition, config = self._read_options(options)
        require_count("n", n)
        return editing.infill(self._model, [template] * n, condition, seed, config, length)

    def rewrite(
        self,
        text: str,
        n: int = 1,
        *,
        strength: float = editing.STRENGTH,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> list[str]:
        """n variations. At strength 0 the sentence is only encoded and decoded; at 1 only its
        length is left."""
        condition, config = self._read_options(options)
        return editing.rewrite(self._model, text, n, strength, condition, seed, config)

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
        """n sentences at even steps from `start` to `end`, both included."""
        condition, config = self._read_options(options)
        return editing.interpolate(self._model, (start, end), n, strength, condition, seed, config)

    def trajectory(
        self, *, length: int | None = None, seed: int = 0, **options: Unpack[Options]
    ) -> list[str]:
        """The seed's first sentence as it comes out of noise: the text of each step's estimate."""
        condition, config = self._read_options(options)
        return self._model.trajectory(condition, seed, config, length)

    def _read_options(self, options: Options) -> tuple[Condition, Config]:
        if unknown := options.keys() - Options.__optional_keys__:
            name = min(unknown)
            raise TypeError(
                f"There is no option {name!r}.{did_you_mean(name, Options.__optional_keys__)}"
            )
        given = {k: v for k, v in options.items() if k in Config.model_fields and v is not None}
        config = self.config.replace(**given)
        label, level = options.get("label"), options.get("level")
        return condition_for(self.labels, label, level, config.guidance), config

    @cached_property
    def _model(self) -> TextModel:
        config, revision = self.config, self._record["encoder_revision"]
        tensors, _ = read_weights(self.path)
        encoder = find_model("encoder", config.encoder, revision)
        if encoder.revision != revision:
            raise InputError(
                f"{config.encoder} is not the model that this run was trained with: its files "
                "differ. Give the original's folder, as load_run(path, encoder=folder)."
            )
        updates = dict(encoder_updates(tensors))
        if config.tune_decoder:
            updates |= read_decoder(self._scored(DECODER).parent)[0]
        autoencoder = Autoencoder(encoder, config.max_length, Compute.choose(config), updates)
        return TextModel(config, self.labels, tensors, autoencoder)

    def _scored(self, file: str) -> Path:
        if not is_scored(self.scoring_path):
            raise InputError(
                f"{self.scoring_path} holds no finished scoring. Run the experiment again to "
                "finish it; the trained model is reused."
            )
        return self.scoring_path / file


def load_run(
    path: str | PathLike[str], *, device: str = "auto", encoder: str | PathLike[str] | None = None
) -> Run:
    """Open a run folder, or one of the scoring folders in it.

    A run folder opens the scoring that was last run in it. `encoder` is for a run whose encoder
    was a folder that has since moved.
    """
    folder = Path(path).expanduser().absolute()
    is_scoring = is_scored(folder) and (folder.parent / CONFIG).is_file()
    home = folder.parent if is_scoring else folder
    if not (home / CONFIG).is_file():
        raise InputError(f"{folder} is not a run folder. Name the one that holds {CONFIG}.")
    record = storage.read_record(home / CONFIG)
    if not (home / WEIGHTS).is_file():
        raise InputError(f"{home} has not finished training. Run its experiment again to resume.")
    scoring = folder if is_scoring else home / (latest_scoring(home) or record["scoring_key"])
    settings = (storage.read_record(scoring / RESULT) if is_scored(scoring) else record)["config"]
    trained_with = record["config"]  # unlike a result, it keeps the paths of a user's files
    here = {"device": device, "encoder": encoder or trained_with["encoder"]}
    here["dataset"] = trained_with["dataset"]
    return Run(home, scoring, Config(**{**settings, **here}))


def is_scored(scoring: Path) -> bool:
    return (scoring / RESULT).is_file()


def latest_scoring(folder: Path) -> str | None:
    file = folder / LATEST
    return storage.read_record(file)["scoring_key"] if file.is_file() else None


def mark_latest(scoring: Path) -> None:
    """So that `load_run(run.path)` is the run that `run_experiment` has just returned."""
    folder = scoring.parent
    if latest_scoring(folder) != scoring.name and os.access(folder, os.W_OK):
        with storage.locked(folder):
            storage.write_record(folder / LATEST, {"scoring_key": scoring.name})


def read_decoder(scoring: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tuned decoder's updates, and the record of their training."""
    return storage.read_tensors(scoring / DECODER, "Restore it, or delete its folder to rescore")


def read_weights(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's tensors, and the record of its training."""
    return storage.read_tensors(folder / WEIGHTS, "Restore it, or delete it to train again")
