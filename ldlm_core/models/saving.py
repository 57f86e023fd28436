"""The one format of a saved model: a folder, in the layout of the Hugging Face Hub.

    config.json          the settings, the labels, and how the corpus spaces its punctuation
    model.safetensors    the trained weights, and the updates to the pretrained models
    encoder/, writer/    copies of the pretrained models

Files are copied by name, never by wildcard alone: a user's model folder may also hold their text,
a pickle or a path.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from ldlm_core.errors import InputError
from ldlm_core.models.files import (
    MODEL_CONFIG,
    MODEL_WEIGHTS,
    is_saved_model,
    read_record,
    refuse_other_models,
    write_record,
    writing,
)
from ldlm_core.models.finetune import prefixed
from ldlm_core.models.pretrained import Pretrained, default_prompt, find_model
from ldlm_core.models.settings import import_name
from ldlm_core.models.tensor_files import read_tensors, write_tensors
from ldlm_core.models.weights import UPDATES

_CLASSES = {
    "tokens": "LatentDiffusionLM",
    "flow": "FlowLM",
    "sentence": "SentenceDiffusionLM",
    "words": "WordDiffusionLM",
}
_TRIAL = "The film was surprisingly good."
_MODEL_FILE = re.compile(
    r"((generation_|tokenizer_|sentence_bert_)?config|config_sentence_transformers|modules)\.json"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab)\.json|(vocab|merges)\.txt|.*\.(model|spm|codes)"
    r"|(model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield a draft, whose files go to `target` once they are whole. Nothing is ever replaced."""
    prefix = f".{target.resolve().name}.draft-"

    def require_empty() -> None:
        if target.is_file() or any(not own.name.startswith(prefix) for own in target.glob("*")):
            raise InputError(f"{target} already holds something. Name a new folder, or delete it.")

    require_empty()
    # A folder that exists stays the same folder, since a shell may be in it.
    home = target if target.is_dir() else target.parent
    with writing(target):
        home.mkdir(parents=True, exist_ok=True)
        for left_by_a_kill in (own for own in home.iterdir() if own.name.startswith(prefix)):
            shutil.rmtree(left_by_a_kill)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=home) as scratch:
            (draft := Path(scratch) / "model").mkdir()
            yield draft
            require_empty()
            if not target.is_dir():
                draft.rename(target)
                return
            for entry in sorted(draft.iterdir(), key=lambda own: own.name == MODEL_CONFIG):
                entry.rename(target / entry.name)


def write_model(model: Any, folder: Path, more_settings: Mapping[str, Any] | None = None) -> None:
    """Write a model's files into an empty folder, and record any further settings."""
    parts, config = model.parts, model.settings.recorded()
    config["latent"] = model.latent
    config["precision"] = "auto" if parts.compute.precision == "bf16" else "fp32"
    if not type(model).__module__.startswith(__package__):
        config["model"] = import_name(type(model))
    elif type(model).__name__ == _CLASSES["flow"]:
        config["model"] = "flow"
    record = {
        "library_name": "ldlm-core",
        "config": config | dict(more_settings or {}),
        **{k: getattr(parts, k) for k in ("labels", "paired", "spaced_marks", "source_phrases")},
    }
    for role in model.needs_to_generate(model.settings):
        _copy_model(parts.pretrained[role], folder / role)
        record[f"{role}_revision"] = find_model(role, str(folder / role)).revision
    write_record(folder / MODEL_CONFIG, record)
    write_tensors(folder / MODEL_WEIGHTS, model.shared_tensors())
    # A tokenizer may need a file that was not copied, which must not be left for a reader to find.
    own = {name: value for name, value in vars(model.settings).items() if callable(value)}
    try:
        copy = model.from_pretrained(folder, device="cpu", precision="fp32", **own)
        if copy.as_tokenized([_TRIAL]) != model.as_tokenized([_TRIAL]):
            raise InputError("Its tokenizer spells text in another way.")
    except InputError as error:
        raise InputError(f"The model can't be saved, since its copy won't load. {error}") from None


