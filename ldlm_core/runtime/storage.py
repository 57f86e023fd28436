"""This module locates our folders, and reads and writes files safely under crashes and races."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from ldlm_core.errors import DamagedError, InputError, RunError, first_line
from ldlm_core.runtime.progress import log

FORMAT_VERSION = 1
KEY_LENGTH = 12
_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_FORBIDDEN = {errno.EACCES, errno.EPERM, errno.EROFS}
_SIGNS_OF_DAMAGE = (FileNotFoundError, ValueError, KeyError, TypeError, OverflowError)
_DRAFTS = (".*.draft", ".tmp??????")  # temporary files: ours, and those of safetensors

Value = TypeVar("Value")


def data_dir() -> Path:
    """Return the folder of the downloaded data sets."""
    return _folder_from("LDLM_DATA_DIR", _user_cache() / "data")


def cache_dir() -> Path:
    """Return the folder of the caches that runs share, which is safe to delete."""
    return _folder_from("LDLM_CACHE_DIR", _user_cache() / "cache")


def runs_dir() -> Path:
    """Return the folder of the runs: by default in the checkout, or else in the current folder."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if is_checkout(folder)), here)
    return _folder_from("LDLM_RUNS_DIR", root / "runs")


def default_results_dir() -> Path:
    """Return a folder beside the runs. Inside them, `collect runs/*` would find its own copies."""
    return runs_dir().parent / "results"


def is_checkout(folder: Path) -> bool:
    """Return whether the folder is the root of this project's repository."""
    return (folder / "ldlm_core").is_dir() and (folder / "pyproject.toml").is_file()


def _user_cache() -> Path:
    import pooch  # imported late, since `make check-gpu` must work without it

    return pooch.os_cache("ldlm")


def _folder_from(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def key_of(values: Any) -> str:
    """Return a short, stable hash of any JSON-serialisable value."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:KEY_LENGTH]


def file_digest(path: Path) -> str:
    """Return the SHA-256 hash of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def ensure_writable(folder: Path, variable: str) -> None:
    """Create the folder, or refuse with advice to change the setting called `variable`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError("it is read-only")
    except OSError as error:
        raise InputError(
            f"Can't write to {folder} ({first_line(error)}). Set {variable} to a writable folder."
        ) from None


def require_free_space(folder: Path, size: int, variable: str) -> None:
    """Raise a `RunError` unless the folder's disk has `size` bytes free."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise RunError(
            f"{folder} needs {size / 1e9:.2f} GB, and its disk has {free / 1e9:.2f} GB free. "
            f"Free some space, or set {variable} to a folder on a larger disk."
        )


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
def locked(folder: Path) -> Iterator[None]:
    """Create a folder and lock it against other processes. A killed process releases its lock."""
    lock = FileLock(folder / ".lock")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.warning("Waiting for another process that is working in %s", folder)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def making(*files: Path) -> Iterator[bool]:
    """Yield whether any of these files is missing. If so, their folder is locked meanwhile."""
    if all(file.exists() for file in files):
        yield False
        return
    with locked(files[0].parent):
        for draft in (file for name in _DRAFTS for file in files[0].parent.glob(name)):
            draft.unlink()  # left by a process that was killed
        yield not all(file.exists() for file in files)  # another process may have held the lock


def ensure_made(make: Callable[[], object], *files: Path) -> None:
    """Call `make` under the folder's lock to write these files, unless they all exist."""
    with making(*files) as is_missing:
        if is_missing:
            make()


def from_cache(path: Path, make: Callable[[], object], read: Callable[[], Value]) -> Value:
    """Return `read()`, after calling `make()` if the cache entry is missing or damaged.

    `make` must write `path` last, and `read` must raise a `DamagedError` on a damaged entry.
    """
    ensure_made(make, path)
    try:
        return read()
    except DamagedError:
        log.warning("The cache in %s is damaged, and is made again.", path.parent)
    with locked(path.parent), writing(path):
        with suppress(DamagedError):
            return read()  # another process may have rebuilt it
        for file in path.parent.glob("[!.]*"):
            file.unlink()
    ensure_made(make, path)
    return read()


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


def write_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a JSON Lines file atomically."""
    lines = (json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows)
    write_text(path, "".join(lines))


def read_lines(
    path: Path, remedy: str = "Restore it, or delete it and run again"
) -> list[dict[str, Any]]:
    """Read a JSON Lines file. `remedy` tells the user what to do if it is damaged."""
    with reading(path, remedy), path.open(encoding="utf-8") as file:
        return [{**json.loads(line)} for line in file]


def damaged(path: Path, sign: str, remedy: str) -> DamagedError:
    """Build the error for a damaged file, from the evidence and what to do about it."""
    return DamagedError(f"{path} is damaged ({sign}). {remedy}.")


def find_checkout() -> Path | None:
    """Find the checkout that holds the current folder, or else the one that holds this package."""
    here = Path.cwd()
    return next(filter(is_checkout, (here, *here.parents, *Path(__file__).parents)), None)
