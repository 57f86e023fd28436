"""Clean sentences, labels and column names, and normalise the spaces around punctuation.

Samples keep their corpus's own spacing. Metrics see all text in one normal form, so that a
tokenizer's habits don't change a score.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np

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

NESTED = "\0[…]"  # stands for a cell with a list or an object, which is no sentence or label
# Colour codes, control characters, zero-width spaces, stray BOMs and unpaired surrogates.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff\ud800-\udfff]")
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d{1,18}(e[+-]?\d\d?)?|,\d\d?)?")
_ACCOUNTANTS_MINUS = re.compile(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$")  # (1) and 1-


def collapse_spaces(text: str) -> str:
    """Replace each run of white space with one space, and strip both ends."""
    return " ".join(text.split())


def join_punctuation(text: str, but: Collection[str] = ()) -> str:
    """Undo Penn Treebank spacing, as in "It is n't bad .", except for the marks in `but`."""
    for spaced in _JOINED:
        if spaced not in but:
            text = text.replace(spaced, spaced.strip())
    return text


def find_spaced_marks(texts: Iterable[str]) -> tuple[str, ...]:
    """Find the marks that the texts usually put a space before, of those that can be joined."""
    counts = Counter(mark for text in texts for mark in _EITHER_WAY.findall(text))
    return tuple(spaced for spaced in _JOINED if counts[spaced] > counts[spaced.strip()])


def normalise(text: str) -> str:
    """Restore ordinary spacing, whatever tokenizer the text went through. Only spaces change."""
    for pattern, replacement in _NORMAL_FORM:
        text = pattern.sub(replacement, collapse_spaces(text))
    return collapse_spaces(text)


def cell_text(value: object) -> str:
    """Convert a cell of a typed format, such as JSON, to the string that a CSV would hold."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict | bytes | np.ndarray):
        return NESTED
    if value is None or value != value:  # NaN
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def clean_text(cell: str) -> str:
    """Remove invisible characters and extra spaces from a sentence, and compose its accents."""
    return collapse_spaces(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)))


def label_name(value: object) -> str:
    """Spell a label in its canonical form: lower case, with 1, 1.0, "1,0" and " 1" all "1"."""
    name = unicodedata.normalize("NFKC", clean_text(cell_text(value))).lower().replace("−", "-")
    number = _ACCOUNTANTS_MINUS.sub(r"-\1\2", name)
    if _NUMBER.fullmatch(number):
        return f"{Decimal(number.replace(',', '.')).normalize() + 0:f}"  # + 0 turns -0 into 0
    return name


def column_key(name: str) -> str:
    """Spell a column's name so that "Review Text " and "review_text" compare equal."""
    return collapse_spaces(label_name(name).replace("_", " "))


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(label_name(cell)))


def word_count(cell: str) -> int:
    """Count the words that have a letter. Two Chinese or Japanese characters count as a word."""
    wide = sum(unicodedata.east_asian_width(character) == "W" for character in cell)
    return wide // 2 + sum(any(map(str.isalpha, word)) for word in cell.split())


def is_english(text: str) -> bool:
    """Return whether the langid.py model (Lui and Baldwin, 2012) finds English plausible."""
    # Another language is likelier for one real SST sentence in 80, such as "Very bad.", but
    # English keeps a few percent there. On a short German or French sentence it has under 0.2%.
    return any(map(str.isalpha, text)) and dict(_language_model().rank(text))["en"] >= 0.01


def english_fraction(texts: Sequence[str]) -> float:
    """Return the fraction of the texts that are English, or NaN if there are none."""
    return sum(map(is_english, texts)) / len(texts) if len(texts) else math.nan


@cache
def _language_model() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def quoted(values: Iterable[str], most: int = 8) -> str:
    """Quote the first few values for a message, shortening long ones."""
    shown = [repr(value if len(value) <= 60 else value[:59] + "…") for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")
