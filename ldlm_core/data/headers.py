"""Which row names the columns, if any does."""

from collections import Counter
from collections.abc import Sequence

from ldlm_core.data.rows import Row
from ldlm_core.data.text import column_key, is_number, word_count

SURE_TEXT_NAMES = {"text", "texts", "sentence", "sentences"}
TEXT_NAMES = SURE_TEXT_NAMES | {"review", "review text", "comment", "content", "body", "tweet"}
SURE_LABEL_NAMES = {"label", "labels"}
LABEL_WORDS = SURE_LABEL_NAMES | {
    *("class", "category", "target", "topic", "genre", "intent"),
    *("sentiment", "polarity", "emotion", "rating", "stars", "score"),
}
HEAD_ROWS = 30  # a header is looked for among this many


def named_header(rows: Sequence[Row], text_column: str) -> int | None:
    """The row that has a name for the text. Of several, the one most like a header."""
    sure = SURE_TEXT_NAMES | (set() if is_number(text_column) else {column_key(text_column)})
    sure.discard("auto")
    head = [[column_key(cell) for cell in row if cell.strip()] for row in rows[:HEAD_ROWS]]
    # "comment" may also be a label, or a word between two commas of a sentence.
    other = {name for name in TEXT_NAMES if sum(name in keys for keys in head) <= 2}
    found = [
        place
        for place, keys in enumerate(head)
        if sure.intersection(keys) or (other.intersection(keys) and not _has_sentence(rows[place]))
    ]
    # Below several sentences, a row that says only "Text" is a sentence too.
    found = [p for p in found if len(head[p]) > 1 or sum(map(_has_sentence, rows[:p])) < 3]

    def likeness(place: int) -> tuple[int, int]:
        return len((sure | other | LABEL_WORDS).intersection(head[place])), len(head[place])

    return max(found, key=likeness, default=None)


def table_start(rows: Sequence[Row], text_column: str) -> tuple[int, bool]:
    """Where the table starts below any title, and whether that row is a header."""
    usual = Counter(map(_filled, rows[:1000])).most_common(1)[0][0]
    named = named_header(rows, text_column)
    if named is not None and _filled(rows[named]) >= min(usual, 2):
        return named, True
    # A header may lack one name: pandas and R give none to the row numbers.
    start = next(place for place, row in enumerate(rows) if _spans(row, usual))
    return start, not _is_data(rows[start], rows[start + 1 :])


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _spans(row: Row, width: int) -> bool:
    return _filled(row) + (width > 1 and not row[0].strip() and all(row[1:width])) >= width


def _has_sentence(row: Row) -> bool:
    return any(cell.rstrip().endswith((".", "!", "。")) and word_count(cell) > 2 for cell in row)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """A name is no sentence, number or value of its own column."""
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
