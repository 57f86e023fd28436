"""Words that a sentence must have: a prompt to go on from, and keywords."""

from collections.abc import Iterable
from dataclasses import dataclass

from ldlm_core.errors import InputError
from ldlm_core.generation.conditions import one_sentence
from ldlm_core.generation.constraints import GAP


@dataclass(frozen=True)
class Wording:
    prompt: str = ""
    keywords: tuple[str, ...] = ()

    @classmethod
    def checked(cls, prompt: str | None, keywords: Iterable[str] | str | None) -> "Wording":
        """As one string, keywords are parted by commas."""
        if isinstance(keywords, str):
            keywords = [word for word in keywords.split(",") if word.strip()]
        given = list(keywords) if isinstance(keywords, Iterable) else [keywords]
        for word in given if keywords is not None else ():
            if not isinstance(word, str) or not word.strip():
                raise InputError(f"keywords has {word!r}. Give words, such as ['film', 'actor'].")
        words = dict.fromkeys(one_sentence("keywords", word) for word in given if word)
        return cls("" if prompt in (None, "") else one_sentence("prompt", prompt), tuple(words))

    def __bool__(self) -> bool:
        return bool(self.prompt or self.keywords)

    def as_template(self) -> str:
        """For a latent with a vector for each token, which keeps the keywords in their order."""
        if any(map(GAP.search, (self.prompt, *self.keywords))):
            raise InputError("prompt and keywords can't hold a gap (___). Use infill for gaps.")
        return " ___ ".join([self.prompt, *self.keywords, ""]).strip()
