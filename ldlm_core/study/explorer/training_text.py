"""What a sentence owes to the training text: its memorised 4-grams, and its nearest neighbour."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline

from ldlm_core.evaluation.ngrams import ngrams, share_known, words
from ldlm_core.study.explorer.marks import Mark


class TrainingText:
    """Words and 4-grams are those of the memorisation metric."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(dict.fromkeys(texts))
        sentences = words(self._texts)
        self._four_grams = set(ngrams(sentences, 4))
        # Hashed, since a vocabulary would drop a sentence's new words and flatter its cosine.
        counts = HashingVectorizer(
            analyzer=_words_and_pairs, n_features=2**22, alternate_sign=False, norm=None
        )
        self._tfidf = make_pipeline(counts, TfidfTransformer())
        self._vectors = self._tfidf.fit_transform(sentences).T.tocsr()  # [term, sentence]

    def memorised(self, text: str) -> list[Mark]:
        """A mark for each 4-gram that the training text has too. They may overlap."""
        (sentence,) = words([text])
        spans = _spans(sentence, text)
        return [
            Mark(spans[first][0], spans[first + 3][1], "memorised")
            for first, four_gram in enumerate(ngrams([sentence], 4))
            if four_gram in self._four_grams
        ]

    def memorisation(self, text: str) -> float:
        return share_known([text], self._four_grams)

    def nearest(self, text: str) -> tuple[str | None, float | None]:
        """The training sentence with the highest TF-IDF cosine, unless none shares a word."""
        cosines = (self._tfidf.transform(words([text])) @ self._vectors).toarray()[0]
        best = cosines.argmax()
        return (self._texts[best], round(cosines[best], 3)) if cosines[best] else (None, None)


def _words_and_pairs(sentence: Sequence[str]) -> list[str]:
    lower = [word.casefold() for word in sentence]
    return [*lower, *map(" ".join, pairwise(lower))]


def _spans(sentence: Sequence[str], text: str) -> list[tuple[int, int]]:
    spans, end = [], 0
    for word in sentence:
        start = text.index(word, end)
        end = start + len(word)
        spans.append((start, end))
    return spans
