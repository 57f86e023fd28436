"""Read and write files so that a crash, a full disk or damage never passes unnoticed."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ldlm_core.errors import DamagedError, InputError, RunError, first_line

FORMAT_VERSION = 1
KEY_LENGTH = 12
MODEL_CONFIG, MODEL_WEIGHTS = "config.json", "model.safetensors"  # in a saved model
_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_FORBIDDEN = {errno.EACCES, errno.EPERM, errno.EROFS}
_SIGNS_OF_DAMAGE = (FileNotFoundError, ValueError, KeyError, TypeError, OverflowError)


def key_of(values: Any) -> str:
    """Return a short, stable hash of any JSON-serialisable value."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:KEY_LENGTH]


def file_digest(path: Path) -> str:
    """Return the SHA-256 hash of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a denied write into an error that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno in _FULL:
            raise RunError(
                f"{path} can't be written ({error.strerror}). Free some space, or name a larger "
                "disk in LDLM_RUNS_DIR or LDLM_CACHE_DIR, and run again: finished work is kept."
            ) from error
        if error.errno in _FORBIDDEN:
            raise InputError(
                f"{path} can't be written ({error.strerror}). Ask its owner for access, or copy it "
                "to a folder of yours, and name that in LDLM_RUNS_DIR or LDLM_CACHE_DIR."
            ) from error
        raise


@contextmanager
def reading(path: Path, remedy: str) -> Iterator[None]:
    """Turn a failure to parse `path` into a `DamagedError` that ends with `remedy`.

    A denied read is reported apart, since such a file is intact and must not be deleted.
    """
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"{path} can't be read ({error.strerror}). Ask its owner to run chmod a+r on it."
        ) from None
    except InputError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        if not path.parent.exists():
            raise DamagedError(f"{path.parent} has been moved or deleted. Open it again.") from None
        raise damaged(path, first_line(error), remedy) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` once it is complete and on disk.

    The temporary name is fixed, so that the next write replaces what a killed process left.
    Concurrent writers must therefore hold the folder's lock.
    """
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Write a JSON file atomically, with the current `format_version`."""
    versioned = {"format_version": FORMAT_VERSION, **record}
    write_text(path, json.dumps(versioned, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    """Read a file of `write_record`, and refuse one in a later release's format."""
    with reading(path, "Restore it, or delete it and run again"):
        record = json.loads(path.read_text(encoding="utf-8"))
        version = int(record["format_version"])
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade ldlm-core to open it."
        )
    return record


def damaged(path: Path, sign: str, remedy: str) -> DamagedError:
    """Build the error for a damaged file, from the evidence and what to do about it."""
    return DamagedError(f"{path} is damaged ({sign}). {remedy}.")


def is_saved_model(folder: Path) -> bool:
    """Say whether `save_pretrained` wrote a folder. An encoder's own has the same file names."""
    has_files = (folder / MODEL_WEIGHTS).is_file() and (folder / MODEL_CONFIG).is_file()
    return has_files and b"ldlm-core" in (folder / MODEL_CONFIG).read_bytes()


def refuse_other_models(folder: Path) -> None:
    """Refuse a folder that holds an ordinary model of the transformers library."""
    config = folder / MODEL_CONFIG
    if config.is_file() and b'"model_type"' in config.read_bytes():
        raise InputError(
            f"{folder} is an ordinary transformers model, not a diffusion model. Name a run or an "
            "export, or train with this one as the encoder or the writer."
        )
