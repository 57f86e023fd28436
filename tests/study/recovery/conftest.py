"""Untrained models, with weights wide enough that z has a hold on every position."""

import pytest
import tiny_models
import torch
import transformers

from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.seeds import seeded
from ldlm_core.study.recovery.decoders import TransformerDecoder
from notebooks.helpers.recovery.lstm import LanguageModel, LSTMDecoder, Vocabulary


@pytest.fixture(scope="session")
def cpu():
    return Compute.choose("cpu")


@pytest.fixture(scope="session")
def vocabulary(demo):
    return Vocabulary(demo.train["text"], 400)


@pytest.fixture(scope="session")
def lstm(vocabulary, cpu):
    with seeded(0, cpu.device):
        model = LanguageModel(len(vocabulary), 64)
    for weight in [*model.lstm.parameters(), model.head.weight]:
        weight.data *= 3
    return LSTMDecoder(model, vocabulary, cpu)


@pytest.fixture(scope="session")
def deep_model(tmp_path_factory, cpu):
    """Makes the folder of a three-block model of some class, with a token for each demo word."""
    tokenizer = tiny_models.word_tokenizer("$A")

    def make(kind, **options):
        sizes = {"hidden_size": 128, "num_hidden_layers": 3, "num_attention_heads": 2}
        marks = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 2}
        config = transformers.AutoConfig.for_model(
            kind, **sizes, **marks, initializer_range=0.1, tie_word_embeddings=False, **options
        )
        with seeded(0, cpu.device):
            model = transformers.AutoModelForCausalLM.from_config(config)
            model.get_output_embeddings().weight.data.normal_(std=0.25)
            for layer in model.modules():
                if isinstance(layer, torch.nn.Embedding):
                    layer.weight.data.normal_()
        folder = tmp_path_factory.mktemp(kind)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def gpt2_folder(deep_model):
    return deep_model("gpt2", n_positions=128)


@pytest.fixture(scope="session")
def transformer(gpt2_folder, cpu):
    return TransformerDecoder(find_model("model", gpt2_folder), 1, cpu)


@pytest.fixture(params=["lstm", "transformer"])
def decoder(request):
    return request.getfixturevalue(request.param)
