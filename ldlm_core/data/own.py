"""A user's file, or folder, as a Corpus. Every row left out is counted and reported."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pandas as pd

from ldlm_core.data import splitting
from ldlm_core.data.columns import Column, Columns
from ldlm_core.data.corpus import BUILT_IN, SPLITS, Corpus, as_split
from ldlm_core.data.files import read_table
from ldlm_core.data.label_checks import check_labels
from ldlm_core.data.layouts import find_layout
from ldlm_core.data.line_formats import LineFormat, notice_marks
from ldlm_core.data.rows import MAX_CHARACTERS, quoted, too_long
from ldlm_core.data.text import NESTED, clean_text, label_name
from ldlm_core.errors import InputError
from ldlm_core.runtime.progress import log

_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#ERROR!"}
_NO_LABEL = {"na", "n/a", "nan", "null", "none", "-", "?"}  # unless common enough to be a class


def load_own(
    path: Path, text_column: str, label_column: str, line_format: str, seed: int
) -> Corpus:
    files = find_layout(path) if path.is_dir() else {"train": {"": path}}
    reader = _Reader(text_column, label_column, line_format)
    if "" not in files["train"] and label_column != "none":
        log.warning(
            "%s: taking the names %s as the labels. If they aren't classes, set label_column=none.",
            *(path, quoted(files["train"])),
        )
    parts = [
        reader.read(file, name).assign(split=split)
        for split, classes in files.items()
        for name, file in classes.items()
    ]
    sentences = reader.drop_unusable(pd.concat(parts, ignore_index=True))
    splitting.check_enough(path, sentences)
    if missing := [split for split in SPLITS if split not in files]:
        if path.is_dir():
            log.warning("%s has no %s file: taking that from train.", path, " or ".join(missing))
        sentences = splitting.hold_out(sentences, missing, seed)
    elif seed:
        log.warning("split_seed has no effect, because %s has all three splits.", path)
    splitting.check_splits(path, sentences)
    train, validation, test = (
        as_split(rows["text"], rows["label"] if reader.labelled else None)
        for rows in (sentences[sentences["split"] == split] for split in SPLITS)
    )
    return Corpus(_name_of(path), train, validation, test, dropped=dict(reader.dropped))


class _Reader:
    """Reads a corpus's files. The first, which is train, settles the columns for the rest."""

    def __init__(self, text_column: str, label_column: str, line_format: str) -> None:
        self._text_column, self._label_column = text_column, label_column
        self._line_format = None if line_format == "auto" else LineFormat(line_format)
        if self._line_format:
            self._line_format.notice_misspelt_label()
        self.dropped: Counter[str] = Counter()
        self.labelled = False

    def read(self, path: Path, class_name: str) -> pd.DataFrame:
        table = read_table(path, self._text_column, self._line_format)
        columns = Columns(table, self._text_column)
        class_name = "" if self._label_column == "none" else class_name
        text, label = self._choose(columns, class_name)
        columns.notice_split_column()
        if columns.unit == "line" and len(columns.all) == 1 and not self._line_format:
            notice_marks(path, text.cells)
        file = f"{path.name}, {columns.unit}"
        if titles := columns.title_numbers:
            self._count("above the table", len(titles), f"{file} {titles[0]}")
        rows = pd.DataFrame({"number": columns.numbers, "file": file, "label": class_name})
        rows["text"] = _cleaned(columns, text, clean_text)
        if label:
            rows["label"] = _cleaned(columns, label, label_name)
            check_labels(columns, label)
        repeats = columns.header_repeats(rows["text"].tolist(), text, label)
        return self._drop(rows, "a repeat of the header", pd.Series(repeats))

    def _choose(self, columns: Columns, class_name: str) -> tuple[Column, Column | None]:
        text = columns.text(self._text_column)
        label = columns.label(self._label_column, text)
        if class_name and label:
            raise InputError(
                f"{columns.path} has labels of its own, so it isn't the file of one class. Join it "
                "and those beside it into one file, or give one file's path as the dataset."
            )
        self.labelled |= bool(class_name or label)
        if not class_name:
            self._text_column, self._label_column = text.name, label.name if label else "none"
            labels_from = f"labels from {label.name!r}" if label else "no labels"
            log.info("%s: text from column %r, %s.", columns.path, text.name, labels_from)
        return text, label

    def drop_unusable(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = self._drop(rows, "no text", rows["text"] == "")
        errors = rows["text"].isin(_SPREADSHEET_ERRORS) | rows["label"].isin(
            [error.lower() for error in _SPREADSHEET_ERRORS]
        )
        rows = self._drop(rows, "a spreadsheet error", errors)
        if self.labelled:
            counts = Counter(rows["label"].tolist())
            blanks = ["", *(name for name in _NO_LABEL if counts[name] < splitting.MIN_CLASS)]
            rows = self._drop(rows, "no label", rows["label"].isin(blanks))
        for reason, unwanted in splitting.find_repeats(rows).items():
            rows = self._drop(rows, reason, unwanted.loc[rows.index])
        return rows

    def _drop(self, rows: pd.DataFrame, reason: str, unwanted: "pd.Series[bool]") -> pd.DataFrame:
        if unwanted.any():
            self._count(reason, int(unwanted.sum()), splitting.place_of(rows[unwanted].iloc[0]))
        return rows.loc[~unwanted]

    def _count(self, reason: str, count: int, first: str) -> None:
        self.dropped[reason] += count
        rows = "1 row" if count == 1 else f"{count:,} rows"
        log.warning("Dropped %s: %s (first at %s).", rows, reason, first)


def _cleaned(columns: Columns, column: Column, clean: Callable[[str], str]) -> list[str]:
    for number, cell in zip(columns.numbers, column.cells, strict=True):
        if len(cell) > MAX_CHARACTERS:
            raise too_long(columns.path, f"{columns.unit} {number}")
        if cell == NESTED:
            raise InputError(
                f"{columns.path}, {columns.unit} {number}: {column.name!r} holds a list, an object "
                "or bytes. Give each row one sentence and at most one label, or choose other "
                "columns with text_column and label_column."
            )
    return list(map(cache(clean), column.cells))


def _name_of(path: Path) -> str:
    """Safe in a folder's name, and never mistaken for a built-in corpus."""
    stem = path.resolve().name if path.is_dir() else path.stem
    name = re.sub(r"[^\w-]+", "_", clean_text(stem))[:40].strip("_-") or "own"
    return f"own-{name}" if name.lower().split("-")[0] in ("auto", *BUILT_IN) else name
