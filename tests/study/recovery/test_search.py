import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

from ldlm_core import InputError
from ldlm_core.models.tensor_files import tensors_digest
from ldlm_core.study.recovery.codec import SentenceCodec, recover
from ldlm_core.study.recovery.decoders import BiasSpace
from ldlm_core.study.recovery.search import Likelihood, Search, beam_search

TEXTS = ["We loved this", "The story", "Critics"]


def chain(logits, cpu):
    """A model whose next token depends on the last alone. Token 0 starts and ends a sentence."""
    return SimpleNamespace(
        compute=cpu,
        start=0,
        end=0,
        spare_padding=8,
        head=type("Head", (torch.nn.Identity,), {"out_features": len(logits)})(),
        prepare=lambda ids: logits[ids],
        teacher_force=lambda prepared, _: prepared,
        step=lambda ids, *_: (logits[ids], None),
        select=lambda cache, rows: None,
    )


def test_a_beam_finds_what_greedy_decoding_misses(cpu):
    model = chain(torch.tensor([[0, 0.6, 0.4], [0.3, 0.36, 0.34], [0.9, 0.05, 0.05]]).log(), cpu)
    assert beam_search(model, torch.zeros(1, 1, 1), 1, max_tokens=3) == [[1, 1, 1, 1]]  # never ends
    assert beam_search(model, torch.zeros(1, 1, 1), 2, max_tokens=3) == [[2, 0]]


@given(st.integers(0, 10_000))
def test_a_wide_beam_finds_the_mode_and_a_positive_margin_proves_it(cpu, seed):
    log_p = (2 * torch.randn(4, 4, generator=torch.Generator().manual_seed(seed))).log_softmax(1)
    model, z = chain(log_p, cpu), torch.zeros(40, 1)
    every = [[*s, 0] for n in range(4) for s in itertools.product([1, 2, 3], repeat=n)]
    scores = torch.stack([log_p[[0, *s[:-1]], s].sum() for s in every])
    assert beam_search(model, z[:1, None], 100, max_tokens=3) == [every[scores.argmax()]]
    for beams in (1, 2):
        fit = Likelihood(model, BiasSpace(1, 1, 0, cpu.device), every, beams)(z, np.arange(40))
        torch.testing.assert_close(-fit.loss, scores)
        proven = [tokens for tokens, margin in zip(every, fit.margin, strict=True) if margin > 0]
        assert proven in ([], beam_search(model, z[:1, None], beams, max_tokens=3))


@pytest.mark.parametrize("settings", [{}, {"optimiser": "cg"}, {"dimension": 512, "beams": 3}])
def test_sentences_come_back_and_no_weight_moves(decoder, settings):
    before = tensors_digest(decoder.model.state_dict())
    table = SentenceCodec(decoder, Search(**settings)).round_trips(TEXTS)
    assert table["recovered"].tolist() == TEXTS
    assert (table["evaluations"] < 200).all()  # each stopped once solved
    assert tensors_digest(decoder.model.state_dict()) == before
    assert all(weight.grad is None for weight in decoder.model.parameters())


def test_conjugate_gradient_makes_no_float64_tensor_since_apples_gpus_have_none(lstm):
    class NoFloat64(TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            result = function(*arguments, **options or {})
            assert not (isinstance(result, torch.Tensor) and result.dtype == torch.float64)
            return result

    with NoFloat64():
        SentenceCodec(lstm, Search(optimiser="cg", steps=1)).encode(TEXTS[:1])


def test_a_beam_is_refused_where_the_model_scales_its_logits(deep_model):
    folder = deep_model("granite", intermediate_size=32, logits_scaling=4.0)
    assert recover(TEXTS[2:], model=folder, layer=1)["exact_match"][0] == 1
    with pytest.raises(InputError, match="Use beams=1"):
        recover(TEXTS[2:], model=folder, beams=2)


def test_a_vector_doesnt_depend_on_the_other_sentences(decoder):
    codec = SentenceCodec(decoder, Search(steps=5))
    together, alone = codec.encode(TEXTS), [codec.encode([text]) for text in TEXTS]
    expected = torch.cat([own.vectors for own in alone])
    torch.testing.assert_close(together.vectors, expected, atol=5e-3, rtol=0)
    assert together.evaluations.tolist() == [own.evaluations[0] for own in alone]
