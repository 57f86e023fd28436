"""Test the writer against the pretrained model's own logits and against what was asked of it."""

import unicodedata
from functools import cache, partial

import pytest
import tiny_models
import torch
from torch.nn import functional as F
from transformers import AutoModelForCausalLM

from ldlm_core import InputError
from ldlm_core.models.decoding import STRATEGIES, UNCONSTRAINED, Strategy
from ldlm_core.models.device import Compute
from ldlm_core.models.finetune import under
from ldlm_core.models.parts import Parts
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.sentence import writer_training
from ldlm_core.models.sentence.model import SentenceSettings
from ldlm_core.models.sentence.writer import Writer, mix_noise
from ldlm_core.models.sentence.writer_training import Split, train_writer
from ldlm_core.study.experiment.cache import DiskCache
from ldlm_core.study.experiment.records import CHECKPOINT

SIZE, CPU = 4, Compute.choose("cpu")
VECTORS = torch.randn(64, SIZE, generator=torch.Generator().manual_seed(0))
OPTIONS = {"noise_fraction": 0.0, "penalty": 1.0, "max_length": 24, "spaced_marks": ()}
SAMPLE = Strategy(top_p=1.0, repetition_penalty=1.0)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """Gives an untrained model of an architecture, with a byte-level tokenizer."""
    tokenizer = tiny_models.byte_tokenizer()

    @cache
    def make(model_type):
        model = partial(tiny_models.causal, model_type, tokenizer)
        return find_model("writer", tiny_models.save(model, tmp_path_factory.mktemp(model_type)))

    return make


@pytest.fixture(scope="module")
def texts(demo):
    return demo.train["text"][: len(VECTORS)].tolist()


@pytest.fixture
def train(texts):
    def train(model, validation=texts[:4], compute=CPU, on_log=lambda *_: None, **settings):
        own = SentenceSettings(
            **{"writer_steps": 2, "max_length": 20, "vector_size": SIZE} | settings
        )
        parts = Parts(own, {"writer": model}, compute, cache=DiskCache(checkpoint_seconds=0))
        splits = Split(texts, VECTORS), Split(validation, VECTORS[: len(validation)])
        return train_writer(parts, *splits, plain=False, on_log=on_log)

    return train


def greedy_by_transformers(model, writer, count):
    start = torch.tensor([[writer.start]])
    ids = model.generate(start, max_new_tokens=count, do_sample=False)[0]
    return " ".join(writer.tokenizer.decode(ids, skip_special_tokens=True).split())


@pytest.mark.parametrize("model_type", tiny_models.CAUSAL_ARCHITECTURES)
def test_an_untrained_writer_is_the_pretrained_model(pretrained, model_type):
    writer = Writer(pretrained(model_type), SIZE, CPU, {}).place()
    theirs = AutoModelForCausalLM.from_pretrained(pretrained(model_type).folder)
    ids, tokens = torch.tensor([[0, 50, 9, 70, 300]]), torch.arange(0, 400, 3)
    shifts = writer.steering(mix_noise(VECTORS[:1], VECTORS[1:2], torch.tensor([0.1])))
    expected = theirs(ids).logits[..., tokens]
    torch.testing.assert_close(writer.logits(ids, shifts, tokens), expected, atol=1e-4, rtol=0)
    (text,) = writer.write(VECTORS[:1], UNCONSTRAINED, (), **OPTIONS | {"max_length": 8})
    assert text == greedy_by_transformers(theirs, writer, 8)


@pytest.mark.parametrize("model_type", ["granite", "mamba"])
def test_the_validation_loss_counts_unseen_words(pretrained, train, model_type):
    text = "Zürich's QUIXOTIC jazz"
    _, notes = train(pretrained(model_type), [text], writer_learning_rate=1e-12, max_length=40)
    tokenizer = Writer(pretrained(model_type), SIZE, CPU, {}).tokenizer
    ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text), tokenizer.eos_token_id]])
    theirs = AutoModelForCausalLM.from_pretrained(pretrained(model_type).folder)(ids, labels=ids)
    assert notes["validation_loss"] == pytest.approx(theirs.loss.item(), rel=1e-4)


def test_weights_without_a_version_keep_the_bare_output_layer_they_learnt_with(pretrained):
    writer = Writer(pretrained("phi"), SIZE, CPU, {"steering.vocabulary": torch.arange(400)})
    theirs = AutoModelForCausalLM.from_pretrained(pretrained("phi").folder)
    theirs.lm_head.bias = None
    (text,) = writer.place().write(VECTORS[:1], UNCONSTRAINED, (), **OPTIONS | {"max_length": 8})
    assert text == greedy_by_transformers(theirs, writer, 8)


@pytest.mark.parametrize("penalty", [0, 1, 2.5])
def test_the_writer_decodes_what_it_was_trained_to_predict(sentence_run, demo, penalty):
    """Decoding with a cache, while rows end, must agree with reading whole sentences at once."""
    model = sentence_run.model
    vectors, writer = model.vectors(demo.test["text"][:12].tolist()), model.writer
    texts = writer.write(vectors, UNCONSTRAINED, (), **OPTIONS | {"penalty": penalty})
    assert len({len(text.split()) for text in texts}) > 1
    vocabulary = writer.steering.vocabulary

    @cache
    def stem(token):
        word = writer.tokenizer.decode([token], skip_special_tokens=True).strip().lower()
        return word[:5] if word.isalpha() else token

    for vector, ids in zip(vectors, writer.token_ids(texts), strict=True):
        shifts, mean = writer.steering(F.pad(torch.stack([vector, 0 * vector]), (0, 1), value=1))
        logits = writer.logits(torch.tensor([[writer.start, *ids]]), shifts[None], vocabulary)[0]
        gains = writer.head.weight[vocabulary] @ (shifts - mean)[-1]
        for position in range(len(logits)):
            written = {stem(own) for own in [writer.start, *ids[:position]]}
            is_written = torch.tensor([stem(own) in written for own in vocabulary.tolist()])
            logits[position] -= penalty * is_written * (gains - gains.mean()).relu()
        assert vocabulary[logits.argmax(-1)].tolist() == [*ids, writer.end]