def read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Read a saved model's config.json and its tensors."""
    refuse_other_models(folder)
    if not is_saved_model(folder):
        raise InputError(
            f"{folder} is not a saved model. Name a folder that save_pretrained wrote. For an "
            "experiment's run folder, use ldlm_core.load_run(folder).model."
        )
    record, remedy = read_record(folder / MODEL_CONFIG), "Copy the folder again"
    tensors = read_tensors(folder / MODEL_WEIGHTS, remedy)[0]
    if "paired" not in record:
        _upgrade(folder, record, tensors)
    return record, tensors


def require_loadable(folder: Path, record: Mapping[str, Any], kind: type) -> None:
    """Refuse to open a saved model as a class that would generate something else from it."""
    settings = record["config"]
    named = settings.get("model", "auto")
    saved_as = named.partition(":")[2] or _CLASSES[settings["latent"] if named == "auto" else named]
    if saved_as not in (own.__name__ for own in kind.__mro__):
        raise InputError(f"{folder} holds a {saved_as}. Open it with {saved_as}.from_pretrained.")
    if record["paired"] and "source_phrases" not in record:
        raise InputError(
            f"{folder} is a paired export of version 0.1, which doesn't say how its sources were "
            "shortened. Open it with ldlm_core.load_run(folder).model."
        )


def _upgrade(folder: Path, record: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Complete an export of version 0.1, which kept some of the model among its run's records."""
    settings = record["config"] = {"latent": "tokens", "pooling": "mean", **record["config"]}
    record["paired"] = settings.get("source_column", "auto") not in ("auto", "none")
    record["spaced_marks"] = read_record(folder / "result.json").get("spaced_marks", [])
    if settings.get("tune_decoder"):
        decoder = read_tensors(folder / "decoder.safetensors", "Copy the folder again")[0]
        tensors |= prefixed(UPDATES, decoder)


def _copy_model(pretrained: Pretrained, target: Path) -> None:
    """Copy a pretrained model and its tokenizer, with pickled weights turned into safetensors."""
    for file in _model_files(pretrained.folder):
        name = file.name.replace("pytorch_model", "model").replace(".bin", ".safetensors")
        copy = target / file.relative_to(pretrained.folder).with_name(name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".bin":
            weights = torch.load(file, "cpu", weights_only=True)
            save_file({k: t.contiguous().clone() for k, t in weights.items()}, copy)
        elif name.endswith(".index.json"):
            shards = re.sub(
                r'pytorch_(model.*?)\.bin"', r'\1.safetensors"', file.read_text("utf-8")
            )
            copy.write_text(shards, "utf-8")
        elif "config" in name:
            copy.write_text(json.dumps(_without_paths(json.loads(file.read_bytes()))), "utf-8")
        else:
            shutil.copyfile(file, copy)
    # E5's prompt follows from the model's name, which the copy loses.
    if pretrained.setting == "encoder" and (prompt := default_prompt(pretrained)):
        declared = {"prompts": {"default": prompt}, "default_prompt_name": "default"}
        (target / "config_sentence_transformers.json").write_text(json.dumps(declared), "utf-8")


def _model_files(root: Path) -> Iterator[Path]:
    for folder in (root, *root.glob("[1-9]_*/")):  # sentence-transformers numbers its modules
        files = [file for file in folder.iterdir() if _MODEL_FILE.fullmatch(file.name)]
        has_safetensors = any(".safetensors" in file.name for file in files)
        yield from (file for file in files if not (has_safetensors and ".bin" in file.name))


def _without_paths(config: Any) -> Any:
    """Drop the entries in which transformers notes where a model was loaded from."""
    if not isinstance(config, dict):
        return config

    def is_path(key: str, value: Any) -> bool:
        kinds = (PurePosixPath, PureWindowsPath) if isinstance(value, str) else ()
        is_absolute = any(kind(value).is_absolute() and len(value) > 1 for kind in kinds)
        return key.endswith("name_or_path") or is_absolute

    return {key: _without_paths(value) for key, value in config.items() if not is_path(key, value)}
