"""Whether text is English, by the langid.py model (Lui and Baldwin, 2012) that py3langid ships."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

# Of 140 languages, another is the likeliest for one real SST sentence in 80, such as "Very bad.",
# but English keeps a few percent there. On a short German or French sentence it has under 0.2%.
_LEAST_PROBABILITY = 0.01


def is_english(text: str) -> bool:
    has_words = any(character.isalpha() for character in text)
    return has_words and dict(_identifier().rank(text))["en"] >= _LEAST_PROBABILITY


def english_share(texts: Sequence[str]) -> float:
    return sum(map(is_english, texts)) / len(texts) if len(texts) else math.nan


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
