"""Test the decoding loop against `transformers.generate` and against exact distributions."""

from dataclasses import replace

import numpy as np
import pytest
import tiny_models
import torch
from tiny_models import encoded
from transformers import TopPLogitsWarper
from transformers.modeling_outputs import BaseModelOutput

from ldlm_core.models.decoding import (
    STRATEGIES,
    UNCONSTRAINED,
    Bounds,
    NextTokens,
    Strategy,
    draw_from_nucleus,
    strategy_for,
    write_tokens,
)


def without_padding(rows, end):
    return [row[: row.index(end) + 1] if end in row else row for row in rows]


@pytest.mark.parametrize("name", ["bart", "t5"])
@pytest.mark.parametrize("noise", [0.0, 1.0, 3.0])
@pytest.mark.parametrize(
    "strategy",
    [
        STRATEGIES["beam"],
        Strategy(),
        Strategy(beams=2, min_length=0, no_repeated_ngram=2),
        replace(UNCONSTRAINED, slack=None),
    ],
)
def test_an_encoder_decoder_writes_what_generate_does(
    autoencoder_of, tiny, demo, name, noise, strategy
):
    space = autoencoder_of(tiny[name])
    latents, mask = encoded(space, demo.test["text"][:24].tolist())
    latents = latents + noise * torch.randn(
        latents.shape, generator=torch.Generator().manual_seed(0)
    )
    theirs = space.model.generate(
        encoder_outputs=BaseModelOutput(latents.clone()),
        attention_mask=mask.long(),
        num_beams=strategy.beams,
        early_stopping=strategy.beams > 1,
        min_length=strategy.min_length,
        max_length=space.max_length,
        no_repeat_ngram_size=strategy.no_repeated_ngram,
        repetition_penalty=strategy.repetition_penalty,
        forced_bos_token_id=next(space.tokenize(["a"]))[0],  # a special token, for both tiny models
        forced_eos_token_id=2,
    )
    assert space.decode(latents, mask, strategy) == space.detokenize(theirs.tolist())


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("model_type", ["gpt2", "gemma2", "mamba"])
def test_a_causal_model_writes_what_generate_does(model_type, beams):
    torch.manual_seed(0)
    model = tiny_models.causal(model_type, tiny_models.word_tokenizer("$A"))[0].eval()
    prefixes = torch.randint(4, 40, (30, 3), generator=torch.Generator().manual_seed(0))
    options = {"min_length": 0, "no_repeat_ngram_size": 2, "early_stopping": beams > 1}
    theirs = model.generate(
        prefixes,
        attention_mask=torch.ones_like(prefixes),
        num_beams=beams,
        max_length=30,
        **options,
    )
    strategy = Strategy(beams, min_length=0, no_repeated_ngram=2, repetition_penalty=1.0)
    ours = write_tokens(NextTokens(model), prefixes, strategy, Bounds(end=2, longest=30))
    assert ours == without_padding(theirs[:, 3:].tolist(), end=2)
    assert len(set(map(tuple, ours))) > 1


def test_a_sentence_that_has_ended_costs_nothing_more(autoencoder, demo):
    texts, rows = demo.test["text"][:12].tolist(), []
    head = autoencoder.model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0]))):
        written = autoencoder.decode(*encoded(autoencoder, texts), STRATEGIES["greedy"])
    assert sum(rows) == sum(map(len, autoencoder.tokenize(written))) < len(rows) * len(texts)


def test_a_drawn_token_follows_the_distribution():
    probabilities = torch.tensor([0.0, 0.6, 0.0, 0.3, 0.1, 0.0])
    uniform = np.random.default_rng(0).random(4000, np.float32)
    tokens = draw_from_nucleus(probabilities.log().expand(4000, -1), 1.0, uniform)
    fractions = np.bincount(tokens, minlength=6) / 4000
    assert fractions.tolist() == pytest.approx(probabilities.tolist(), abs=0.025)
    assert fractions[probabilities == 0].sum() == 0


@pytest.mark.parametrize("top_p", [0.1, 0.9, 0.95])
def test_the_nucleus_is_transformers(top_p):
    uniform = (np.arange(2000, dtype=np.float32) + 0.5) / 2000
    for scores in 3 * torch.randn(5, 1, 500, generator=torch.Generator().manual_seed(0)):
        theirs = TopPLogitsWarper(top_p)(None, scores).isfinite()[0].nonzero().flatten()
        assert set(draw_from_nucleus(scores.expand(2000, -1), top_p, uniform)) == set(
            theirs.tolist()
        )


def test_temperature_follows_the_softmax():
    logits = torch.tensor([9.0, 0, 0, 0, 0, 0])
    strategy = Strategy(top_p=1.0, temperature=4.0, min_length=0, repetition_penalty=1.0)
    prefixes = torch.ones(2000, 1).long()
    ids = write_tokens(
        lambda _: logits.repeat(2000, 1), prefixes, strategy, Bounds(0, 2), range(2000)
    )
    assert ids.count([0]) / 2000 == pytest.approx((logits / 4).softmax(0)[0].item(), abs=0.03)


def test_only_a_sampling_strategy_takes_temperature_and_top_p():
    options = {"temperature": 0.5, "top_p": 0.7, "length_bound": False}
    expected = Strategy(top_p=0.7, temperature=0.5, repetition_penalty=1.0)
    assert strategy_for("sample", **options) == expected
    assert strategy_for("beam", **options) == STRATEGIES["beam"]
