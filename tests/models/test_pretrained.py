import shutil

import pytest
import transformers
from transformers import AutoModelForSeq2SeqLM

from ldlm_core import InputError
from ldlm_core.models.pretrained import find_model, is_downloaded

LITERALS = "a <s> b</s> [SEP] <pad><mask> <unk> <|endoftext|> <extra_id_0>"


@pytest.fixture
def copied(tiny, tmp_path):
    return shutil.copytree(tiny["bart"], tmp_path / "model")


@pytest.fixture
def sharded(copied):
    model = AutoModelForSeq2SeqLM.from_pretrained(copied)
    (copied / "model.safetensors").rename(copied.parent / "unsharded")
    model.save_pretrained(copied, max_shard_size="200KB")
    return copied


def load(name, auto_class="AutoModelForSeq2SeqLM"):
    return find_model("encoder", str(name)).load(auto_class)


def test_a_folder_is_known_by_its_contents(tiny, copied):
    original = find_model("encoder", tiny["bart"]).revision
    assert find_model("encoder", str(copied)).revision == original
    shutil.copy(f"{tiny['t5']}/model.safetensors", copied)
    assert find_model("encoder", str(copied)).revision != original


def test_a_folders_revision_is_the_one_in_stored_training_keys(tmp_path):
    for name in ("config.json", "model.safetensors", "README.md", "1_Pooling/config.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert find_model("encoder", str(tmp_path)).revision == "2e153aa9a2d4"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bart_bse", "no such public model.*Did you mean 'bart_base'"),
        ("bart_small", "can't be downloaded"),
        ("./nowhere", "not a folder"),
    ],
)
def test_a_model_that_cant_be_had_never_falls_back(hub, name, message):
    with pytest.raises(InputError, match=message):
        find_model("encoder", name)


def test_a_gated_model_asks_for_a_login_and_not_for_a_network(hub, copied):
    hub.is_gated = True
    with pytest.raises(InputError, match=r"gated model.*hf auth login") as refusal:
        find_model("encoder", "lab/model")
    assert "network" not in str(refusal.value)


@pytest.mark.parametrize("cached", [("*.json", "model-00001-*"), ("config.json", "model*")])
def test_a_model_cached_without_a_shard_or_its_tokenizer_is_completed(hub, sharded, cached):
    hub.leave_in_cache(*cached)
    assert not is_downloaded("encoder", "lab/model")
    load("lab/model")
    hub.go_offline()
    assert is_downloaded("encoder", "lab/model")
    load("lab/model")


def test_an_interrupted_download_is_named_as_one_when_offline(hub, sharded):
    hub.leave_in_cache("*.json", "model-00001-*")
    hub.go_offline()
    with pytest.raises(InputError, match=r"only in part.*found no model-00002.*the network"):
        find_model("encoder", "lab/model")


def test_a_folder_that_lacks_a_shard_is_refused(sharded):
    next(sharded.glob("model-00002-*")).unlink()
    with pytest.raises(InputError, match="holds no model-00002"):
        find_model("encoder", str(sharded))


def test_damaged_weights_are_refused(copied):
    weights = copied / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(InputError, match="can't be loaded"):
        load(copied)


def test_a_missing_tokenizer_is_refused(copied):
    for file in copied.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="can't be loaded"):
        load(copied)


def test_a_model_without_the_needed_head_is_not_called_damaged(tiny):
    with pytest.raises(InputError, match="saved as BertForMaskedLM, and lacks the weight"):
        load(tiny["judge"], "AutoModelForSequenceClassification")


def test_a_unigram_tokenizer_spells_out_a_literal_special_token(tiny, tmp_path):
    """Its vocabulary holds the special tokens as pieces, so `split_special_tokens` isn't enough."""
    folder = shutil.copytree(tiny["t5"], tmp_path / "t5", ignore=shutil.ignore_patterns("token*"))
    pieces = [(token, 0.0) for token in ("<pad>", "</s>", "<unk>")]
    pieces += [(character, -5.0) for character in sorted({*LITERALS, "▁"})]
    pieces += [("<extra_id_0>", 0.0)]
    transformers.T5Tokenizer(vocab=pieces, extra_ids=1).save_pretrained(folder)
    _, tokenizer = load(folder)
    assert tokenizer.tokenize(LITERALS) == list(f" {LITERALS}".replace(" ", "▁"))
    assert tokenizer("a")["input_ids"][-1] == tokenizer.eos_token_id


@pytest.mark.parametrize("name", ["bart", "gpt2", "judge"])
def test_a_literal_special_token_is_plain_text(tiny, name):
    _, tokenizer = load(tiny[name], "AutoModel")
    ids = tokenizer("<s> We </s><pad>", add_special_tokens=False)["input_ids"]
    assert set(ids) & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}


def test_a_real_tokenizer_keeps_a_literal_special_token(real_models):
    _, tokenizer = find_model("oracle", "distilgpt2").load("AutoModelForCausalLM")
    assert tokenizer.decode(tokenizer.encode(LITERALS), skip_special_tokens=True) == LITERALS
