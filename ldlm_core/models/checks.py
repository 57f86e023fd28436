"""Check the sentences, labels and options that a caller gives to a model."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Protocol

from ldlm_core.errors import InputError, did_you_mean, require_fraction
from ldlm_core.models.text import label_name, on_one_line
from ldlm_core.models.vocabulary import find_phrase, split_words

SPELLING_SENTENCES, _MOST_LOST = 1000, 0.01  # a corpus is tried on so many, and may lose so much


class Tokenizes(Protocol):
    """This is what the checks need of a model."""

    def token_limits(self, text: str) -> list[tuple[int, int]]: ...

    def as_tokenized(self, texts: Sequence[str]) -> list[str]: ...


def checked_texts(
    texts: Iterable[str], may_be_blank: bool = False, name: str = "texts"
) -> list[str]:
    """Return a caller's sentences as a list, refusing anything that isn't a collection of text.

    `may_be_blank` is for samples to be scored, which may be empty and whose order doesn't matter.
    """
    is_table = hasattr(texts, "columns")  # which would yield its columns' names
    if is_table or isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(
            f"{name} is a {type(texts).__name__}. Give a list, such as ['A sentence.']."
        )
    is_set = isinstance(texts, set | frozenset)
    if is_set and not may_be_blank:
        raise InputError(
            f"{name} is a set, which has no order, so its sentences can't be matched with their "
            "labels or results. Give a list."
        )
    texts = sorted(texts, key=str) if is_set else list(texts)  # a set's order differs between runs
    if not texts:
        raise InputError(f"{name} is empty. Give at least one sentence.")
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"{name}[{number}] is {text!r}, which is not text. Give strings only.")
        if not (text.strip() or may_be_blank):
            raise InputError(f"{name}[{number}] is empty. Remove it.")
        if text != text.encode(errors="replace").decode():
            raise InputError(f"{name}[{number}] is not valid Unicode. Read its file as UTF-8.")
    return texts


def ordered_labels(name: str, labels: Any, texts: int) -> list[Any]:
    """Return a caller's labels as a list, and refuse any that can't be matched with the texts."""
    if not isinstance(labels, Iterable) or isinstance(labels, str | Set | Mapping):
        raise InputError(
            f"{name} is a {type(labels).__name__}. Give a list, in the order of the texts."
        )
    if len(labels := list(labels)) != texts:
        raise InputError(
            f"{name} can't be used: there are {texts} texts and {len(labels)} labels. Give a list "
            "with one label for each text."
        )
    return labels


def checked_labels(labels: Any, texts: int) -> list[str]:
    """Return a label for each text, in its canonical spelling, and refuse an empty one."""
    names = list(map(label_name, ordered_labels("labels", labels, texts)))
    if "" in names:
        raise InputError(f"labels[{names.index('')}] is empty. Fill it in, or remove its text.")
    return names


def one_sentence(name: str, text: object) -> str:
    """Check that an argument is one sentence, and put it on one line."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"{name}={text!r} can't be used. Give one sentence, as a string.")
    return on_one_line(text)


def phrases(name: str, given: Iterable[str] | None) -> tuple[str, ...]:
    """Check a user's list of words or phrases. Those in one string are separated by commas."""
    words: list[Any] = [] if given is None else [given]
    if isinstance(given, str):
        words = [word for word in given.split(",") if word.strip()]
    elif isinstance(given, Iterable):  # a set's order would differ from process to process
        words = sorted(given, key=str) if isinstance(given, set) else list(given)
    for word in words:
        if not isinstance(word, str) or not word.strip():
            raise InputError(f"{name} has {word!r}. Give words, such as ['film', 'actor'].")
    return tuple(dict.fromkeys(one_sentence(name, word) for word in words))


