"""Work out which of a folder's files hold each split and each class."""

import re
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path

from ldlm_core.data.columns import LABEL_WORDS, SOURCE_NAMES, TARGET_NAMES, TEXT_NAMES
from ldlm_core.data.corpus import SPLIT_NAMES, SPLITS
from ldlm_core.data.readers import FORMATS, UNSUPPORTED_FORMATS, visible_entries
from ldlm_core.data.text import quoted
from ldlm_core.errors import InputError
from ldlm_core.models.progress import log
from ldlm_core.models.text import label_name

_WORD = re.compile(r"[a-z]+")
# "unsup" is the unlabelled part of IMDb.
_NOT_DATA = re.compile(r"(readme|licen[cs]e|changes|unsup|__macosx)(\.|$)")
_SHARD = re.compile(r"\d-of-\d")
_REFERENCES = re.compile(r"(ref|reference|target|tgt|trg)s?[._ -]?\d*")
_LABEL_FILES = {"label", "labels", "lbl", "classes", "y"}
# These could also be classes, so such files are parallel only if they are equally long.
_MAYBE_PARALLEL_FILES = re.compile(
    r"(question|answer|prompt|response|article|document|original|paraphrase)s?|summary|complex"
    r"|simple|informal|ar|cs|de|en|es|fi|fr|hi|it|ja|ko|nl|pl|pt|ro|ru|sv|tr|uk|vi|zh"
)


@dataclass(frozen=True)
class DataFile:
    """A data file is a file, or a subfolder with one text in each file, and what its name says."""

    path: Path
    split: str = "train"
    label: str = ""  # the class of all its rows
    label_file: Path | None = None  # has a label for each of its rows, line by line
    sources: tuple[str, Path] | None = None  # the name and file of their sources, likewise


def find_data(folder: Path, source_column: str = "auto") -> list[DataFile]:
    """List a folder's data in the order train, validation, test."""
    entries = visible_entries(folder)
    usable = list(filter(_may_be_data, entries))
    suffixes = (*FORMATS, ".label", ".labels")
    known = [entry for entry in usable if entry.is_file() and entry.suffix.lower() in suffixes]
    # Beside train.csv, a train.out or a folder named test is something else.
    if any(_split_of(entry) == "train" and entry.suffix.lower() in FORMATS for entry in known):
        usable = known
    found = {split: [entry for entry in usable if _split_of(entry) == split] for split in SPLITS}
    if not any(found.values()) and len(classes := _folders_or_files(usable)) > 1:
        found["train"] = classes
    if not found["train"]:
        holds = f" It has {quoted(entry.name for entry in entries)}." if entries else ""
        raise InputError(
            f"{folder} has no training file, such as train.csv.{holds} Name the files train, "
            "validation and test, or after their classes; or give one file's path as the dataset."
        )
    _report_unread(folder, [entry for paths in found.values() for entry in paths])
    return [
        s
        for split, paths in found.items()
        if paths
        for s in _one_split(folder, split, paths, source_column)
    ]


