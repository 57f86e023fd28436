import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from ldlm_core import InputError
from ldlm_core.evaluation.feature_cache import cached_features
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.sentence.encoder import PooledEncoder, has_own_conventions

TEXTS = ["We loved this story", "Critics", "The film was very clever and the story was slow"]
WEIGHT = torch.randn(5, 32, generator=torch.Generator().manual_seed(0))
DENSE = {"in_features": 32, "out_features": 5, "activation_function": "torch.nn.Tanh"}
PROMPT = {"prompts": {"topic": "The story "}, "default_prompt_name": "topic"}


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny["judge"], tmp_path / "model")


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def declare(folder, pooling, *layers):
    """Write the files that sentence-transformers saves beside a model."""
    kinds = ["Transformer", "Pooling", *layers]
    paths = ["", *(f"{i}_{kind}" for i, kind in enumerate(kinds) if i)]
    types = [f"sentence_transformers.models.{kind}" for kind in kinds]
    write(
        folder / "modules.json", [{"path": p, "type": t} for p, t in zip(paths, types, strict=True)]
    )
    write(folder / "1_Pooling/config.json", pooling)
    if "Dense" in layers:
        write(folder / "2_Dense/config.json", DENSE)
        weights = {"linear.weight": WEIGHT, "linear.bias": torch.ones(5)}
        torch.save(weights, folder / "2_Dense/pytorch_model.bin")


def encoder_of(name, own_conventions=True):
    return PooledEncoder(find_model("encoder", str(name)), Compute.choose("cpu"), own_conventions)


def is_special(name):
    return has_own_conventions(find_model("encoder", str(name)))


def expected(folder, pool, texts=TEXTS, kind=transformers.AutoModel):
    """Pool each text's states [length, width] alone, with no padding."""
    model = kind.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = (tokenizer(text, return_tensors="pt").input_ids for text in texts)
    return pytest.approx(np.stack([pool(model(own)[0][0]) for own in ids]), abs=1e-5)


def mean(states):
    return states.mean(0)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda h: h[0]),
        ({"pooling_mode_lasttoken": True}, lambda h: h[-1]),
        ({"pooling_mode": "max"}, lambda h: h.amax(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda h: h.sum(0) / len(h) ** 0.5),
        ({"pooling_mode": "weightedmean"}, lambda h: np.average(h, 0, range(1, len(h) + 1))),
        ({"pooling_mode": ["mean", "cls"]}, lambda h: torch.cat([h.mean(0), h[0]])),
    ],
)
def test_a_model_is_pooled_as_it_declares(folder, pooling, pool):
    declare(folder, pooling)
    encoder = encoder_of(folder)
    assert is_special(folder)
    assert encoder.features(TEXTS) == expected(folder, pool)
    assert encoder.width == encoder.features(TEXTS).shape[1]


def test_a_dense_layer_and_normalisation_follow_the_pooling(folder):
    declare(folder, {"pooling_mode": "mean"}, "Dense", "Normalize")

    def pool(states):
        vector = (WEIGHT @ states.mean(0) + 1).tanh()
        return vector / vector.norm()

    encoder = encoder_of(folder)
    assert is_special(folder) and encoder.width == 5
    assert encoder.features(TEXTS) == expected(folder, pool)


def test_a_normalised_mean_is_no_convention_of_its_own(folder):
    assert not is_special(folder)
    declare(folder, {"pooling_mode_mean_tokens": True}, "Normalize")
    write(folder / "config_sentence_transformers.json", PROMPT | {"default_prompt_name": None})
    assert not is_special(folder)


def test_a_default_prompt_is_read_and_counts_against_the_limit(folder):
    write(folder / "config_sentence_transformers.json", PROMPT)
    write(folder / "sentence_bert_config.json", {"max_seq_length": 8})
    encoder = encoder_of(folder)
    assert is_special(folder)
    assert (encoder.max_tokens, encoder.token_counts(TEXTS).tolist()) == (8, [8, 5, 14])
    read = ["The story We loved this story", "The story Critics", "The story The film was very"]
    assert encoder.features(TEXTS) == expected(folder, mean, read)


def test_e5_is_known_by_its_name_or_its_model_card(folder):
    prefixed = expected(folder, mean, [f"query: {text}" for text in TEXTS])
    assert (
        encoder_of(shutil.copytree(folder, folder.with_name("e5-base-v2"))).features(TEXTS)
        == prefixed
    )
    assert not is_special(shutil.copytree(folder, folder.with_name("e5-large-instruct")))
    (folder / "README.md").write_text('# Each input text should start with "query: " or')
    assert encoder_of(folder).features(TEXTS) == prefixed


def test_a_t5_encoder_without_its_decoder_is_read(tiny, tmp_path):
    folder = shutil.copytree(tiny["t5"], tmp_path / "sentence-t5")
    transformers.T5EncoderModel.from_pretrained(tiny["t5"]).save_pretrained(folder)
    answer = expected(tiny["t5"], mean, kind=transformers.T5EncoderModel)
    config = json.loads((folder / "config.json").read_text())
    for is_encoder_decoder in (True, False):  # as transformers 4 and 5 save it
        write(folder / "config.json", config | {"is_encoder_decoder": is_encoder_decoder})
        assert encoder_of(folder).features(TEXTS) == answer


def test_stored_runs_keep_the_mean_and_share_no_cached_features_with_new_ones(folder):
    declare(folder, {"pooling_mode": "cls"}, "Dense")

    def cached(own_conventions):
        return cached_features(encoder_of(folder, own_conventions), "features", TEXTS)

    assert cached(True).any()
    assert cached(False) == expected(folder, mean)
    zeros = {"linear.weight": torch.zeros(5, 32), "linear.bias": torch.zeros(5)}
    save_file(zeros, folder / "2_Dense/model.safetensors")
    assert not cached(True).any()


@pytest.mark.parametrize(
    ("pooling", "layers", "message"),
    [
        ({"pooling_mode": "median"}, [], "median pooling"),
        ({}, ["LSTM"], "the modules Transformer, Pooling, LSTM"),
        ({"include_prompt": False}, [], "left out of pooling"),
    ],
)
def test_a_convention_that_we_cant_follow_is_refused(folder, pooling, layers, message):
    declare(folder, pooling, *layers)
    write(folder / "config_sentence_transformers.json", PROMPT)
    assert is_special(folder)
    with pytest.raises(InputError, match=message):
        encoder_of(folder)


def test_a_copy_without_its_subfolders_is_refused(folder):
    declare(folder, {"pooling_mode": "cls"})
    shutil.rmtree(folder / "1_Pooling")
    with pytest.raises(InputError, match="Copy its subfolders"):
        is_special(folder)


def test_a_download_brings_the_modules_but_no_exports(hub, folder):
    declare(folder, {"pooling_mode": "cls"}, "Dense")
    write(folder / "onnx/config.json", {})
    assert not (find_model("encoder", "lab/model").folder / "onnx").exists()
    hub.go_offline()
    assert encoder_of("lab/model").width == 5


def test_a_cache_without_the_modules_still_serves_stored_runs_and_is_completed(hub, folder):
    declare(folder, {"pooling_mode": "cls"}, "Dense")
    hub.leave_in_cache("config.json", "modules.json", "tokenizer*", "model.safetensors")
    assert not (find_model("encoder", "lab/model").folder / "1_Pooling").exists()
    assert encoder_of("lab/model", own_conventions=False).width == 32
    assert encoder_of("lab/model").width == 5
