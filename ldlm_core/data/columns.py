"""Find a table's header, and the columns that hold its text, labels and splits."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from ldlm_core.data.corpus import MIN_CLASS, MIN_SENTENCES, SPLIT_NAMES
from ldlm_core.data.text import column_key, is_number, quoted, word_count
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.models.progress import log
from ldlm_core.models.text import NESTED, label_name

SURE_TEXT_NAMES = {"text", "texts", "sentence", "sentences"}
TEXT_NAMES = SURE_TEXT_NAMES | {"review", "review text", "comment", "content", "body", "tweet"}
SURE_LABEL_NAMES = {"label", "labels"}
LABEL_WORDS = SURE_LABEL_NAMES | {
    *("class", "category", "target", "topic", "genre", "intent"),
    *("sentiment", "polarity", "emotion", "rating", "stars", "score"),
}
SOURCE_NAMES = {"src", "source", "sources", "input", "inputs", "in", "instruction"}
TARGET_NAMES = {"trg", "tgt", "target", "targets", "output", "outputs", "out"}
HEADER_SEARCH_ROWS = 30
FASTTEXT_PREFIX = "__label__"

_SPLIT_COLUMN = re.compile(
    r"(data|dataset|train test)? ?(split|splitset|partition)s?( (name|id|type|label))?"
    r"|((is|in) )?(train|training|val|valid|validation|dev|test|hold ?out|held ?out)( set)?"
)
_VAGUE_SPLITS = {"eval", "evaluation", "holdout", "heldout"}  # validation to some, test to others
_COMMA_PAIR = re.compile(r"\(?\d+,(0|[1-9]\d?)\)?")  # two labels, or a decimal comma
_ONE_NUMBER = re.compile(r"\(?-?(\d+,\d+|\d{1,3}([, ]\d{3})+)\)?")
_NUMBERS = re.compile(r"-?\d+([,;| ]+-?\d+)+")
_LIST = re.compile(r"""\[[^'",]*,.*\]|[\[({].*['"],? ?['"].*""")
_LISTS = "For pairs, text_column and source_column each take several names, between commas."

Row = list[str]


@dataclass(frozen=True, eq=False)
class Column:
    """A column holds its cells as strings, indexed by their row numbers in the file."""

    name: str  # without a header, its position from 1
    cells: "pd.Series[str]"

    @property
    def key(self) -> str:
        """Return the name in the form in which names are compared."""
        return column_key(self.name)

    @cached_property
    def median_words(self) -> int:
        """Estimate the median number of words in a filled cell, from 500 of them."""
        filled = [c for c in self.cells.tolist() if c.strip() and not c.startswith(NESTED)]
        lengths = sorted(word_count(cell[:200]) for cell in filled[:: len(filled) // 500 + 1])
        return lengths[len(lengths) // 2] if filled else 0

    @cached_property
    def counts(self) -> Counter[str]:
        """Count each value, spelt as a label. Empty cells are left out."""
        counts: Counter[str] = Counter()
        for cell, count in Counter(self.cells.tolist()).items():
            counts[label_name(cell)] += count
        del counts[""]
        return counts

    def repeats(self, times: int) -> bool:
        """Return whether the average value occurs at least this many times."""
        return 0 < len(self.counts) * times <= self.counts.total()


@dataclass(frozen=True)
class Table:
    """A table holds a file's data rows, column by column, whatever its format was."""

    path: Path
    unit: str  # what the row numbers count: "line", "row", "record" or "file"
    columns: list[Column]
    empty_rows: list[int]  # these rows are in no column,
    skipped_rows: dict[str, list[int]]  # and nor are these, which are listed by reason

    def place(self, number: object) -> str:
        """Name a row as the user's editor shows it, for a message."""
        return f"{self.path}, {self.unit} {number}"


def find_header(rows: Sequence[Row], text_column: str) -> tuple[int, bool]:
    """Find the row where a table starts, below any title, and whether that row is a header."""
    width = Counter(map(_filled_cells, rows[:1000])).most_common(1)[0][0]
    named = find_named_header(rows, text_column)
    if named is not None and _filled_cells(rows[named]) >= min(width, 2):
        return named, True
    start = next(place for place, row in enumerate(rows) if _spans(row, width))
    return start, not _is_data(rows[start], rows[start + 1 :])


def find_named_header(rows: Sequence[Row], text_column: str = "auto") -> int | None:
    """Find the row that names a text column. Of several, the one with most known names wins."""
    given = [] if is_number(text_column) else [text_column, *text_column.split(",")]
    sure = (SURE_TEXT_NAMES | set(map(column_key, given))) - {"auto"}
    head = [[column_key(c) for c in row if c.strip()] for row in rows[:HEADER_SEARCH_ROWS]]
    # "comment" may also be a label, or a word between two commas of a sentence.
    likely = {name for name in TEXT_NAMES if sum(name in keys for keys in head) <= 2}
    found = [
        place
        for place, keys in enumerate(head)
        if (sure & set(keys) or (likely & set(keys) and not _has_sentence(rows[place])))
        # Below several sentences, a row that says only "Text" is a sentence too.
        and (len(keys) > 1 or sum(map(_has_sentence, rows[:place])) < 3)
    ]
    known = sure | likely | LABEL_WORDS
    return max(found, key=lambda p: (len(known & set(head[p])), len(head[p])), default=None)


def _filled_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _spans(row: Row, width: int) -> bool:
    # A header may lack its first name: pandas and R give none to the row numbers.
    return _filled_cells(row) + (width > 1 and not row[0].strip() and all(row[1:width])) >= width


def _has_sentence(row: Row) -> bool:
    return any(cell.rstrip().endswith((".", "!", "。")) and word_count(cell) > 2 for cell in row)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Tell data from a header, which holds no sentence, number or value of its own column."""
    cells = {place: column_key(cell) for place, cell in enumerate(row) if cell.strip()}
    if list(cells.values()) == [str(number) for number in range(len(cells))]:
        return False  # pandas's names for unnamed columns
    if _has_sentence(row) or any(map(is_number, cells.values())):
        return True
    if len(cells) == 1:
        return word_count("".join(row)) > 2
    return any(
        key in map(column_key, {other[place] for other in below if place < len(other)})
        for place, key in cells.items()
    )


def find_text_column(table: Table, text_column: str) -> Column:
    """Find the column of sentences, by the first rule that matches any column."""
    if text_column != "auto":
        return column_named(table, text_column, "text_column")
    worded = [column for column in table.columns if column.median_words]
    long = [column for column in worded if column.median_words >= 3]
    found = (
        [c for c in worded if c.key in SURE_TEXT_NAMES]
        # If every sample is empty, the prompts beside them must not be scored in their place.
        or [c for c in table.columns if c.key in SURE_TEXT_NAMES and not c.counts]
        or (long if len(long) == 1 else [c for c in long if not c.repeats(MIN_CLASS)])
        or long
        or [c for c in worded if c.key in TEXT_NAMES or len(table.columns) == 1]
    )
    nested = [c for c in table.columns if c.cells.iloc[0].startswith(NESTED)]
    if nested and not found:
        raise InputError(
            f"{table.path}: the cells of {_names(nested)} are nested lists or objects. Flatten "
            "them, so that each record has one sentence as a string."
        )
    if not found:
        raise InputError(
            f"{table.path} has no column of sentences among {_names(table.columns)}. Add one, or "
            "name it with text_column."
        )
    _refuse_several(table, found, "text", f"Name one with text_column. {_LISTS}")
    return found[0]


def find_pairs(
    table: Table, text_column: str, source_column: str
) -> tuple[list[Column], list[Column]]:
    """Find the columns of sentences, and those that make up their source if the table has pairs.

    Only pairs can have several columns of sentences, which are then references for one source.
    """
    if source_column not in ("auto", "none"):
        sources = _columns_named(table, source_column, "source_column")
    elif text_column != "auto" or SURE_TEXT_NAMES & {column.key for column in table.columns}:
        sources = []  # beside "text", a "source" says where the row came from
    else:
        sources = [column for column in table.columns if column.key in SOURCE_NAMES]
    others = replace(table, columns=[column for column in table.columns if column not in sources])
    if sources and text_column != "auto":
        return _columns_named(others, text_column, "text_column"), sources
    # A "target" may also be a class.
    targets = [
        column
        for column in others.columns
        if column.key in TARGET_NAMES and column.median_words and not column.repeats(MIN_CLASS)
    ]
    if not sources or (source_column in ("auto", "none") and not targets):
        return [find_text_column(table, text_column)], []
    if source_column == "auto":
        joined = ",".join(column.name for column in sources)
        remedy = f"Name one with source_column, or join them: source_column={joined!r}."
        _refuse_several(table, sources, "sources", remedy)
    is_plain = len(targets) == 1 and not SURE_TEXT_NAMES & {c.key for c in others.columns}
    texts = targets if is_plain else [find_text_column(others, "auto")]
    return texts, [] if source_column == "none" else sources


def find_label_column(table: Table, label_column: str, candidates: list[Column]) -> Column | None:
    """Find the column of labels among the candidates, and check that each row has one class."""
    if label_column == "none":
        return None
    if label_column != "auto":
        found = [column_named(table, label_column, "label_column")]
        if found[0] not in candidates:
            raise InputError(
                f"{table.path}: {_names(found)} can't be both the text and the labels. Name "
                "another text_column or label_column."
            )
    else:
        named = [c for c in candidates if LABEL_WORDS.intersection(c.key.split())]
        found = [c for c in named if c.key in SURE_LABEL_NAMES] or [
            c for c in named if c.repeats(2) and len(c.counts) > 1
        ]
        remedy = "Name one with label_column, or set label_column=none."
        _refuse_several(table, found, "labels", remedy)
        if candidates and not found:  # any other column that repeats may well hold people's names
            log.warning(
                f"{table.path}: none of {_names(candidates)} has a label's name, so there are no "
                "labels. To use one, set label_column."
            )
    if found:
        check_labels(table, found[0])
    return found[0] if found else None


def find_split_column(table: Table, split_column: str, candidates: list[Column]) -> Column | None:
    """Find the column that assigns rows to splits, by its name or else by its values."""
    if split_column != "auto":
        return None if split_column == "none" else column_named(table, split_column, "split_column")
    # A column with one value divides nothing: it only records where the file came from.
    varied = [column for column in candidates if len(set(column.cells.tolist())) > 1]
    found = [c for c in varied if _SPLIT_COLUMN.fullmatch(c.key.replace("-", " "))]
    found = list(filter(_looks_like_splits, varied)) or found
    _refuse_several(table, found, "splits", "Name one with split_column, or set it to none.")
    return found[0] if found else None


def split_name(cell: str) -> str:
    """Return the split that a cell such as "Dev set" names, or else the cell's own word."""
    word = re.sub(r"[\W_]|(set|split|data)$", "", label_name(cell))
    return SPLIT_NAMES.get(word, word)


def _looks_like_splits(column: Column) -> bool:
    if len(set(column.cells.tolist())) > 20 or LABEL_WORDS.intersection(column.key.split()):
        return False  # a column named "topic" may have the classes "training" and "testing"
    known = {*SPLIT_NAMES.values(), *_VAGUE_SPLITS}
    splits = {value: split_name(value) for value in column.counts if split_name(value) in known}
    most_rows = sum(column.counts[value] for value in splits) > column.counts.total() / 2
    return most_rows and "train" in splits.values() and len(set(splits.values())) > 1


def column_named(table: Table, name: str, setting: str) -> Column:
    found = [column for column in table.columns if column.name == name] or [
        column for column in table.columns if column.key == column_key(name)
    ]
    if not found:
        raise InputError(
            f"{table.path} has no column {name!r} for {setting}. Its columns are "
            f"{_names(table.columns)}." + did_you_mean(name, (c.key for c in table.columns))
        )
    _refuse_several(table, found, setting, "Rename all but one.")
    return found[0]


def _columns_named(table: Table, names: str, setting: str) -> list[Column]:
    is_one = column_key(names) in (column.key for column in table.columns)
    return [column_named(table, own, setting) for own in ([names] if is_one else names.split(","))]


def _refuse_several(table: Table, found: list[Column], role: str, remedy: str) -> None:
    if len(found) > 1:
        raise InputError(
            f"{table.path} has several columns that may be the {role}: {_names(found)}. {remedy}"
        )


def _names(columns: list[Column]) -> str:
    return quoted((column.name for column in columns), most=20)


def check_labels(table: Table, column: Column) -> None:
    """Refuse a column unless it gives most rows a class, and no row more than one."""
    filled, rows = column.counts.total(), len(column.cells)
    values = {cell.strip().lower() for cell in set(column.cells.tolist())} - {""}
    pairs = set(filter(_COMMA_PAIR.fullmatch, values))
    several = {value for value in values - pairs if _is_list(value, values)}
    several |= set() if _are_decimals(pairs, values) else pairs
    if several:
        number, cell = next((n, c) for n, c in column.cells.items() if c.strip().lower() in several)
        raise InputError(
            f"{table.place(number)}: {quoted([cell])} is several labels. Keep one in each row, "
            "remove such rows, or set label_column=none."
            + (" If it is one number, write it with a point." if cell in pairs else "")
        )
    if filled < rows / 2:
        raise InputError(
            f"{table.path}: only {filled:,} of {rows:,} rows have a label in column "
            f"{column.name!r}. Fill them in, remove the unlabelled rows or file, or set "
            "label_column=none."
        )
    if filled >= MIN_SENTENCES and not column.repeats(2):
        raise InputError(
            f"{table.path}: column {column.name!r} has {len(column.counts):,} different values in "
            f"{rows:,} rows, so it holds ids or measurements, not classes. Group its values, "
            "name another label_column, or set label_column=none."
        )


def _is_list(value: str, values: set[str]) -> bool:
    """Tell several labels from one: "Home, Garden" is one, unless its parts are classes too."""
    inside = value[1:-1].strip() if value[0] + value[-1] in ("[]", "()", "{}") else value
    if _NUMBERS.fullmatch(inside) and not _ONE_NUMBER.fullmatch(value):
        numbers = re.findall(r"-?\d+", inside)
        return len(set(numbers)) == len(numbers)  # the one-hot [0, 1, 0] is one class
    classes = {part.strip() for part in re.split("[,;|]", value)} & values
    return len(classes) > 1 or value.count(FASTTEXT_PREFIX) > 1 or bool(_LIST.fullmatch(value))


def _are_decimals(pairs: set[str], values: set[str]) -> bool:
    """Decide whether values like "2,5" are decimals, by whether the 5 could be a class itself."""
    wholes, fractions = ({int(p.strip("()").split(",")[side]) for p in pairs} for side in (0, 1))
    alone = {int(value) for value in values if re.fullmatch(r"\d{1,9}", value)}
    if not alone and sum("," in value for value in values) > 1:  # a fixed number of places
        return 0 in fractions or wholes.isdisjoint(fractions)
    if len(pairs) > 1 and (fractions == {5} or max(fractions) > max(wholes | alone) + 1):
        return True  # half stars, or steps that go past the last class
    return fractions.isdisjoint(alone | {1, 2, 3, 4, 6, 7, 8, 9})
