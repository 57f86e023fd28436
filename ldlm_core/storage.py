"""This module locates our folders, and shares them safely between processes."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from ldlm_core.errors import DamagedError, InputError, RunError, first_line
from ldlm_core.models.files import reading, write_text, writing
from ldlm_core.models.progress import log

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


def find_checkout() -> Path | None:
    """Find the checkout that holds the current folder, or else the one that holds this package."""
    here = Path.cwd()
    return next(filter(is_checkout, (here, *here.parents, *Path(__file__).parents)), None)
