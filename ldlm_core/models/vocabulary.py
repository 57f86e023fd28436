"""Split text into words that join back letter for letter, and number the common ones."""

import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Sequence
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
_CLITIC = r"(?:n't|'(?:s|m|d|re|ve|ll))"  # which some corpora part from their word: "was n't"
_CONTRACTION = regex.compile(rf"(.*?\w)?( ?{_CLITIC})", regex.IGNORECASE)
_PLACEHOLDER = regex.compile(r"_\w*\w|\w+_|unk", regex.IGNORECASE)


class Typed(str):
    """This is a user's word in the corpus's spelling. `typed` is how the user wrote it."""

    typed: str

    @classmethod
    def of(cls, spelt: str, typed: str) -> "Typed":
        """Pair the two spellings of a word, each with any space before it."""
        word = cls(spelt)
        word.typed = typed
        return word


def folded(word: str) -> str:
    """Reduce a word to what remains however it is cased, spaced or apostrophised."""
    return unicodedata.normalize("NFC", word).strip().casefold().replace("’", "'")


def is_clitic(word: str) -> bool:
    """Say whether a word is the end of a contraction, such as "n't"."""
    return bool(regex.fullmatch(_CLITIC, folded(word)))


def split_words(text: str) -> list[str]:
    """Split a sentence into words and punctuation marks, each with any space that precedes it.

    The first word gets a space too, so that it is the same word as anywhere else.
    """
    return _WORD.findall(f" {text}") if text else []


def join_words(words: Iterable[str], joined: Container[int] = ()) -> str:
    """Join words, with a space before any that would merge, but for those at `joined` positions."""
    pieces: list[str] = []
    for at, word in enumerate(words):
        may_merge = pieces and not word.startswith(" ") and at not in joined
        merges = may_merge and _WORD.findall("".join([*pieces[-2:], word]))[-1] != word
        pieces.append(f" {word}" if merges else word)
    return "".join(pieces).strip()


def find_phrase(words: Sequence[str], phrase: str) -> list[int]:
    """Find the positions of the words that spell a phrase, in any letter case and spacing."""
    parts = [(at, part) for at, word in enumerate(words) for part in _parted(word)]
    bare, wanted = [folded(part) for _, part in parts], list(map(folded, _finest_words(phrase)))
    starts = (at for at in range(len(bare)) if bare[at : at + len(wanted)] == wanted)
    return [at for start in starts for at, _ in parts[start : start + len(wanted)]]


def _parted(word: str) -> list[str]:
    """Split a contraction, such as " wasn't", into " was" and "n't"."""
    found = _CONTRACTION.fullmatch(word.replace("’", "'"))
    return [word[: found.end(1)], word[found.end(1) :]] if found and found[1] else [word]


def _finest_words(text: str) -> list[str]:
    """Split a text into words, and its contractions into two, whichever apostrophe they have."""
    letters = iter(f" {text}")
    words = ("".join(islice(letters, len(own))) for own in split_words(text.replace("’", "'")))
    return [part for word in words for part in _parted(word)]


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

    def read(self, text: str) -> list[Typed]:
        """Split a user's text into words, and spell each as the corpus would.

        Spaces around punctuation and the kind of apostrophe make no difference. Nor does letter
        case, unless the corpus has a word in that very case, as it may have both "us" and "US".
        """
        typed: list[str] = []
        for word in _finest_words(text):
            if is_clitic(word) and typed and typed[-1][-1].isalnum() and not self._parts_clitics:
                typed[-1] += word
            else:
                typed.append(word)
        words: list[Typed] = []
        for word in typed:
            words.append(Typed.of(self._spelt(word, words[-1] if words else ""), word))
        return words

    @cached_property
    def placeholders(self) -> list[int]:
        """List the ids of the words that stand in for others, such as "_num_"."""
        return [i for i, word in enumerate(self.words) if _PLACEHOLDER.fullmatch(word.strip())]

    def _spelt(self, word: str, before: str) -> str:
        """Choose the commonest of a word's spellings that suits its case and the word before."""
        bare = folded(word).replace(" ", "")  # "was n't" may have become one word
        known, exact = self._spellings.get(bare, [f" {bare}"]), word.strip().replace("’", "'")
        known = [own for own in known if own.strip().replace("’", "'") == exact] or known
        if bare == before.strip() and bare in (".", "-", "`", "'"):  # as in "..."
            is_spaced = False
        elif before.strip() in ("-", "/"):  # which have a space on both sides or on neither
            is_spaced = before.startswith(" ")
        elif bare[:1].isalnum() and (before[-1:] or "a").isalnum() and not is_clitic(word):
            is_spaced = word.startswith(" ")
        else:
            return known[0]
        return next((own for own in known if own.startswith(" ") == is_spaced), known[0])

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """Group the words by their folded form, the commonest first."""
        groups: dict[str, list[str]] = {}
        for word in self.words[RARE_ID + 1 :]:
            groups.setdefault(folded(word), []).append(word)
        return groups

    @cached_property
    def _parts_clitics(self) -> bool:
        """Say whether the corpus writes "was n't" more often than "wasn't"."""
        pairs = zip(self.words, self.counts, strict=True)
        return sum(n * (is_clitic(word) + 1 - len(_parted(word))) for word, n in pairs) > 0

    @cached_property
    def _index(self) -> dict[str, int]:
        index = {word: number for number, word in enumerate(self.words)}
        return {w[1:] if w[0] == " " else f" {w}": number for w, number in index.items()} | index
