"""The spaces around punctuation: a corpus's own, which samples keep, and the scores' form."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from decimal import Decimal

# In this order, as Lovelace et al. prepare SST and clean decoded text.
_JOINED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_EITHER_WAY = re.compile(r" ' | ?(?:n't|'m|'s|'ve|'re|[.?!,])|'")

_CLOSING, _OPENING = r".,;:!?%)\]}…”", r"(\[{$£€#“"
_NORMAL_FORM = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=([-`'])) (?=\1)", ""),  # a doubled mark that was parted: - -
        (r" ?(['’]) ?(?=(?i:s|t|m|d|ve|re|ll)\b)", r"\1"),  # film 's
        (r" (?=n['’]t\b)", ""),  # is n't
        (r" ' ", "'"),
        (r" ?(-{2,}|[–—]) ?", r" \1 "),
        (r" ?(`+) ?", r" \1"),  # the Penn Treebank's quotes
        (r" ?'' ?", "'' "),
        (r' ?" ?([^"]*?) ?" ?', r' "\1" '),
        (rf" ([{_OPENING}])|([{_OPENING}]) ", r" \1\2"),  # the space belongs before these,
        (rf"(?<=[{_OPENING}]) +", ""),
        (r"(?<=\d) -(?=\d)", "-"),
        (r"(?! -\d) ?(?<!-)([-/\\])(?!-) ?", r"\1"),  # well - made, and / or; but not -5
        (rf" +([{_CLOSING}]+)(?![{_CLOSING}'\"])", r"\1 "),  # and after these
        (rf" +(?=[{_CLOSING}])", ""),
        (r"(?<=[,;!?])(?=[^\W\d_])|(?<=[a-z]{2}[.:])(?=[A-Z])", " "),
        (r"(?<=\b[A-Z]\.) (?=[A-Z]\.)", ""),  # L. A.
    )
]


def collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def join_punctuation(text: str, but: Collection[str] = ()) -> str:
    """Undo Penn Treebank spacing: "It is n't bad ." becomes "It isn't bad."."""
    for spaced in _JOINED:
        if spaced not in but:
            text = text.replace(spaced, spaced.strip())
    return text


def find_spaced_marks(texts: Iterable[str]) -> tuple[str, ...]:
    """Of those that `join_punctuation` would join, the ones that the texts mostly don't."""
    counts = Counter(mark for text in texts for mark in _EITHER_WAY.findall(text))
    return tuple(spaced for spaced in _JOINED if counts[spaced] > counts[spaced.strip()])


def normalise(text: str) -> str:
    """Ordinary typography, whatever tokenizer the text has been through. Only spaces change."""
    for pattern, replacement in _NORMAL_FORM:
        text = pattern.sub(replacement, collapse_spaces(text))
    return collapse_spaces(text)


# One spelling for a sentence, a label or a column's name, whichever program saved it.


NESTED = "\0[…]"  # stands for a list or an object, which can be neither a sentence nor a label

# Colour codes, controls that aren't spaces, zero-width spaces, stray BOMs and halves of emoji.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff\ud800-\udfff]")
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d{1,18}(e[+-]?\d\d?)?|,\d\d?)?")
_ACCOUNTANTS_MINUS = re.compile(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$")  # (1) and 1-


def cell_text(value: object) -> str:
    """A typed cell as a CSV file would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict | bytes):
        return NESTED
    if value is None or value != value:  # NaN
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def clean_text(cell: str) -> str:
    return collapse_spaces(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)))


def label_name(value: object) -> str:
    """In lower case; 1, 1.0, "1,0" and " 1" are all "1"."""
    name = unicodedata.normalize("NFKC", clean_text(cell_text(value))).lower().replace("−", "-")
    number = _ACCOUNTANTS_MINUS.sub(r"-\1\2", name)
    if _NUMBER.fullmatch(number):
        return f"{Decimal(number.replace(',', '.')).normalize() + 0:f}"  # + 0 turns -0 into 0
    return name


def column_key(name: str) -> str:
    """So that "Review Text " and "review_text" name the same column."""
    return collapse_spaces(label_name(name).replace("_", " "))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(label_name(cell)))


def word_count(cell: str) -> int:
    """Words that have a letter. Chinese and Japanese have no spaces: there, two characters."""
    wide = sum(unicodedata.east_asian_width(character) == "W" for character in cell)
    return wide // 2 + sum(any(map(str.isalpha, word)) for word in cell.split())
