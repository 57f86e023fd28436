"""Turn a user's file or folder into train, validation and test splits that share no sentence.

The rows are kept in one DataFrame, with the columns `text`, `label` ("" if there is none) and
`split`. Its columns `file` and `number` say where each row came from, for messages.
"""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.data import columns
from ldlm_core.data.columns import Column, Table
from ldlm_core.data.corpus import (
    BUILT_IN,
    MIN_CLASS,
    MIN_CLASS_IN_SPLIT,
    MIN_SENTENCES,
    SPLITS,
    Corpus,
    as_split,
)
from ldlm_core.data.folders import DataFile, find_data
from ldlm_core.data.line_formats import LineFormat, refuse_labels_inside_lines
from ldlm_core.data.readers import clean_cells, read_lines, read_table
from ldlm_core.data.text import column_key, quoted
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.models.progress import log
from ldlm_core.models.text import clean_text, label_name

HELD_OUT_FRACTION = 0.1  # of each class for validation, and as much again for test
MIN_IN_SPLIT = {"train": 50, "validation": 10, "test": 10}
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#ERROR!"}
_MISSING_LABELS = {"na", "n/a", "nan", "null", "none", "-", "?"}  # unless common enough for a class


@dataclass(frozen=True)
class Layout:
    """A layout says how a user's files are read. `load_corpus` explains its fields."""

    text_column: str
    label_column: str
    source_column: str
    split_column: str
    line_format: str
    encoding: str


def load_user_corpus(path: Path, layout: Layout, seed: int, exact_copies: bool = False) -> Corpus:
    """Read a file or folder, drop its unusable rows, and hold out any split that it lacks.

    With `exact_copies`, only equal sentences are kept in one split, as in version 0.1's runs.
    """
    files = find_data(path, layout.source_column) if path.is_dir() else [DataFile(path)]
    classes = [data.label for data in files if data.split == "train" and data.label]
    if classes and layout.label_column != "none":
        log.warning(
            "%s: taking the names %s as the labels. If they aren't classes, set label_column=none.",
            *(path, quoted(classes)),
        )
    reader = _RowReader(layout)
    rows = pd.concat(map(reader.read, files)).reset_index(names="number")
    missing = [split for split in SPLITS[1:] if not rows["split"].eq(split).any()]
    rows = reader.drop_unusable(rows, exact_copies)
    _check_corpus_size(path, rows)
    if len(missing) == 1 or (missing and path.is_dir()):
        log.warning("%s has no %s split: taking that from train.", path, " or ".join(missing))
    if seed and not missing:
        log.warning("split_seed has no effect, because %s has all three splits.", path)
    rows = _hold_out(rows, missing, seed)
    _check_split_sizes(path, rows)
    train, validation, test = (
        as_split(
            part["text"], part["label"] if part["label"].ne("").any() else None, part.get("source")
        )
        for part in (rows[rows["split"] == split] for split in SPLITS)
    )
    found: Any = {
        "dropped": dict(reader.dropped),
        "source_column": reader.source_column if "source" in rows else None,
    }
    return Corpus(_corpus_name(path), train, validation, test, **found)


