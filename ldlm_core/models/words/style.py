"""Write the word model's new words in the style of the text that a user gave it.

A corpus may be in lower case, with a space before each mark, where the user's text is not.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ldlm_core.models.vocabulary import Typed, is_clitic, join_words

_CLOSING, _OPENING, _STOPS = frozenset(".,;:!?%)"), frozenset("($£€"), frozenset(".!?")


@dataclass(frozen=True)
class Style:
    """A style says how to write new words. Where it says nothing, they stay as the corpus's."""

    case: str = ""  # lower, upper, or sentence, which adds the capitals that English needs
    spaced: bool | None = None  # whether a space precedes closing marks and clitics
    apostrophe: str = ""

    @classmethod
    def of(cls, given: Iterable[Typed], opens: bool) -> "Style":
        """Infer the style from a user's words, which may be those that open the sentence."""
        words = [word.typed for word in given]
        text = "".join(words)
        if text.isupper() and sum(any(map(str.isalpha, word)) for word in words) > 1:
            case = "upper"
        elif text != text.lower():
            case = "sentence"
        else:  # a keyword in lower case says nothing of how a sentence should start
            case = "lower" if opens and text.islower() else ""
        # Only the first of a run of marks, such as "...", shows the spacing.
        pairs = zip(["", *words], words, strict=False)
        spaces = [own[0] == " " for before, own in pairs if _closes(own) and not _closes(before)]
        is_ordinary = False if case in ("upper", "sentence") else None
        spaced = 2 * sum(spaces) > len(spaces) if spaces else is_ordinary
        return cls(case, spaced, next((mark for mark in "’'" if mark in text), ""))

    def join(self, words: Sequence[str]) -> str:
        """Join words into a sentence. A user's own come back letter for letter."""
        written, joined = list[str](), set[int]()
        for at, word in enumerate(words):
            written.append(word.typed if isinstance(word, Typed) else self._new(word, written))
            if at and isinstance(word, Typed) and isinstance(words[at - 1], Typed):
                # They were neighbours, unless an edit took a mark from between two words.
                is_joined = not (written[-2][-1] + written[-1][0]).isalnum() or is_clitic(
                    word.typed
                )
            else:
                is_joined = is_clitic(word) and self.spaced is False
            joined |= {at} if is_joined else set()
        return join_words(written, joined)

    def _new(self, word: str, written: Sequence[str]) -> str:
        bare, before = word.strip(), written[-1].strip() if written else "."
        space = " " * word.startswith(" ")
        if self.spaced is not None and (_closes(word) or before in _OPENING):
            space = " " * (self.spaced and (bool(space) or bare != before))
        if self.case == "sentence" and (before in _STOPS or bare.partition("'")[0] == "i"):
            bare = bare[:1].upper() + bare[1:]
        elif self.case in ("lower", "upper"):
            bare = bare.lower() if self.case == "lower" else bare.upper()
        if self.apostrophe:
            bare = bare.replace("’", "'").replace("'", self.apostrophe)
        return space + bare


def _closes(word: str) -> bool:
    return word.strip() in _CLOSING or is_clitic(word)