def _one_split(folder: Path, split: str, paths: list[Path], source_column: str) -> list[DataFile]:
    """Decide what one split's files are: the whole split, pairs, texts and labels, or classes."""
    if len(paths) == 1 and paths[0].is_dir():
        folder = paths[0]
        paths = _folders_or_files(list(filter(_may_be_data, visible_entries(folder))))
        _report_unread(folder, paths)
    if len(paths) <= 1:
        return [DataFile(paths[0] if paths else folder, split)]
    names, listed = _distinct_parts(paths, split), quoted(path.name for path in paths)
    wanted = SOURCE_NAMES if source_column in ("auto", "none") else {label_name(source_column)}
    if _are_parallel(paths, names) or (wanted != SOURCE_NAMES and wanted.intersection(names)):
        *targets, source = sorted(zip(names, paths, strict=True), key=lambda own: own[0] in wanted)
        are_references = len(targets) == 1 or all(_REFERENCES.fullmatch(k) for k, _ in targets)
        if sum(name in wanted for name in names) != 1 or not are_references:
            raise InputError(
                f"{folder}: {listed} look like the sides of a parallel corpus. Keep two, and name "
                f"the sources' side, as source_column={names[0]!r}; or, if the files are classes, "
                "give them other names."
            )
        sources = None if source_column == "none" else source
        return [DataFile(path, split, sources=sources) for _, path in targets]
    label_words = LABEL_WORDS if {"", *TEXT_NAMES}.intersection(names) else set()
    labels = [p for p, n in zip(paths, names, strict=True) if n in _LABEL_FILES | label_words]
    if len(labels) == 1 and len(paths) == 2:
        return [DataFile(path, split, label_file=labels[0]) for path in paths if path not in labels]
    ambiguous = not all(names) or len(set(names)) < len(names) or _SHARD.search(paths[0].name)
    if ambiguous or (_LABEL_FILES - {"y"}).intersection(names):
        raise InputError(
            f"{folder} has several {split} files: {listed}. Join them, name each after its class, "
            "or keep only one file of texts and at most one of labels."
        )
    return [DataFile(path, split, name) for path, name in zip(paths, names, strict=True)]


def _are_parallel(paths: list[Path], names: list[str]) -> bool:
    """Decide whether line n of one file goes with line n of another, as in translation."""
    if len((SOURCE_NAMES | TARGET_NAMES).intersection(names)) > 1:
        return True
    if SOURCE_NAMES.intersection(names) and any(map(_REFERENCES.fullmatch, names)):
        return True
    maybe = any(_MAYBE_PARALLEL_FILES.fullmatch(k) or _REFERENCES.fullmatch(k) for k in names)
    maybe = maybe or bool((SOURCE_NAMES | TARGET_NAMES).intersection(names))
    maybe = maybe and not _LABEL_FILES.intersection(names)
    if not (maybe and all(map(Path.is_file, paths))):
        return False
    return len({path.read_bytes().rstrip().count(b"\n") for path in paths}) == 1


def _distinct_parts(paths: list[Path], split: str) -> list[str]:
    """Remove the words that all names share: rt.train.pos and rt.train.neg give pos and neg."""
    names = [
        _WORD.sub(lambda word: "" if SPLIT_NAMES.get(word[0]) == split else word[0], _stem(path))
        for path in paths
    ]
    start = re.sub(r"[^._ -]*$", "", commonprefix(names))  # noqa: RUF071
    names = [name.removeprefix(start) for name in names]
    end = re.sub(r"^[^._ -]*", "", commonprefix([n[::-1] for n in names])[::-1])  # noqa: RUF071
    return [label_name(name.removesuffix(end).strip("._ ")) for name in names]


def _split_of(entry: Path) -> str | None:
    """Find the split in a name such as reviews.dev.0 or test-00000-of-00001.parquet."""
    splits = {SPLIT_NAMES[word] for word in _WORD.findall(_stem(entry)) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def _stem(entry: Path) -> str:
    # An extension such as .0 or .dev is part of the name.
    return (entry.stem if entry.suffix.lower() in FORMATS else entry.name).lower()


def _may_be_data(entry: Path) -> bool:
    unsupported = entry.is_file() and entry.suffix.lower() in UNSUPPORTED_FORMATS
    return not unsupported and bool(_split_of(entry) or not _NOT_DATA.match(entry.name.lower()))


def _folders_or_files(entries: list[Path]) -> list[Path]:
    folders, files = [e for e in entries if e.is_dir()], [e for e in entries if e.is_file()]
    return folders if len(folders) > 1 or not files else files


def _report_unread(folder: Path, read: list[Path]) -> None:
    if unread := sorted(set(visible_entries(folder)) - set(read)):
        log.warning("%s: not reading %s.", folder, quoted(entry.name for entry in unread))
