"""A synthetic corpus of film remarks, from a grammar small enough to check a sample exactly.

Every sentence has two words of sentiment that must agree, so a model can't pass by getting
each position right on its own.
"""

import itertools
import re
import string

import numpy as np

from ldlm_core.data.corpus import Corpus, as_split

_TEMPLATES = (
    "The {part} was {degree} {adjective} and {adjective}.",
    "{viewer} {verb} this {adjective} {work}.",
    "{viewer} {verb} the {work} because the {part} was {adjective}.",
    "This {work} is {degree} {adjective}, and its {part} is {adjective}.",
)
_NEUTRAL_WORDS = {
    "viewer": ("I", "We", "Critics", "Everyone"),
    "work": ("film", "comedy", "drama", "thriller", "sequel"),
    "part": ("story", "music", "acting", "ending", "script", "dialogue"),
    "degree": ("very", "quite", "truly", "rather"),
}
_SENTIMENT_WORDS = {
    "negative": {
        "verb": ("hated", "disliked", "mocked"),
        "adjective": ("dull", "clumsy", "tedious", "shallow", "bland", "messy"),
    },
    "positive": {
        "verb": ("loved", "enjoyed", "praised"),
        "adjective": ("clever", "charming", "moving", "witty", "fresh", "lovely"),
    },
}
_SENTENCES_PER_TEMPLATE_AND_LABEL = {"train": 200, "validation": 75, "test": 75}


def demo_corpus() -> Corpus:
    """Balanced over templates and labels, with no sentence twice."""
    random = np.random.RandomState(0)  # the one generator whose stream NumPy promises to keep
    rows: dict[str, list[tuple[str, str]]] = {
        split: [] for split in _SENTENCES_PER_TEMPLATE_AND_LABEL
    }
    for label, template in itertools.product(_SENTIMENT_WORDS, _TEMPLATES):
        sentences = iter(random.permutation(_expand(template, label)).tolist())
        for split, size in _SENTENCES_PER_TEMPLATE_AND_LABEL.items():
            rows[split] += [(text, label) for text in itertools.islice(sentences, size)]
    splits = {}
    for split, pairs in rows.items():
        random.shuffle(pairs)
        splits[split] = as_split((text for text, _ in pairs), (label for _, label in pairs))
    return Corpus("demo", splits["train"], splits["validation"], splits["test"], synthetic=True)


def demo_label(text: str) -> str | None:
    """The label that the grammar gives a sentence, or None if it can't produce it."""
    for label, template in itertools.product(_SENTIMENT_WORDS, _TEMPLATES):
        options = ("|".join(map(re.escape, slot)) for slot in _slots(template, label))
        if re.fullmatch("".join(f"(?:{option})" for option in options), text):
            return label
    return None


def _slots(template: str, label: str) -> list[tuple[str, ...]]:
    """The choices at each place in a template; fixed text is a place with one choice."""
    words = {**_NEUTRAL_WORDS, **_SENTIMENT_WORDS[label]}
    slots: list[tuple[str, ...]] = []
    for fixed, name, _, _ in string.Formatter().parse(template):
        slots += [(fixed,), words[name]] if name else [(fixed,)]
    return slots


def _expand(template: str, label: str) -> list[str]:
    return ["".join(choice) for choice in itertools.product(*_slots(template, label))]
