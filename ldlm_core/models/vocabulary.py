"""Split text into words that join back letter for letter, and number the common ones."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import regex

RARE, RARE_ID = " <rare>", 0  # stands for every word that is not in the vocabulary
_FEWEST_SENTENCES = 3  # so that a name or a typing error from one sentence is never stored

# These scripts put no spaces between words, so each of their characters counts as one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[\w--[{_UNSPACED}]]+"
_WORD = regex.compile(
    rf" ?(?:{_LETTERS}(?:['’]{_LETTERS})*|(?<= )'(?:s|m|d|re|ve|ll)\b|\X)", regex.V1
)


def split_words(text: str) -> list[str]:
    """Split a sentence into words and punctuation marks, each with any space that precedes it.

    The first word gets a space too, so that it is the same word as anywhere else.
    """
    return _WORD.findall(f" {text}") if text else []


def join_words(words: Iterable[str]) -> str:
    """Join words into a sentence, with a space between any two that would merge into one."""
    pieces: list[str] = []
    for word in words:
        merges = not word.startswith(" ") and pieces
        merges = merges and _WORD.findall("".join([*pieces[-2:], word]))[-2:] != [pieces[-1], word]
        pieces.append(f" {word}" if merges else word)
    return "".join(pieces).strip()


def find_phrase(words: Sequence[str], phrase: str) -> list[int]:
    """Find the positions of the words that spell a phrase, in any letter case and spacing."""
    bare, wanted = (
        [unicodedata.normalize("NFC", word).strip().casefold() for word in own]
        for own in (words, split_words(phrase))
    )
    starts = (at for at in range(len(bare)) if bare[at : at + len(wanted)] == wanted)
    return [start + offset for start in starts for offset in range(len(wanted))]


@dataclass(frozen=True)
class Vocabulary:
    """A vocabulary lists `RARE` and then the common words, with their counts in training text."""

    words: tuple[str, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, texts: Iterable[str], size: int) -> "Vocabulary":
        """Keep the commonest words of the texts, `size` at most."""
        sentences = [tuple(split_words(text)) for text in texts]
        counts = Counter(chain.from_iterable(sentences))
        spread = Counter(chain.from_iterable(map(set, set(sentences))))
        common = (
            (word, n) for word, n in counts.most_common() if spread[word] >= _FEWEST_SENTENCES
        )
        kept = dict(islice(common, size))
        return cls((RARE, *kept), (max(1, counts.total() - sum(kept.values())), *kept.values()))

    def __len__(self) -> int:
        return len(self.words)

    def ids(self, words: Sequence[str]) -> list[int]:
        """Look words up. One that was only seen with the other spacing counts as that one."""
        return [self._index.get(unicodedata.normalize("NFC", word), RARE_ID) for word in words]

    @cached_property
    def _index(self) -> dict[str, int]:
        index = {word: number for number, word in enumerate(self.words)}
        return {w[1:] if w[0] == " " else f" {w}": number for w, number in index.items()} | index
