"""Finding a pretrained model by short name, Hub id or folder, and pinning down which one it is."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from ldlm_core.errors import InputError, did_you_mean, first_line
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.storage import file_digest, key_of

_LANGUAGE_MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
    "gpt2-medium": "openai-community/gpt2-medium",
    "gpt2-large": "openai-community/gpt2-large",
}
_CLASSIFIERS = {"sentiment": "distilbert/distilbert-base-uncased-finetuned-sst-2-english"}
SHORT_NAMES = {
    "encoder": {
        "bart_base": "facebook/bart-base",
        "bart_small": "lucadiliello/bart-small",
        "t5_small": "google-t5/t5-small",
        "t5_base": "google-t5/t5-base",
        "minilm": "sentence-transformers/all-MiniLM-L6-v2",
        "e5_small": "intfloat/e5-small-v2",
    },
    "judge": {
        "distilbert": "distilbert/distilbert-base-cased",
        "bert": "google-bert/bert-base-cased",
    },
    **dict.fromkeys(("oracle", "baseline", "writer", "model"), _LANGUAGE_MODELS),
    **dict.fromkeys(("classifier", "labeller"), _CLASSIFIERS),
}
_SUPPORT_FILES = ["*.json", "*.txt", "*.model", "*.spm"]
_WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference


@dataclass(frozen=True)
class Pretrained:
    setting: str  # the setting that named it, for messages
    name: str  # for folder names and records: never a path
    source: str  # what finds it again: a short name, a Hub id or an absolute path
    revision: str  # the Hub's commit, or a hash of a folder's files
    folder: Path

    def load(self, auto_class: Any) -> tuple[Any, Any]:
        """The model, frozen, in fp32 and on the CPU, and its tokenizer."""
        with self._reading():
            model, report = auto_class.from_pretrained(
                self.folder,
                dtype=torch.float32,
                output_loading_info=True,
                use_kernels=False,  # or transformers may fetch and run code from the Hub
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
            # transformers fills either gap with something meaningless, and carries on.
            if lacking := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
                raise ValueError(f"it lacks the weight {min(lacking)}")
            if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
                raise ValueError("it has no tokenizer files")
        return model.eval().requires_grad_(False), tokenizer

    def architecture(self) -> Any:
        with self._reading():
            return transformers.AutoConfig.from_pretrained(self.folder)

    def causal_architecture(self) -> Any:
        """The architecture, which must be a left-to-right language model's."""
        found = self.architecture()
        if found.is_encoder_decoder or type(found) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            raise InputError(
                f"{self.setting}={self.name!r} is a {found.model_type} model, which doesn't "
                "read left to right. Use a causal language model such as gpt2."
            )
        return found

    def masked_architecture(self) -> Any:
        """The architecture, which must be that of an encoder such as BERT."""
        found = self.architecture()
        if found.is_encoder_decoder or type(found) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            raise InputError(
                f"{self.setting}={self.name!r} is a {found.model_type} model, not a masked "
                "language model. Use one such as bert."
            )
        return found

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with _quiet_transformers():
                yield
        except Exception as error:  # a damaged file can fail in any of five libraries
            raise InputError(
                f"{self.setting}={self.name!r} can't be loaded from {self.folder} "
                f"({first_line(error)}). {self._advice()}"
            ) from error

    def _advice(self) -> str:
        pieces = [*self.folder.glob("*.model"), *self.folder.glob("*.spm")]
        if (
            pieces
            and not (self.folder / "tokenizer.json").exists()
            and not find_spec("sentencepiece")
        ):
            return (
                "Its tokenizer is a SentencePiece file: run `pip install sentencepiece protobuf`."
            )
        if self.source != self.name:
            return "Save the model and its tokenizer there again, or name another model."
        return "If it is a damaged download, delete that folder to fetch it again."


def find_model(setting: str, given: str, revision: str | None = None) -> Pretrained:
    """The model that `given` names, downloaded if need be. It never falls back to another."""
    short_names = SHORT_NAMES[setting]
    folder = Path(given).expanduser().absolute()
    if given not in short_names and folder.is_dir():
        return _from_folder(setting, folder)
    if given.startswith((".", "/", "~")) or folder.is_file():
        raise InputError(
            f"{setting}={given!r} is not a folder. Name one written by save_pretrained, a Hub "
            f"id, or one of {', '.join(short_names)}."
        )
    repository = short_names.get(given, given)
    try:
        snapshot = _cached(repository, revision) or _download(repository, revision)
    except Exception as error:  # the Hub client's errors share no base class
        raise InputError(
            f"{setting}={given!r} is not on this machine and can't be downloaded "
            f"({first_line(error)})."
            + ("" if given in short_names else did_you_mean(given, short_names))
            + f" Check the name and the network, or set {setting} to a model's folder or to "
            f"another of {', '.join(short_names)}."
        ) from None
    name = shortest_name(setting, repository)
    return Pretrained(setting, name, name, snapshot.name, snapshot)


def shortest_name(setting: str, given: str) -> str:
    """A Hub id's short name, if it has one."""
    return next((short for short, full in SHORT_NAMES[setting].items() if full == given), given)


def is_downloaded(setting: str, given: str) -> bool:
    """Whether the model of a short name or Hub id can be had without a network."""
    with suppress(ValueError):  # not a valid Hub id
        return _cached(SHORT_NAMES[setting].get(given, given), None) is not None
    return False


def _from_folder(setting: str, folder: Path) -> Pretrained:
    if not _holds_a_model(folder):
        raise InputError(
            f"{setting}: {folder} holds no config.json with weights. Name a folder written by "
            "save_pretrained, with the model and its tokenizer."
        )
    files = {file for pattern in _SUPPORT_FILES + _WEIGHT_FILES for file in folder.glob(pattern)}
    revision = key_of({file.name: file_digest(file) for file in files})
    return Pretrained(setting, folder.resolve().name, str(folder), revision, folder)


def _cached(repository: str, revision: str | None) -> Path | None:
    """The copy on disk comes first: it needs no network, and keeps a run's key stable."""
    for weights in _WEIGHT_FILES:
        with suppress(OSError):
            folder = _snapshot(repository, revision, weights, local_files_only=True)
            if _holds_a_model(folder):
                return folder
    return None


def _download(repository: str, revision: str | None) -> Path:
    log.info("Downloading %s", repository)
    for weights in _WEIGHT_FILES:
        folder = _snapshot(repository, revision, weights, local_files_only=False)
        if _holds_a_model(folder):
            return folder
    raise OSError("it has no PyTorch weights")


def _snapshot(repository: str, revision: str | None, weights: str, local_files_only: bool) -> Path:
    return Path(
        snapshot_download(
            repository,
            revision=revision,
            allow_patterns=[*_SUPPORT_FILES, weights],
            ignore_patterns=["*/*"],  # exports to other runtimes
            local_files_only=local_files_only,
        )
    )


def _holds_a_model(folder: Path) -> bool:
    has_weights = any(any(folder.glob(pattern)) for pattern in _WEIGHT_FILES)
    return has_weights and (folder / "config.json").is_file()


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Loading takes a second, and its progress bar would fill a notebook. So would its report
    of a head that we don't load; `load` itself refuses a weight that is missing."""
    logging = transformers.utils.logging
    had_bars = logging.is_progress_bar_enabled()
    verbosity = logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
