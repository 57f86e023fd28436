"""Paired corpora give the right pairs, with none on both sides of a split."""

import json

import pandas as pd
import pytest

from ldlm_core import InputError, load_corpus

SOURCES = [f"baker carried ladder {n}" for n in range(150)]
TARGETS = [f"The baker carried ladder number {n}." for n in range(150)]
OTHERS = [f"Ladder {n} was carried by the baker." for n in range(150)]
PAIRS = set(zip(SOURCES, TARGETS, strict=True))
MORE_PAIRS = set(zip(SOURCES, OTHERS, strict=True))


def pairs_in(*splits):
    return {pair for own in splits for pair in zip(own["source"], own["text"], strict=True)}


def pairs_of(corpus):
    return pairs_in(*corpus.splits.values())


def test_only_a_line_feed_ends_a_line_of_a_parallel_file(save):
    save("\n".join(SOURCES).replace("carried ladder 2\n", "carried\rladder 2\n"), "p/train.src")
    path = save("\r\n".join(TARGETS).replace("number 140", "number\r140"), "p/train.tgt")
    assert pairs_of(load_corpus(path.parent)) == PAIRS


def test_reference_files_beside_their_sources_are_pairs(save):
    save("\n".join(SOURCES), "p/train.src")
    folder = save("\n".join(TARGETS), "p/train.ref0").parent
    assert pairs_of(load_corpus(folder)) == PAIRS
    save("\n".join(OTHERS), "p/train.ref1")
    assert pairs_of(load_corpus(folder)) == PAIRS | MORE_PAIRS


def test_several_columns_can_be_references(save):
    table = pd.DataFrame({"toxic": SOURCES, "neutral1": TARGETS, "neutral2": ["", *OTHERS[1:]]})
    path = save(table.to_csv(index=False))
    with pytest.raises(InputError, match="several names, between commas"):
        load_corpus(path, source_column="toxic")
    corpus = load_corpus(path, source_column="toxic", text_column="neutral1,neutral2")
    assert pairs_of(corpus) == PAIRS | MORE_PAIRS - {(SOURCES[0], OTHERS[0])}


def test_several_columns_can_make_one_source(save):
    rows = [
        {"instruction": source, "input": "now" * (n % 2), "output": target}
        for n, (source, target) in enumerate(zip(SOURCES, TARGETS, strict=True))
    ]
    path = save(json.dumps(rows), "instructions.json")
    with pytest.raises(InputError, match="source_column='instruction,input'"):
        load_corpus(path)
    found = pairs_of(load_corpus(path, source_column="instruction,input"))
    assert found == {
        (f"{row['instruction']} {row['input']}".strip(), row["output"]) for row in rows
    }


def test_no_test_pair_is_trained_on_in_reverse(save):
    table = pd.DataFrame({"source": TARGETS + OTHERS, "target": OTHERS + TARGETS})
    corpus = load_corpus(save(table.to_csv(index=False)))
    assert len(pairs_of(corpus)) == 300
    assert pairs_in(corpus.train).isdisjoint(pair[::-1] for pair in pairs_in(corpus.test))
