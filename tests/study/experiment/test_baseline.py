"""Test the baseline's training and sampling, and the checks that it makes when it is loaded."""

import pytest
import tiny_models
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ldlm_core import InputError
from ldlm_core.models.decoding import NextTokens
from ldlm_core.models.device import Compute
from ldlm_core.models.loop import TrainingLoop
from ldlm_core.models.pretrained import find_model
from ldlm_core.study.experiment.baseline import Baseline

CPU = Compute.choose("cpu")


@pytest.fixture
def load(config, tiny, demo):
    def load(folder=tiny["gpt2"], labels=(), compute=CPU, **settings):
        own = config.replace(**{"baseline": folder, "baseline_learning_rate": 1e-2, **settings})
        return Baseline(find_model("baseline", folder), own, demo, labels, compute)

    return load


def test_the_loss_is_transformers(load, tiny, demo):
    ours = load(baseline_learning_rate=1e-12, baseline_steps=1).fine_tune(0)["validation_loss"]
    model = AutoModelForCausalLM.from_pretrained(tiny["gpt2"])
    texts = demo.validation.sample(frac=1, random_state=0)["text"][:256]
    batch = AutoTokenizer.from_pretrained(tiny["gpt2"])(
        [f"<s>{text}</s>" for text in texts], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        theirs = model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100))
    assert ours == pytest.approx(theirs.loss.item(), rel=1e-4)


def test_it_learns_to_obey_a_label_whatever_the_batch(load, classifier, monkeypatch):
    # The tiny vocabulary lacks the labels' names.
    monkeypatch.setattr(Baseline, "_prefix", lambda _, label: [0, 4 + (label == "positive")])
    baseline = load(labels=("negative", "positive"), baseline_steps=250)
    baseline.fine_tune(0)
    for label in baseline.labels:
        texts = baseline.generate(30, label, 0).texts
        assert classifier.agreement(texts, [label] * 30) > 0.8
    mixed = baseline.generate(40, None, 0).texts
    assert 0.25 < classifier.agreement(mixed, ["positive"] * 40) < 0.75
    assert baseline.generate(3, None, 0).texts == mixed[:3]


def test_it_trains_for_as_long_as_the_model_did(tuned_run):
    timings, notes = tuned_run.result["timings"], tuned_run.result["baseline"]
    assert notes["seconds"] >= timings["training"] + timings["decoder_tuning"] - 0.02
    assert notes["steps"] > 1


def test_cached_weights_write_the_same_sentences(load, monkeypatch):
    first, again = load(), load()
    notes = first.fine_tune(seconds=0.05)
    monkeypatch.delattr(TrainingLoop, "step")
    assert again.fine_tune(seconds=0.05) == notes
    assert again.generate(5, None, 0) == first.generate(5, None, 0)


def test_with_steps_the_clock_changes_nothing(load, tmp_path, monkeypatch):
    first, second = load(baseline_steps=7), load(baseline_steps=7)
    assert first.fine_tune(seconds=0)["steps"] == 7
    monkeypatch.setenv("LDLM_CACHE_DIR", str(tmp_path / "another"))
    assert second.fine_tune(seconds=1000)["steps"] == 7
    assert first.generate(5, None, 0) == second.generate(5, None, 0)


def test_it_obeys_batch_tokens_and_checkpoint_seconds(load, monkeypatch):
    compute, sizes, saved = Compute.choose("cpu", batch_tokens=40), [], []
    baseline, state = (
        load(compute=compute, baseline_steps=2, checkpoint_seconds=0),
        TrainingLoop.state,
    )
    monkeypatch.setattr(
        TrainingLoop, "state", lambda self: saved.append(self.steps_done) or state(self)
    )
    embeddings = baseline.model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    baseline.fine_tune(0)
    assert max(sizes) <= 40 and saved == [1, 2]


def test_in_bf16_the_logits_stay_in_fp32(load, monkeypatch):
    baseline, seen = load(compute=Compute.choose("cpu", "bf16"), baseline_steps=1), []
    baseline.model.register_forward_hook(lambda _, __, output: seen.append(output.logits.dtype))
    baseline.fine_tune(0)
    baseline.generate(2, None, 0)
    assert set(seen) == {torch.float32} and baseline.model.dtype == torch.bfloat16


def test_a_model_of_the_wrong_kind_or_size_is_refused(load, tiny):
    with pytest.raises(InputError, match=r"baseline=.*left to right"):
        load(tiny["bart"])
    with pytest.raises(InputError, match=r"more than the 127 positions that baseline='gpt2'"):
        load(labels=["positive"], max_length=128)


def test_a_tokenizer_with_no_eos_is_refused_at_load(load, tmp_path):
    tokenizer = tiny_models.word_tokenizer("$A")
    tokenizer.eos_token = None
    folder = tiny_models.save(lambda: tiny_models.causal("gpt2", tokenizer), tmp_path / "endless")
    with pytest.raises(InputError, match=r"baseline='endless'.*no end-of-sequence"):
        load(folder)


def test_a_cache_that_gives_other_logits_is_refused_at_load(load, monkeypatch):
    monkeypatch.setattr(NextTokens, "follow", lambda self, parents: setattr(self, "_cache", None))
    with pytest.raises(InputError, match=r"baseline='gpt2' can't be used.*they differ by"):
        load()
