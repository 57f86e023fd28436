"""Describe a file's cells, and normalise the spaces around punctuation.

Samples keep their corpus's own spacing. Metrics see all text in one normal form, so that a
tokenizer's habits don't change a score.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from ldlm_core.models.text import NUMBER, collapse_spaces, label_name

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

# This finds where a spreadsheet would run a formula, also if it splits cells at other marks. A
# plain number is no formula.
_CELL, _FORMULA = r"(^|[;\t\r\n])", r"""(?=['\s"]*[=+\-@＝＋－＠](?![\d.]*$))"""


def defused(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    return re.sub(_CELL + _FORMULA, r"\1'", cell)


def undefused(cell: str) -> str:
    """Take off the apostrophes that `defused` put in."""
    return re.sub(f"{_CELL}'{_FORMULA}", r"\1", cell)


def normalise(text: str) -> str:
    """Restore ordinary spacing, whatever tokenizer the text went through. Only spaces change."""
    for pattern, replacement in _NORMAL_FORM:
        text = pattern.sub(replacement, collapse_spaces(text))
    return collapse_spaces(text)


def column_key(name: str) -> str:
    """Spell a column's name so that "Review Text " and "review_text" compare equal."""
    return collapse_spaces(label_name(name).replace("_", " "))


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with a decimal point or a decimal comma."""
    return bool(NUMBER.fullmatch(label_name(cell)))


def word_count(cell: str) -> int:
    """Count the words that have a letter. Two Chinese or Japanese characters count as a word."""
    wide = sum(unicodedata.east_asian_width(character) == "W" for character in cell)
    return wide // 2 + sum(any(map(str.isalpha, word)) for word in cell.split())


def is_english(text: str) -> bool:
    """Return whether the langid.py model (Lui and Baldwin, 2012) finds English plausible."""
    # Another language is likelier for one real SST sentence in 80, such as "Very bad.", but
    # English keeps a few percent there. On a short German or French sentence it has under 0.2%.
    return any(map(str.isalpha, text)) and dict(_language_model().rank(text))["en"] >= 0.01


def language_of(text: str) -> str:
    """Return the ISO 639-1 code of a text's likeliest language."""
    return _language_model().classify(text)[0]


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
