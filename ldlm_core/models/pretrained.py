"""This module finds a pretrained model by its short name, Hub id or folder, and loads it.

transformers and the Hub's client are imported where they are used. They take longer to import than
a word model, which needs neither, takes to edit a sentence.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from ldlm_core.errors import InputError, did_you_mean, first_line
from ldlm_core.models.files import file_digest, key_of
from ldlm_core.models.progress import log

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
        "distilroberta": "distilbert/distilroberta-base",
        "e5_small": "intfloat/e5-small-v2",
    },
    "judge": {
        "distilbert": "distilbert/distilbert-base-cased",
        "bert": "google-bert/bert-base-cased",
    },
    **dict.fromkeys(("oracle", "baseline", "writer", "model"), _LANGUAGE_MODELS),
    **dict.fromkeys(("classifier", "labeller"), _CLASSIFIERS),
}
_HUB_ID = re.compile(r"(?!runs/)\w[\w.-]*/\w[\w.-]*")  # a misspelt runs/NAME isn't sent to the Hub
_SUPPORT_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.codes"]
_WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference
_VOCABULARY_FILES = ["tokenizer.json", "vocab.txt", "merges.txt", "*.model", "*.spm"]
_BYTE_TOKENIZERS = re.compile(rb"(ByT5|Canine|Perceiver)Tokenizer")  # these need no vocabulary
# sentence-transformers keeps pooling and dense layers in numbered folders, such as 1_Pooling.
_MODULE_FILES = ["[1-9]_*/config.json", "[1-9]_*/model.safetensors", "[1-9]_*/pytorch_model.bin"]
# E5 (Wang et al., 2022) needs this prefix, but only its model card says so.
_E5_PROMPT = "query: "
_E5_NAME = re.compile(r"(^|[/_-])e5[_-](small|base|large)(?!.*instruct)", re.IGNORECASE)
_E5_CARD = b'Each input text should start with "query: "'


@dataclass(frozen=True)
class Pretrained:
    """This identifies one revision of a pretrained model whose files are on this machine."""

    setting: str  # the setting that named it, for error messages
    name: str  # its name in run folders and records, which is never a path
    source: str  # what finds it again: a short name, a Hub id or an absolute path
    revision: str  # the Hub's commit, or a hash of a folder's files
    folder: Path

    @property
    def is_local(self) -> bool:
        """Return whether the user named a folder, and not a model on the Hub."""
        return self.source != self.name

    def load(self, auto_class: str) -> tuple[Any, Any]:
        """Load the model, frozen, in fp32 and on the CPU, and its tokenizer.

        `auto_class` names a class of transformers, such as "AutoModel". The tokenizer treats a
        literal `<s>` or `[SEP]` in a text as ordinary characters.
        """
        import transformers

        with self.loading():
            model, report = getattr(transformers, auto_class).from_pretrained(
                self.folder,
                dtype=torch.float32,
                output_loading_info=True,
                trust_remote_code=False,
                use_kernels=False,  # or transformers may fetch and run code from the Hub
            )
            tokenizer = load_tokenizer(self.folder)
        # transformers would initialise a missing weight at random, and carry on.
        if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            saved_as = " or ".join(self.architecture().architectures or ["another class"])
            raise InputError(
                f"{self.setting}={self.name!r} can't be loaded as {type(model).__name__}: it was "
                f"saved as {saved_as}, and lacks the weight {min(missing)}. Set {self.setting} to "
                "a model that has all the weights of that class."
            )
        return model.eval().requires_grad_(False), tokenizer

    def architecture(self) -> Any:
        """Return the model's transformers config, without loading any weights."""
        import transformers

        with self.loading():
            return transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    def causal_architecture(self) -> Any:
        """Return the config, and refuse a model that is not a causal language model."""
        config = self.architecture()
        if config.is_encoder_decoder or _has_masked_head(config):
            raise InputError(
                f"{self.setting}={self.name!r} is a {config.model_type} model, which doesn't "
                "read left to right. Use a causal language model such as gpt2."
            )
        return config

    def masked_architecture(self) -> Any:
        """Return the config, and refuse a model that is not a masked language model."""
        config = self.architecture()
        if config.is_encoder_decoder or not _has_masked_head(config):
            raise InputError(
                f"{self.setting}={self.name!r} is a {config.model_type} model, not a masked "
                "language model. Use one such as bert."
            )
        return config

    def require_positions(self, architecture: Any, max_length: int, spare: int = 0) -> None:
        """Refuse a `max_length` that doesn't fit in the position embeddings beside `spare` ones."""
        positions = getattr(architecture, "max_position_embeddings", None)
        if positions and max_length > (room := positions - spare):
            raise InputError(
                f"max_length={max_length} is more than the {room} positions of {self.name!r}. "
                f"Lower it to {room} or less."
            )

    def download_modules(self) -> None:
        """Download a sentence encoder's subfolders, which transformers leaves out of the cache."""
        if not self.is_local:
            with _explaining_download(self.setting, self.name):
                repository = _repository(self.setting, self.name)
                _snapshot(repository, self.revision, allow_patterns=_MODULE_FILES)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Report any failure to read the model's files as an `InputError` with a remedy."""
        try:
            with _quiet_transformers():
                yield
        except Exception as error:  # a damaged file can fail in any of five libraries
            raise InputError(
                f"{self.setting}={self.name!r} can't be loaded from {self.folder} "
                f"({first_line(error)}). {self._remedy()}"
            ) from error

    def _remedy(self) -> str:
        has_pieces = any(self.folder.glob("*.model")) or any(self.folder.glob("*.spm"))
        needs_sentencepiece = has_pieces and not (self.folder / "tokenizer.json").exists()
        if needs_sentencepiece and not find_spec("sentencepiece"):
            return (
                "Its tokenizer is a SentencePiece file: run `pip install sentencepiece protobuf`."
            )
        if self.is_local:
            return "Save the model and its tokenizer there again, or name another model."
        return "If it is a damaged download, delete that folder to fetch it again."