def phrases_in(texts: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Select the phrases that any of the texts has."""
    return [own for own in wanted if any(find_phrase(split_words(text), own) for text in texts)]


def require_phrases(texts: Sequence[str], keep: Sequence[str]) -> None:
    """Refuse a phrase to keep that none of the texts has, since it is probably misspelt."""
    if absent := [phrase for phrase in keep if not phrases_in(texts, [phrase])]:
        raise InputError(f"keep has {absent[0]!r}, which is in none of the texts. Copy it whole.")


def class_of(
    labels: Sequence[str], label: str | None, level: float | None = None
) -> int | tuple[float, ...] | None:
    """Turn a label into its class, or a level into weights for both classes and the null class."""
    if label is None and level is None:
        return None
    if not labels:
        given = f"label={label!r}" if level is None else f"level={level!r}"
        raise InputError(
            f"{given} can't be used: this model was trained without labels. Leave it out, or "
            "train on labelled text."
        )
    if level is None:
        if label_name(label) not in labels:
            hint = did_you_mean(str(label), labels)
            if isinstance(label, float):
                hint += " For a point between two labels, use level."
            raise InputError(
                f"label={label!r} is not one of this model's: {', '.join(labels)}.{hint}"
            )
        return labels.index(label_name(label))
    if label is not None:
        raise InputError("label and level are alternatives: give only one of them.")
    if len(labels) != 2:
        raise InputError(
            f"level can't be used: it runs between two labels, and this model has {len(labels)} "
            f"({', '.join(labels)}). Give a label instead."
        )
    require_fraction("level", level)
    return 1 - float(level), float(level), 0.0


def without(names: Iterable[str], options: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a call's options, but refuse those of these names, which the call would ignore."""
    for name in names:
        if options.get(name) is not None:
            raise TypeError(f"This call has no option {name!r}. Leave it out.")
    return options


def require_fit(name: str, tokens: int, most: int) -> None:
    """Refuse a text that has more tokens than the model takes."""
    if tokens > most:
        raise InputError(
            f"{name} takes {tokens} tokens, and this model's limit is {most}. Shorten it, or train "
            "with a larger max_length."
        )


def fraction_lost(texts: Sequence[str], tokenized: Sequence[str]) -> float:
    """Return the fraction of the texts' letters and digits that their tokenised forms lack."""

    def letters(own: Sequence[str]) -> Counter[str]:
        return Counter(filter(str.isalnum, unicodedata.normalize("NFKD", "".join(own)).casefold()))

    given = letters(texts)
    return (given - letters(tokenized)).total() / max(1, given.total())


def readable_text(model: Tokenizes, name: str, text: object) -> str:
    """Check a caller's sentence. One that the model can't read whole is refused, never cut."""
    sentence = one_sentence(name, text)
    for tokens, most in model.token_limits(sentence):
        require_fit(name, tokens, most)
    if fraction_lost([sentence], tokenized := model.as_tokenized([sentence])):
        raise InputError(
            f"{name} can't be used: this model's tokenizer turns {sentence!r} into "
            f"{tokenized[0]!r}. Spell it another way, or train with models that can spell any "
            "text, such as bart_base."
        )
    return sentence


def readable_texts(model: Tokenizes, name: str, given: object) -> list[str]:
    """Check a caller's sentence, or each of a list."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [readable_text(model, name, given)]
    texts = enumerate(checked_texts(given, name=name))
    return [readable_text(model, f"{name}[{number}]", text) for number, text in texts]


def require_spelling(model: Tokenizes, texts: Sequence[str]) -> None:
    """Refuse training text that the tokenizers would lose the letters of."""
    tokenized = model.as_tokenized(texts)
    if (lost := fraction_lost(texts, tokenized)) > _MOST_LOST:
        pairs = zip(texts, tokenized, strict=True)
        worst, result = max(pairs, key=lambda pair: fraction_lost(pair[:1], pair[1:]))
        raise InputError(
            f"Tokenising loses {lost:.0%} of the corpus's letters: it turns {worst[:60]!r} into "
            f"{result[:60]!r}. Use an encoder made for this language, or bart_base, which can "
            "spell any text; or remove those sentences."
        )