class _RowReader:
    """This reads each file's rows, and counts those that are dropped.

    The first file, which is of the training split, settles the columns for the others.
    """

    def __init__(self, layout: Layout) -> None:
        self.source_column, self.split_column = layout.source_column, layout.split_column
        self.text_column, self.label_column = layout.text_column, layout.label_column
        self.line_format = None if layout.line_format == "auto" else LineFormat(layout.line_format)
        self.encoding = layout.encoding
        self.dropped: Counter[str] = Counter()

    def read(self, data: DataFile) -> pd.DataFrame:
        if data.sources:
            return self._read_parallel(data, *data.sources)
        table = read_table(data.path, self.text_column, self.line_format, self.encoding)
        if not self.line_format:
            refuse_labels_inside_lines(table)
        texts, sources = columns.find_pairs(table, self.text_column, self.source_column)
        text_names, source_names = (",".join(c.name for c in own) for own in (texts, sources))
        self.source_column = source_names or "none"
        others = [column for column in table.columns if column not in (*texts, *sources)]
        unclaimed = [column for column in others if column.key != column_key(self.label_column)]
        split = columns.find_split_column(table, self.split_column, unclaimed)
        others = [column for column in others if column is not split]
        label = columns.find_label_column(table, self.label_column, others)

        file = f"{data.path.name}, {table.unit}"
        rows = pd.DataFrame({"text": clean_cells(table, texts[0], clean_text), "file": file})
        if sources:
            parts = zip(*(clean_cells(table, own, clean_text) for own in sources), strict=True)
            rows["source"] = [" ".join(filter(None, own)) for own in parts]
            log.info("%s: sources from column %r.", data.path, source_names)
        rows["split"] = _read_splits(table, split, rows, data) if split else data.split
        if (data.label or data.label_file) and self.label_column != "none":
            if label:
                raise InputError(
                    f"{data.path} has labels of its own, so the files beside it can't give it "
                    "others. Join them into one file, or give one file's path as the dataset."
                )
            label_file = data.label_file
            rows["label"] = self._read_labels(label_file, table) if label_file else data.label
        else:
            rows["label"] = clean_cells(table, label, label_name) if label else ""
            self.text_column, self.label_column = text_names, label.name if label else "none"
            labels = f"labels from {label.name!r}" if label else "no labels"
            log.info("%s: text from column %r, %s.", data.path, text_names, labels)
        for reason, numbers in table.skipped_rows.items():
            if numbers:
                self._count(reason, len(numbers), f"{file} {numbers[0]}")
        # A source's further references are rows of their own, and may be left empty.
        more = (rows.assign(text=clean_cells(table, column, clean_text)) for column in texts[1:])
        return pd.concat([rows, *(own[own["text"] != ""] for own in more)])

    def _read_labels(self, path: Path, texts: Table) -> pd.Series:
        """Return the label of each row of `texts`, from a file with one label on each line."""
        table = read_lines(path, self.encoding, columns.LABEL_WORDS)
        columns.check_labels(table, table.columns[0])
        return _aligned(texts, table, label_name, "labels")

    def _read_parallel(self, data: DataFile, name: str, source_file: Path) -> pd.DataFrame:
        """Read two files in which each line is one whole text, and line n goes with line n."""
        targets, sources = (read_lines(own, self.encoding) for own in (data.path, source_file))
        self.source_column = name
        rows = pd.DataFrame({"text": clean_cells(targets, targets.columns[0], clean_text)})
        rows["source"] = _aligned(targets, sources, clean_text, "sources")
        return rows.assign(file=f"{source_file.name}, line", split=data.split, label="")

    def drop_unusable(self, rows: pd.DataFrame, exact_copies: bool) -> pd.DataFrame:
        rows = self._drop(rows, "no text", rows["text"] == "")
        if "source" in rows and len(empty := rows[rows["source"].fillna("") == ""]):
            raise InputError(
                f"{_first_place(empty)}: the source is empty, as in {len(empty):,} rows in all. "
                "Fill them in or remove them, or join another column: source_column='a,b'."
            )
        bad_label = rows["label"].isin([error.lower() for error in _SPREADSHEET_ERRORS])
        bad_text = rows["text"].isin(_SPREADSHEET_ERRORS)
        rows = self._drop(rows, "a spreadsheet error", bad_text | bad_label)
        counts = Counter(rows["label"].tolist())
        if any(counts):  # the corpus is labelled
            missing = ["", *(name for name in _MISSING_LABELS if counts[name] < MIN_CLASS)]
            rows = self._drop(rows, "no label", rows["label"].isin(missing))

        # A source's targets stay together: they are its references, and much alike.
        key = str.casefold if exact_copies else lambda text: "".join(text.casefold().split())
        sources, texts = rows.get("source", rows["text"]).map(key), rows["text"].map(key)
        groups = _linked(sources, sources if exact_copies else texts)
        rows = rows.assign(group=groups, sentence=pd.factorize(sources + "\n" + texts)[0])
        disputed = rows.groupby("sentence")["label"].transform("nunique") > 1
        rows = self._drop(rows, "the same sentence with different labels", disputed)
        # Of copies in several splits, the one in test stays, or else the one in validation.
        rank = rows["split"].map(SPLITS.index)
        leaked = rank < rank.groupby(rows["group"]).transform("max")
        rows = self._drop(rows, "also in a held-out split", leaked)
        return self._drop(rows, "a repeat of an earlier sentence", rows.duplicated("sentence"))

    def _drop(self, rows: pd.DataFrame, reason: str, unwanted: "pd.Series[bool]") -> pd.DataFrame:
        if unwanted.any():
            self._count(reason, int(unwanted.sum()), _first_place(rows[unwanted]))
        return rows.loc[~unwanted]

    def _count(self, reason: str, count: int, place: str) -> None:
        self.dropped[reason] += count
        rows = "1 row" if count == 1 else f"{count:,} rows"
        log.warning("Dropped %s: %s (first at %s).", rows, reason, place)


def _linked(sources: "pd.Series[str]", targets: "pd.Series[str]") -> Any:
    """Number groups of rows. A target that is also a source, as a paraphrase is, joins the two."""
    numbers, distinct = pd.factorize(sources)
    others = distinct.get_indexer(pd.Index(targets))
    if not (is_link := (others >= 0) & (others != numbers)).any():
        return numbers
    from scipy.sparse import coo_array, csgraph  # slow to import

    links = coo_array((is_link[is_link], (numbers[is_link], others[is_link])), (len(distinct),) * 2)
    return csgraph.connected_components(links, directed=False)[1][numbers]