class Frozen(nn.Module):
    """This module holds pretrained weights.

    It stays in evaluation mode, and its weights are left out of checkpoints and of `fit`.
    """

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def _has_masked_head(architecture: Any) -> bool:
    import transformers

    return type(architecture) in transformers.MODEL_FOR_MASKED_LM_MAPPING


def load_tokenizer(folder: Path) -> Any:
    """Load a tokenizer that never reads a user's text as a special token."""
    import transformers
    from tokenizers import Regex, pre_tokenizers

    tokenizer = transformers.AutoTokenizer.from_pretrained(
        folder, split_special_tokens=True, trust_remote_code=False
    )
    # Without its files, transformers builds a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError("it has no tokenizer files")
    # A Unigram vocabulary, such as T5's, also holds the special tokens as ordinary pieces, which
    # still match. A word boundary after their first character prevents that.
    boundaries = [
        f"{re.escape(text[0])}(?={re.escape(text[1:])})"
        for index, token in tokenizer.added_tokens_decoder.items()
        if token.special
        and len(text := token.content) > 1
        and index in tokenizer.encode(text, add_special_tokens=False)
    ]
    if boundaries and tokenizer.is_fast:
        backend = tokenizer.backend_tokenizer
        split = pre_tokenizers.Split(Regex("|".join(boundaries)), "merged_with_previous")
        steps = [step for step in (backend.pre_tokenizer, split) if step is not None]
        backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


def find_model(setting: str, given: str, revision: str | None = None) -> Pretrained:
    """Find the model that `given` names, and download it if need be. There is no fallback."""
    short_names = SHORT_NAMES[setting]
    folder = Path(given).expanduser().absolute()
    if given not in short_names and folder.is_dir():
        return _from_folder(setting, folder)
    if given.startswith((".", "/", "~")) or folder.is_file():
        raise InputError(
            f"{setting}={given!r} is not a folder. Name one written by save_pretrained, a Hub "
            f"id, or one of {', '.join(short_names)}."
        )
    repository = _repository(setting, given)
    with _explaining_download(setting, given):
        snapshot = _cached(repository, revision) or _download(repository, revision)
    name = shortest_name(setting, repository)
    return Pretrained(setting, name, name, snapshot.name, snapshot)


def find_saved_model(path: str | PathLike[str], revision: str | None = None) -> Path:
    """Return a saved model's folder. A Hub id is downloaded, without any pickle or code."""
    folder = Path(path).expanduser().absolute()
    if not (isinstance(path, str) and _HUB_ID.fullmatch(path)) or folder.parent.exists():
        return folder
    wanted = [*_SUPPORT_FILES, "*.safetensors", "*.csv", "*.jsonl"]
    with _explaining_download("path", path):
        return _snapshot(path, revision, allow_patterns=wanted)


def default_prompt(pretrained: Pretrained) -> str:
    """Return the prefix that a sentence encoder expects before each text, if any."""
    config = read_json(pretrained.folder / "config_sentence_transformers.json")
    if name := config.get("default_prompt_name"):
        return config["prompts"][name]
    card = pretrained.folder / "README.md"
    has_e5_card = pretrained.is_local and card.is_file() and _E5_CARD in card.read_bytes()
    return _E5_PROMPT if has_e5_card or _E5_NAME.search(pretrained.name) else ""