def test_the_forms_of_a_word_share_a_repetition_penalty(sentence_run, monkeypatch):
    texts = ["Italian", " italian", " Japan", "Japanese", " price", " prize", "\ufffd", "\ufffd"]
    writer = sentence_run.model.writer
    monkeypatch.setattr(writer, "_decode", lambda tokens: texts)
    stems = writer.stems(range(len(texts))).tolist()
    assert [stems.index(own) for own in stems] == [0, 0, 2, 2, 4, 5, 6, 7]


def test_in_bf16_the_logits_stay_in_fp32(pretrained, train, monkeypatch):
    bf16, seen, cross_entropy = Compute.choose("cpu", "bf16"), [], F.cross_entropy
    monkeypatch.setattr(
        F, "cross_entropy", lambda x, *a, **k: seen.append(x) or cross_entropy(x, *a, **k)
    )
    updates, _ = train(pretrained("gpt2"), compute=bf16)
    writer = Writer(pretrained("gpt2"), SIZE, bf16, updates).place()
    with writer.model.register_forward_hook(lambda _, __, output: seen.append(output.logits)):
        writer.write(VECTORS[:2], UNCONSTRAINED, (), **OPTIONS | {"max_length": 2})
    assert writer.model.dtype == torch.bfloat16 and len(seen) == 5
    assert not any(torch.equal(logits, logits.bfloat16().to(logits)) for logits in seen)


def test_batch_tokens_bounds_the_micro_batches_and_changes_no_weight(
    pretrained, train, monkeypatch, tmp_path
):
    # Micro-batches would draw the noise in another order.
    monkeypatch.setattr(writer_training, "mix_noise", lambda x, *_: F.pad(x, (0, 1), value=1))
    whole, sizes, logits = train(pretrained("gpt2"))[0], [], Writer.logits
    monkeypatch.setenv("LDLM_CACHE_DIR", str(tmp_path / "another"))
    monkeypatch.setattr(
        Writer, "logits", lambda self, ids, *a: sizes.append(ids.numel()) or logits(self, ids, *a)
    )
    split, _ = train(pretrained("gpt2"), compute=Compute.choose("cpu", batch_tokens=48))
    assert max(sizes) <= 48
    torch.testing.assert_close(
        under("steering.", split), under("steering.", whole), atol=1e-5, rtol=0
    )


def test_it_obeys_checkpoint_seconds_and_counts_steps(pretrained, train, tmp_path, caplog):
    logged = []

    def on_log(fraction_done, updates):
        logged.append((fraction_done, len(list(tmp_path.rglob(CHECKPOINT)))))

    train(pretrained("gpt2"), on_log=on_log, writer_steps=26)
    assert [fraction for fraction, _ in logged] == [
        step / 26 for step in range(2, 27, 2)
    ] and logged[-1][1] == 1
    assert "Fine-tuning the writer" in caplog.text and "26" in caplog.records[-1].message


def test_a_model_that_cant_be_steered_is_refused_by_name(tmp_path):
    """Like OPT-350m, it narrows its states before the output layer."""
    tokenizer = tiny_models.word_tokenizer("$A")
    make = partial(tiny_models.causal, "opt", tokenizer, word_embed_proj_dim=16, ffn_dim=32)
    with pytest.raises(InputError, match=r"writer='narrow' can't be used.*opt model"):
        Writer(find_model("writer", tiny_models.save(make, tmp_path / "narrow")), SIZE, CPU, {})


@pytest.mark.parametrize("given", [{"prompt": "We loved Zürich"}, {"keywords": ["Zürich"]}])
def test_what_the_tokenizer_cant_spell_is_refused(tiny, given):
    writer = Writer(find_model("writer", tiny["writer"]), SIZE, CPU, {})
    with pytest.raises(InputError, match=r"Zürich' can't be written"):
        writer.write(VECTORS[:1], UNCONSTRAINED, (), **OPTIONS, **given)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("strategy", [SAMPLE, STRATEGIES["beam"]], ids=["sample", "beam"])
def test_given_words_are_written_letter_for_letter_and_not_extended(pretrained, form, strategy):
    prompt, *keywords = (
        unicodedata.normalize(form, text) for text in ("' At José", "Zürich", "is n't", "</s>")
    )
    writer = Writer(pretrained("gpt2"), SIZE, CPU, {}).place()
    options = OPTIONS | {"max_length": 48, "prompt": f"{prompt} ", "keywords": keywords}
    for text in writer.write(VECTORS[:12], strategy, range(12), **options):
        assert text.startswith(prompt) and text.count(prompt) == 1
        for given in (prompt, *keywords):
            following = [after[:1] or " " for after in text.split(given)[1:]]
            assert any(not c.isalnum() and c != "\ufffd" for c in following)


def test_a_rare_keyword_comes_before_the_final_full_stop(tiny):
    """The tiny writer has learnt to end with a full stop, and "because" is rare after "We"."""
    writer = Writer(find_model("writer", tiny["writer"]), SIZE, CPU, {}).place()
    texts = writer.write(VECTORS, SAMPLE, range(64), **OPTIONS, keywords=["because", "sequel"])
    for text in texts:
        assert {"because", "sequel"} <= set(text.partition(".")[0].replace(",", " ").split())
