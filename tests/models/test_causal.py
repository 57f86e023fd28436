"""Test loading a causal model, and the fp32 output layer."""

import pytest
import tiny_models
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, GPT2Config, GPT2LMHeadModel

from ldlm_core import InputError
from ldlm_core.models.causal import CausalModel, place_with_fp32_logits
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model

BF16 = Compute.choose("cpu", "bf16")


@pytest.mark.parametrize("dtype", [None, torch.bfloat16], ids=["training", "inference"])
@pytest.mark.parametrize("name", ["gpt2", "bart"])
def test_the_output_layer_is_exact_in_bf16(tiny, name, dtype):
    kind = AutoModelForCausalLM if name == "gpt2" else AutoModelForSeq2SeqLM
    model, states = kind.from_pretrained(tiny[name]), []
    head = model.get_output_embeddings()
    weight = head.weight.detach().clone()
    place_with_fp32_logits(model, BF16, dtype)
    head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype is None):
        logits = model(torch.tensor([[0, 5, 9, 2]])).logits
    torch.testing.assert_close(logits, states[0].float() @ weight.T)
    assert model.dtype == (dtype or torch.float32)
    assert (head.weight is model.get_input_embeddings().weight) == (dtype is None)


def test_a_tokenizer_with_neither_bos_nor_eos_is_refused_by_name(tmp_path):
    tokenizer = tiny_models.word_tokenizer("$A")
    tokenizer.bos_token = tokenizer.eos_token = None
    folder = tiny_models.save(lambda: tiny_models.causal("gpt2", tokenizer), tmp_path / "endless")
    with pytest.raises(InputError, match=r"oracle='endless'.*no end-of-sequence"):
        CausalModel(find_model("oracle", folder), BF16)


def test_text_that_spells_a_special_token_stays_text(tiny):
    model = CausalModel(find_model("oracle", tiny["gpt2"]), BF16)
    assert model.end not in model.token_ids(["We loved </s> this film."])[0]


@pytest.mark.parametrize("is_tied", [True, False])
def test_the_parameter_count_does_not_depend_on_the_precision(is_tied):
    sizes = {"n_layer": 1, "n_head": 1, "n_embd": 8, "vocab_size": 20}
    model = GPT2LMHeadModel(GPT2Config(**sizes, tie_word_embeddings=is_tied))
    count, logits = model.num_parameters(), model.lm_head(states := torch.randn(2, 8))
    place_with_fp32_logits(model, BF16, torch.bfloat16)
    assert model.num_parameters() == count
    torch.testing.assert_close(model.lm_head(states), logits)