def _read_splits(table: Table, column: Column, rows: pd.DataFrame, data: DataFile) -> pd.Series:
    """Return each row's split. A guess at an unclear value could put test rows into training."""
    splits = clean_cells(table, column, columns.split_name).where(rows["text"] != "", data.split)
    allowed = SPLITS if data.split == "train" else (data.split,)
    if len(unclear := column.cells[~splits.isin(allowed)]):
        raise InputError(
            f"{table.place(unclear.index[0])}: column {column.name!r} gives the split as "
            f"{quoted(unclear[:1])}, where it must be {' or '.join(allowed)}. Correct its values, "
            "or set split_column=none if it isn't meant to divide the rows."
        )
    log.info("%s: splits from column %r.", table.path, column.name)
    return splits


def _aligned(texts: Table, table: Table, clean: Callable[[str], str], kind: str) -> pd.Series:
    """Match a table of one column with the rows of `texts`, line by line."""
    path, labels = table.path, clean_cells(table, table.columns[0], clean)
    # Empty lines count, since the line opposite may be filled. Those at the end don't.
    text_rows, label_rows = (
        sorted([*filled, *(number for number in file.empty_rows if number < filled[-1])])
        for file, filled in ((texts, texts.columns[0].cells.index), (table, labels.index))
    )
    if len(text_rows) != len(label_rows):
        raise InputError(
            f"{texts.path} has {len(text_rows):,} rows of text, and {path.name} has "
            f"{len(label_rows):,} of {kind}. They are matched line by line, so make them equal."
        )
    log.info("%s: %s from %s, line by line.", texts.path, kind, path.name)
    return labels.reindex(label_rows, fill_value="").set_axis(text_rows)


def _hold_out(rows: pd.DataFrame, missing: list[str], seed: int) -> pd.DataFrame:
    """Take the missing splits from each class of the training rows.

    A hash, unlike a shuffle, keeps nearly every sentence in its split when the file is edited.
    """
    splits = rows["split"].copy()
    key = "source" if "source" in rows else "text"
    firsts = rows[splits == "train"].drop_duplicates("group")
    for _, texts in firsts.groupby("label")[key] if missing else ():
        hashes = texts.map(lambda text: hashlib.sha256(f"{seed} {text}".encode()).hexdigest())
        order = hashes.sort_values().index
        size = max(MIN_CLASS_IN_SPLIT, math.ceil(HELD_OUT_FRACTION * len(texts)))
        for split in missing:  # from opposite ends, so that neither depends on the other
            chosen = rows["group"][order[:size] if split == "test" else order[-size:]]
            splits[rows["group"].isin(chosen)] = split
    return rows.assign(split=splits)


def _check_corpus_size(path: Path, rows: pd.DataFrame) -> None:
    if len(rows) < MIN_SENTENCES:
        raise InputError(
            f"{path} has {len(rows)} usable, distinct sentences, and training needs at least "
            f"{MIN_SENTENCES}. Add more, one in each row or line."
        )
    counts = Counter(rows["label"].tolist())
    if rare := [label for label, count in counts.items() if count < MIN_CLASS]:
        raise InputError(
            f"{path}: each class needs at least {MIN_CLASS} distinct sentences, and these have "
            f"fewer: {quoted(rare)}. The first has {counts[rare[0]]} "
            f"({_first_place(rows[rows['label'] == rare[0]])})."
            f"{did_you_mean(rare[0], counts.keys() - rare)} Correct, merge or remove them, or set "
            "label_column=none."
        )


def _check_split_sizes(path: Path, rows: pd.DataFrame) -> None:
    """Refuse splits, given by the user, that are too small to train on or to score against."""
    labels = sorted(rows["label"].unique())
    for split, least in MIN_IN_SPLIT.items():
        counts = Counter(rows["label"][rows["split"] == split].tolist())
        remedy = "Add more" + ("" if split == "train" else f", or remove the {split} split")
        if counts.total() < least:
            raise InputError(
                f"{path}: the {split} split has {counts.total()} usable sentences of its own, and "
                f"needs at least {least}. {remedy}."
            )
        if rare := [label for label in labels if counts[label] < MIN_CLASS_IN_SPLIT]:
            raise InputError(
                f"{path}: each split needs at least {MIN_CLASS_IN_SPLIT} sentences of each class, "
                f"and {split} has fewer of {quoted(rare)}. Check that the splits use the same "
                f"labels. {remedy}, or set label_column=none."
            )


def _first_place(rows: pd.DataFrame) -> str:
    return f"{rows['file'].iloc[0]} {rows['number'].iloc[0]}"


def _corpus_name(path: Path) -> str:
    """Return a name that is safe in a run folder's name, and is never a built-in corpus's."""
    stem = path.resolve().name if path.is_dir() else path.stem
    name = re.sub(r"[^\w-]+", "_", clean_text(stem))[:40].strip("_-") or "own"
    return f"own-{name}" if name.lower().split("-")[0] in ("auto", *BUILT_IN) else name
