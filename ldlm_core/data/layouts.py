"""Which of a folder's files and subfolders hold each split, and each class."""

import re
from os.path import commonprefix
from pathlib import Path

from ldlm_core.data.corpus import SPLITS
from ldlm_core.data.files import FORMATS, OTHER_FORMATS, visible_entries
from ldlm_core.data.rows import quoted
from ldlm_core.data.splitting import SPLIT_NAMES
from ldlm_core.data.text import label_name
from ldlm_core.errors import InputError
from ldlm_core.runtime.progress import log

_WORD = re.compile(r"[a-z]+")
_NO_DATA = re.compile(
    r"(readme|licen[cs]e|changes|unsup|__macosx)(\.|$)"
)  # unsup: IMDb's unlabelled
_SHARD = re.compile(r"\d-of-\d")


def find_layout(folder: Path) -> dict[str, dict[str, Path]]:
    """For each split, its files or subfolders by class; "" where one holds the whole split."""
    entries = visible_entries(folder)
    usable = [entry for entry in entries if _may_be_data(entry)]
    known = [entry for entry in usable if entry.is_file() and entry.suffix.lower() in FORMATS]
    # Beside train.csv, a train.log or a folder named test is something else.
    usable = known if "train" in map(_split_of, known) else usable
    found = {split: [entry for entry in usable if _split_of(entry) == split] for split in SPLITS}
    if not any(found.values()) and len(classes := _folders_or_files(usable)) > 1:
        found["train"] = classes
    if not found["train"]:
        holds = f" It has {quoted(entry.name for entry in entries)}." if entries else ""
        raise InputError(
            f"{folder} has no training file, such as train.csv.{holds} Name the files train, "
            "validation and test, or after their classes; or give one file's path as the dataset."
        )
    _notice_unread(folder, [entry for split in found.values() for entry in split])
    return {split: _by_class(folder, split, paths) for split, paths in found.items() if paths}


def _by_class(folder: Path, split: str, paths: list[Path]) -> dict[str, Path]:
    if len(paths) == 1 and paths[0].is_dir():
        folder = paths[0]
        paths = _folders_or_files(list(filter(_may_be_data, visible_entries(folder))))
        _notice_unread(folder, paths)
    if len(paths) <= 1:
        return {"": paths[0] if paths else folder}
    names = [label_name(name) for name in _own_parts([_class_part(p, split) for p in paths])]
    if not all(names) or len(set(names)) < len(names) or _SHARD.search(paths[0].name):
        raise InputError(
            f"{folder} has several {split} files: {quoted(path.name for path in paths)}. Join "
            "them, keep only one there, or name each after its class."
        )
    return dict(zip(names, paths, strict=True))


def _may_be_data(entry: Path) -> bool:
    other_format = entry.is_file() and entry.suffix.lower() in OTHER_FORMATS
    return not other_format and bool(_split_of(entry) or not _NO_DATA.match(entry.name.lower()))


def _folders_or_files(entries: list[Path]) -> list[Path]:
    folders, files = [e for e in entries if e.is_dir()], [e for e in entries if e.is_file()]
    return folders if len(folders) > 1 or not files else files


def _stem(entry: Path) -> str:
    """An ending such as .0 or .dev is part of the name."""
    return (entry.stem if entry.suffix.lower() in FORMATS else entry.name).lower()


def _split_of(entry: Path) -> str | None:
    """By a word of its name: train.csv, reviews.dev.0, test-00000-of-00001.parquet."""
    splits = {SPLIT_NAMES[word] for word in _WORD.findall(_stem(entry)) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def _class_part(entry: Path, split: str) -> str:
    return _WORD.sub(lambda w: "" if SPLIT_NAMES.get(w[0]) == split else w[0], _stem(entry))


def _own_parts(names: list[str]) -> list[str]:
    """Without the words that all begin or end with: rt.pos and rt.neg are pos and neg."""
    start = re.sub(r"[^._ -]*$", "", commonprefix(names))  # noqa: RUF071
    names = [name.removeprefix(start) for name in names]
    end = re.sub(r"^[^._ -]*", "", commonprefix([n[::-1] for n in names])[::-1])  # noqa: RUF071
    return [name.removesuffix(end).strip("._ ") for name in names]


def _notice_unread(folder: Path, read: list[Path]) -> None:
    if unread := sorted(set(visible_entries(folder)) - set(read)):
        log.warning("%s: not reading %s.", folder, quoted(entry.name for entry in unread))
