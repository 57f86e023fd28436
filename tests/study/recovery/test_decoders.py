import copy
import math

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core.models.pretrained import find_model
from ldlm_core.study.recovery import search
from ldlm_core.study.recovery.decoders import BiasSpace, TransformerDecoder, biased
from ldlm_core.study.recovery.search import Likelihood, token_scores

CPU = torch.device("cpu")
IDS = torch.tensor([[0, 7, 9, 11, 5], [0, 20, 6, 6, 30]])


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_zero_leaves_an_lstm_as_pytorch_runs_it(lstm):
    states = lstm.teacher_force(lstm.prepare(IDS), torch.zeros(2, 1, lstm.state_size))
    torch.testing.assert_close(states, lstm.model(IDS))


def test_the_bias_joins_every_hidden_and_cell_state_at_every_step(lstm):
    z = noise(2, 1, lstm.state_size)
    on_hidden, on_cell = z.view(2, 2, 2, -1).permute(2, 1, 0, 3)  # each [layer, batch, width]
    hidden = cell = torch.zeros_like(on_cell)
    for inputs in lstm.model.embedding(IDS).split(1, dim=1):
        output, (hidden, cell) = lstm.model.lstm(inputs, (hidden + on_hidden, cell + on_cell))
    torch.testing.assert_close(lstm.teacher_force(lstm.prepare(IDS), z)[:, -1:], output)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("gpt2", {}), ("llama", {"intermediate_size": 32}), ("bloom", {}), ("opt", {"ffn_dim": 32})],
)
def test_zero_leaves_a_transformer_as_its_library_runs_it(kind, options, deep_model, cpu):
    folder = deep_model(kind, **options)
    decoder = TransformerDecoder(find_model("model", folder), 2, cpu)
    states = decoder.teacher_force(decoder.prepare(IDS), torch.zeros(2, 1, decoder.state_size))
    expected = transformers.AutoModelForCausalLM.from_pretrained(folder)(IDS).logits
    torch.testing.assert_close(decoder.head(states), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("k", [1, 3])
def test_decoding_sees_the_model_that_was_optimised(decoder, k):
    columns, cache, swap = noise(2, k, decoder.state_size), None, torch.tensor([1, 0])
    expected = decoder.teacher_force(decoder.prepare(IDS), columns)
    for ids in IDS.T[:-1]:
        _, cache = decoder.step(ids, columns, cache)
    state, _ = decoder.step(IDS[swap, -1], columns[swap], decoder.select(cache, swap))
    torch.testing.assert_close(state, expected[swap, -1], atol=1e-4, rtol=1e-4)


def test_attention_on_a_worked_example():
    state, columns = torch.tensor([[[math.log(3), 0.0]]]), torch.eye(2)[None]
    torch.testing.assert_close(biased(state, columns) - state, torch.tensor([[[0.75, 0.25]]]))


def test_a_projection_is_a_seeded_subspace_that_keeps_the_spread():
    first, same, other = (BiasSpace(32, 8, s, CPU).columns(torch.eye(8))[:, 0] for s in (0, 0, 1))
    torch.testing.assert_close(first @ first.T, 4 * torch.eye(8))
    assert torch.equal(first, same) and not torch.allclose(first, other)


@pytest.mark.parametrize("share", [0.25, 1, 2])
@pytest.mark.parametrize("large_vocabulary", [10, 10_000])
def test_the_gradient_agrees_with_finite_differences(decoder, share, large_vocabulary, monkeypatch):
    monkeypatch.setattr(search, "LARGE_VOCABULARY", large_vocabulary)
    decoder = copy.deepcopy(decoder)
    decoder.model.double()
    space = BiasSpace(decoder.state_size, int(share * decoder.state_size), 0, CPU)
    if space._projection is not None:
        space._projection = space._projection.double()
    fit = Likelihood(decoder, space, [[7, 9, 11, decoder.end], [20, decoder.end]], beams=1)
    z = (0.3 * noise(2, space.dimension)).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda z: fit(z, np.arange(2)).loss, z, fast_mode=True)


def test_a_shortlist_changes_the_loss_alone(lstm, monkeypatch):
    states, targets = 0.3 * noise(6, 64), torch.arange(6)
    log_p = lstm.head(states).log_softmax(1)
    own, others = log_p.diagonal(), log_p.scatter(1, targets[:, None], -torch.inf)
    for large_vocabulary in (10_000, 10):
        monkeypatch.setattr(search, "LARGE_VOCABULARY", large_vocabulary)
        loss, nll, lead = token_scores(lstm.head, states, targets)
        torch.testing.assert_close((nll, lead), (-own, own - others.amax(1)))
    kept = own.exp() + others.topk(search.RIVALS).values.exp().sum(1)
    torch.testing.assert_close(loss, kept.log() - own)


@given(st.lists(st.text("We film.\n\x00é字🎬<>"), min_size=1, max_size=3))
def test_an_lstms_vocabulary_spells_any_text(vocabulary, texts):
    sentences = vocabulary.tokenize(texts)
    assert vocabulary.detokenize(sentences) == texts
    assert all(tokens.index(vocabulary.eos) == len(tokens) - 1 for tokens in sentences)
