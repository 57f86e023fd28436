"""Clean sentences and labels, and join punctuation to words as a corpus does."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np

# In this order, as Lovelace et al. prepare SST and clean decoded text.
_JOINED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_EITHER_WAY = re.compile(r" ' | ?(?:n't|'m|'s|'ve|'re|[.?!,])|'")

NESTED = "\0[…]"  # begins a cell with a list or an object, which is no sentence or label
_PLAIN_SPACES = re.compile(r"[\t-\r\x1c-\x20\x85\u2028\u2029]+")
# Colour codes, control characters, zero-width spaces, stray BOMs and unpaired surrogates.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff\ud800-\udfff]")
NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d{1,18}(e[+-]?\d\d?)?|,\d\d?)?")
_ACCOUNTANTS_MINUS = re.compile(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$")  # (1) and 1-


def collapse_spaces(text: str) -> str:
    """Replace each run of white space with one space, and strip both ends."""
    return " ".join(text.split())


def on_one_line(text: str) -> str:
    """Collapse plain spaces and line breaks. A no-break or ideographic space stays as it is."""
    return _PLAIN_SPACES.sub(" ", text).strip()


def join_punctuation(text: str, but: Collection[str] = ()) -> str:
    """Undo Penn Treebank spacing, as in "It is n't bad .", except for the marks in `but`."""
    for spaced in _JOINED:
        if spaced not in but:
            whole = "" if spaced.endswith(" ") else r"(?!\w)"  # so not in 'marvellous' or .75
            text = re.sub(re.escape(spaced) + whole, spaced.strip(), text)
    return text


def find_spaced_marks(texts: Iterable[str]) -> tuple[str, ...]:
    """Find the marks that the texts usually put a space before, of those that can be joined."""
    counts = Counter(mark for text in texts for mark in _EITHER_WAY.findall(text))
    return tuple(spaced for spaced in _JOINED if counts[spaced] > counts[spaced.strip()])


def cell_text(value: object) -> str:
    """Convert a cell of a typed format, such as JSON, to the string that a CSV would hold."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict | bytes | np.ndarray):
        is_texts = isinstance(value, list | np.ndarray) and all(isinstance(v, str) for v in value)
        return NESTED + (json.dumps(list(value)) if is_texts else "")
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
    if NUMBER.fullmatch(number):
        return f"{Decimal(number.replace(',', '.')).normalize() + 0:f}"  # + 0 turns -0 into 0
    return name
