"""A table's columns, and which of them hold the text and the labels."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from ldlm_core.data import headers
from ldlm_core.data.rows import Row, Table, check_size, quoted
from ldlm_core.data.splitting import MIN_CLASS, SPLIT_NAMES
from ldlm_core.data.text import NESTED, column_key, is_number, label_name, word_count
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.runtime.progress import log

_DATE = re.compile(r"\d+[-/.:]\d+[-/.:]\d+")
_SAMPLE_CELLS = 500


@dataclass(frozen=True, eq=False)
class Column:
    name: str  # without a header, its position from 1
    cells: list[str]

    @property
    def key(self) -> str:
        return column_key(self.name)

    @cached_property
    def words(self) -> int:
        """In its median cell."""
        filled = [cell for cell in self.cells if cell.strip()]
        sample = filled[:: len(filled) // _SAMPLE_CELLS + 1]
        return sorted(word_count(cell[:200]) for cell in sample)[len(sample) // 2] if filled else 0

    @cached_property
    def values(self) -> Counter[str]:
        """How often each occurs, spelt as a label."""
        counts: Counter[str] = Counter()
        for cell, count in Counter(self.cells).items():
            counts[label_name(cell)] += count
        del counts[""]
        return counts

    def repeats(self, times: int) -> bool:
        return 0 < len(self.values) * times <= self.values.total()


class Columns:
    """A table below its title and header."""

    def __init__(self, table: Table, text_column: str) -> None:
        self.path, self.unit = table.path, table.unit
        start, headed = (0, False) if table.names else headers.table_start(table.rows, text_column)
        header = table.rows[start] if headed else table.names
        self.title_numbers = table.numbers[:start]
        self.numbers, rows = table.numbers[start + headed :], table.rows[start + headed :]
        if not rows:
            raise InputError(f"{self.path} has a header and no rows. Save or export it again.")
        if table.delimiter:
            self._refuse_ragged_rows(rows, header, table.delimiter)
        if header is None:
            log.warning(
                "%s has no header, so %s is read as data.", self.path, quoted(table.rows[start])
            )
        elif headed and headers.named_header([header], text_column) is None:
            log.warning("%s: taking %s as the header.", self.path, quoted(header))
        check_size(self.path, cells=len(rows) * max(map(len, rows)))
        self.all = _columns(rows, header or [], merge_names=table.names is not None)
        # A list of sentences is given the name "text", whether or not it has that header.
        given_name = table.names == ["text"] and not table.has_header and header not in rows[:1]
        self._header, self._rows = None if given_name else header, rows

    def text(self, wanted: str) -> Column:
        if wanted != "auto":
            return self._named(wanted, "text_column")
        worded = [column for column in self.all if column.words]
        wordy = [column for column in worded if column.words >= 3]
        found = (
            [column for column in worded if column.key in headers.SURE_TEXT_NAMES]
            or (wordy if len(wordy) == 1 else [c for c in wordy if not c.repeats(MIN_CLASS)])
            or wordy
            or [c for c in worded if c.key in headers.TEXT_NAMES or len(self.all) == 1]
        )
        if not found:
            raise InputError(
                f"{self.path} has no column of sentences among {_names(self.all)}. Add one, or "
                "name it with text_column."
            )
        if len(found) > 1:
            raise InputError(
                f"{self.path} has several columns that may be the text: {_names(found)}. "
                "Name one with text_column."
            )
        return found[0]

    def label(self, wanted: str, text: Column) -> Column | None:
        if wanted == "none":
            return None
        found = self._find_label(text) if wanted == "auto" else self._named(wanted, "label_column")
        if found is text:
            raise InputError(
                f"{self.path}: {_names([text])} can't be both the text and the labels. Name "
                "another text_column or label_column."
            )
        return found

    def _find_label(self, text: Column) -> Column | None:
        others = [column for column in self.all if column is not text]
        named = [c for c in others if headers.LABEL_WORDS.intersection(c.key.split())]
        by_name = [c for c in named if c.key in headers.SURE_LABEL_NAMES] or [
            c for c in named if c.repeats(2) and len(c.values) > 1
        ]
        found = by_name or [column for column in others if _looks_like_classes(column)]
        if len(found) > 1:
            raise InputError(
                f"{self.path} has several columns that may be the labels: {_names(found)}. "
                "Name one with label_column, or set label_column=none."
            )
        if not by_name and others:
            outcome = f"taking {_names(found)} as" if found else f"none of {_names(others)} holds"
            log.warning("%s: %s the labels. To choose, set label_column.", self.path, outcome)
        return found[0] if found else None

    def header_repeats(
        self, sentences: list[str], text: Column, label: Column | None
    ) -> list[bool]:
        """For each row, whether it is the header again, as in files joined end to end."""
        same = [sentence == text.name for sentence in sentences]
        if label and not is_number(label.name):
            return [
                s and column_key(c) == label.key for s, c in zip(same, label.cells, strict=True)
            ]
        names = _keys(self._header or [])
        return [s and _keys(row) == names for s, row in zip(same, self._rows, strict=True)]

    def notice_split_column(self) -> None:
        for column in self.all:
            if _names_splits(column):
                log.warning(
                    "%s: the splits in column %s are not followed. To keep them, save a folder "
                    "with train, validation and test files.",
                    self.path,
                    _names([column]),
                )

    def _named(self, wanted: str, setting: str) -> Column:
        found = [column for column in self.all if column.name == wanted] or [
            column for column in self.all if column.key == column_key(wanted)
        ]
        if len(found) > 1:
            raise InputError(f"{self.path} has {len(found)} columns named {wanted!r}. Rename one.")
        if not found:
            raise InputError(
                f"{self.path} has no column {wanted!r} for {setting}. Its columns are "
                f"{_names(self.all)}." + did_you_mean(wanted, (c.key for c in self.all))
            )
        return found[0]

    def _refuse_ragged_rows(self, rows: list[Row], header: Row | None, delimiter: str) -> None:
        """An unquoted delimiter cuts a sentence short, and moves the cells after it."""
        width = len(header) if header else Counter(map(len, rows)).most_common(1)[0][0]
        named = max(n for n, name in enumerate(header, 1) if name.strip()) if header else width
        for number, row in zip(self.numbers, rows, strict=True):
            long = len(row) > width and "".join(row[named:]).strip()
            # Without a header, nothing says that the longer rows are the right ones.
            if long or (len(row) < width and not header):
                raise InputError(
                    f"{self.path}, line {number} has {len(row)} cells where {width} are expected: "
                    f"{quoted(row)}. Put quotes around text that contains {delimiter!r}; or, if "
                    "each line is just a sentence, save the file as .txt."
                )


def _columns(rows: list[Row], header: Row, merge_names: bool) -> list[Column]:
    columns: list[Column] = []
    for place, cells in enumerate(zip_longest(*rows, fillvalue="")):
        name = header[place].strip() if place < len(header) else ""
        column = Column(name or str(place + 1), list(cells))
        twins = [other for other in columns if merge_names and _complement(column, other)]
        if twins:
            twins[0].cells[:] = map(max, twins[0].cells, column.cells)
        elif name or any(map(str.strip, column.cells)):
            columns.append(column)
    return columns


def _keys(row: Row) -> list[str]:
    return [column_key(cell) for cell in row if cell.strip()]


def _complement(one: Column, other: Column) -> bool:
    """Some records say "Text", and the others "text"."""
    return one.key == other.key and not any(map(all, zip(one.cells, other.cells, strict=True)))


def _looks_like_classes(column: Column) -> bool:
    """Few values, in most rows; and not ids, dates or the names of splits."""
    return (
        column.repeats(MIN_CLASS)
        and len(column.values) > 1
        and column.values.total() > len(column.cells) / 2
        and not {"id", "date", "year"}.intersection(column.key.split())
        and NESTED not in column.cells
        and not any(map(_DATE.match, column.values))
        and not _names_splits(column)
    )


def _names_splits(column: Column) -> bool:
    values = set(column.cells)
    return 1 < len(values) <= 3 and all(label_name(value) in SPLIT_NAMES for value in values)


def _names(columns: list[Column]) -> str:
    return quoted((column.name for column in columns), most=20)