def read_json(path: Path) -> Any:
    """Read one of a model's optional JSON files. One that is missing is empty."""
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def shortest_name(setting: str, given: str) -> str:
    """Return a Hub id's short name if it has one, and otherwise `given`."""
    return next((short for short, full in SHORT_NAMES[setting].items() if full == given), given)


def is_downloaded(setting: str, given: str) -> bool:
    """Return whether the model with this short name or Hub id can be loaded offline."""
    with suppress(ValueError):  # not a valid Hub id
        return _cached(_repository(setting, given), None) is not None
    return False


def _repository(setting: str, given: str) -> str:
    return SHORT_NAMES[setting].get(given, given)


def _from_folder(setting: str, folder: Path) -> Pretrained:
    if missing := _missing_model_file(folder):
        raise InputError(
            f"{setting}: {folder} holds no {missing}. Name a folder written by save_pretrained, "
            "with the model and its tokenizer."
        )
    # Stored training keys hold this hash, so the set of files must not change.
    files = {file for pattern in _SUPPORT_FILES + _WEIGHT_FILES for file in folder.glob(pattern)}
    revision = key_of({file.name: file_digest(file) for file in files})
    return Pretrained(setting, folder.resolve().name, str(folder), revision, folder)


def _cached(repository: str, revision: str | None) -> Path | None:
    """Find a complete copy in the Hub's cache, which needs no network and keeps keys stable."""
    for weights in _WEIGHT_FILES:
        with suppress(OSError):
            options = {"allow_patterns": [*_SUPPORT_FILES, weights], "ignore_patterns": ["*/*"]}
            folder = _snapshot(repository, revision, local_files_only=True, **options)
            if not _missing_model_file(folder) and _has_tokenizer(folder):
                return folder
    return None


def _download(repository: str, revision: str | None) -> Path:
    log.info("Downloading %s", repository)
    for weights in _WEIGHT_FILES:
        wanted = [*_SUPPORT_FILES, weights, *_MODULE_FILES]
        # The other subfolders hold exports for other runtimes, such as ONNX.
        folder = _snapshot(repository, revision, allow_patterns=wanted, ignore_patterns="[!1-9]*/*")
        if not (missing := _missing_model_file(folder)):
            break
    # Without a network, the client returns whatever part of the model it has.
    if missing or not _has_tokenizer(folder):
        raise OSError(f"found no {missing or 'tokenizer files'}")
    return folder


def _snapshot(repository: str, revision: str | None, **options: Any) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, revision=revision, **options))


@contextmanager
def _explaining_download(setting: str, given: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    short_names = SHORT_NAMES.get(setting, {})
    try:
        yield
    except GatedRepoError:
        raise InputError(
            f"{setting}={given!r} is a gated model. Accept its terms on its page of the Hugging "
            "Face Hub, and log in to that account with `hf auth login` or HF_TOKEN."
        ) from None
    except Exception as error:  # the Hub client's errors share no base class
        is_unknown = isinstance(error, RepositoryNotFoundError)
        cause = "the Hub has no such public model" if is_unknown else first_line(error)
        check = "your login (`hf auth login`)" if is_unknown else "the network"
        raise InputError(
            f"{setting}={given!r} is not on this machine, or only in part, and can't be "
            f"downloaded ({cause})."
            + ("" if given in short_names else did_you_mean(given, short_names))
            + f" Check the name and {check}, or set {setting} to a model's folder"
            + (f" or to another of {', '.join(short_names)}." if short_names else ".")
        ) from None


def _missing_model_file(folder: Path) -> str | None:
    """Name a file that the model needs and the folder lacks, such as one shard of its weights."""
    if not (folder / "config.json").is_file():
        return "config.json"
    for name in ("model.safetensors", "pytorch_model.bin"):  # the order that transformers tries
        if (folder / name).is_file():
            return None
        if (index := folder / f"{name}.index.json").is_file():
            try:
                shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
            except (ValueError, KeyError):
                return f"readable {index.name}"
            return next((shard for shard in shards if not (folder / shard).is_file()), None)
    return "PyTorch weights"


def _has_tokenizer(folder: Path) -> bool:
    if any(any(folder.glob(pattern)) for pattern in _VOCABULARY_FILES):
        return True
    config = folder / "tokenizer_config.json"
    return config.is_file() and bool(_BYTE_TOKENIZERS.search(config.read_bytes()))


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Hide transformers' progress bars and reports of unused heads, which would fill a notebook."""
    from transformers.utils import logging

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
