"""What a word model's weights reveal of its corpus."""

import numpy as np
import torch

from ldlm_core.models.vocabulary import Vocabulary
from ldlm_core.models.words.guides import NgramWeights, fit_ngram_weights, ngram_keys

WORDS = 200


def test_a_word_needs_three_distinct_sentences():
    texts = ["Ann met Ann and Ann.", *["Ask Bob."] * 5, "We left.", "We won.", "We ran."]
    assert set(Vocabulary.of(texts, 99).words[1:]) == {" We", "."}


def test_a_pair_that_was_never_seen_has_a_weight_like_one_that_was():
    random = np.random.default_rng(0)
    sentences = random.integers(WORDS // 2, size=(300, 8)).tolist()
    classifier = fit_ngram_weights(sentences, np.arange(300) % 2, WORDS)
    unseen = random.integers(WORDS // 2, WORDS, 1000).tolist()
    pairs = ngram_keys(unseen, WORDS, classifier.buckets(WORDS))[len(unseen) :]
    assert classifier.weights[0, pairs].count_nonzero() > 0.9 * len(pairs)


def test_listed_pairs_are_hashed_for_sharing():
    pairs = sorted(set(ngram_keys(range(31), WORDS)[31:]))
    listed = NgramWeights(torch.tensor([*range(WORDS), *pairs]), torch.rand(2, WORDS + 30), 0)
    hashed = listed.hashed(WORDS)
    assert (listed.buckets(WORDS), hashed.buckets(WORDS)) == (0, 10)
    assert torch.equal(hashed.weights[:, :WORDS], listed.weights[:, :WORDS])
    torch.testing.assert_close(hashed.weights.sum(1), listed.weights.sum(1))
