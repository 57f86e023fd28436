"""Stretches of a sentence that deserve the reader's eye."""

import re
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

Kind = Literal["memorised", "found", "changed"]

_WORD = re.compile(r"[^\W_]+(?:['’-][^\W_]+)*|\S")


class Mark(NamedTuple):
    start: int  # in characters, as in a slice
    end: int
    kind: Kind


def search_pattern(phrase: str) -> re.Pattern[str]:
    """The phrase as typed, in any case and with any spacing between its words."""
    return re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)


def found(text: str, phrase: str) -> list[Mark]:
    matches = search_pattern(phrase).finditer(text)
    return [Mark(*match.span(), "found") for match in matches if match[0]]


def changed(text: str, before: str) -> list[Mark]:
    """The runs of words in `text` that were put in, or in place of others, since `before`."""
    words = list(_WORD.finditer(text))
    matcher = SequenceMatcher(None, _WORD.findall(before), _WORD.findall(text), autojunk=False)
    return [
        Mark(words[first].start(), words[stop - 1].end(), "changed")
        for edit, _, _, first, stop in matcher.get_opcodes()
        if edit in ("insert", "replace")
    ]
