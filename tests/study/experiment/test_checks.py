"""Text that a model can't hold, and other people's encoder-decoders: they work, or are refused
before training."""

import re
import shutil

import pytest
import tiny_models
import transformers

from ldlm_core import InputError, load_run, run_experiment, storage
from ldlm_core.data.corpus import Corpus
from ldlm_core.models import pretrained
from ldlm_core.models.checks import fraction_lost
from ldlm_core.study.display import reconstruction_table

CHINESE = "今天的汤很好喝。"


@pytest.fixture(scope="module")
def run(tuned_run):
    return load_run(tuned_run.path, device="cpu")


def corpus_file(tmp_path, demo, foreign):
    lines = [*demo.train["text"][:300], *(f"{CHINESE * 4}{i}" for i in range(foreign))]
    (tmp_path / "text.txt").write_text("\n".join(lines), "utf-8")
    return str(tmp_path / "text.txt")


def test_the_fraction_lost_counts_the_users_own_letters(run):
    for texts, lost in ((["The film"], 0), (["The film", CHINESE], 7 / 14)):
        assert fraction_lost(texts, run.model.as_tokenized(texts)) == lost


@pytest.mark.parametrize("foreign", [60, 1500])
def test_a_corpus_that_loses_letters_is_refused_before_training(config, demo, tmp_path, foreign):
    with pytest.raises(InputError, match=r"loses \d+% of the corpus's letters.*bart_base"):
        run_experiment(config.replace(dataset=corpus_file(tmp_path, demo, foreign)))
    assert not list(storage.runs_dir().glob("*"))


def test_a_round_trip_of_unknown_tokens_is_not_the_same(run, demo):
    validation = demo.validation[:2].assign(text=[CHINESE, demo.train["text"][0]])
    table = reconstruction_table(
        Corpus("mixed", demo.train, validation, demo.test), run.model.reconstruct
    )
    assert dict(zip(table["Sentence"], table["Same"], strict=True)) == {
        CHINESE: False,
        demo.train["text"][0]: True,
    }


def test_a_template_that_would_lose_letters_is_refused(run):
    with pytest.raises(InputError, match=r"can't be kept exactly.*Łódź"):
        run.infill("Łódź is ___")


def test_bart_never_rewrites_a_word_into_an_unrelated_one(real_models, model_of):
    model = model_of("bart_base", decoding="beam")
    repeating = "It was so good, so good, so good, so good."
    assert model.rewrite(["no", "Yes", repeating], strength=0) == ["no", "Yes", repeating]
    with pytest.raises(InputError, match=r"'no' can't be edited.*as 'advertisement'"):
        model.rewrite("no", strength=0.05)


def bart_with(tmp_path, tiny, template, **marks):
    folder = shutil.copytree(tiny["bart"], tmp_path / "other")
    tokenizer = tiny_models.word_tokenizer(template)
    for name, mark in marks.items():
        setattr(tokenizer, name, mark)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("template", "marks"),
    [("<s> $A </s>", {"eos_token": None, "sep_token": "</s>"}), ("$A </s> <s>", {})],
    ids=["as BERT marks", "two end marks"],
)
def test_other_marks_around_a_sentence_work(config, tiny, tmp_path, template, marks):
    run = run_experiment(config.replace(encoder=bart_with(tmp_path, tiny, template, **marks)))
    for text in run.infill("The ___ is ___.", 3, length=10):
        assert re.fullmatch(r"The\b.+ is\b.+\.", text)
        assert len(text.split()) > 3


def test_a_model_that_cant_decode_is_refused_before_training(config, tiny, tmp_path):
    folder = shutil.copytree(tiny["bart"], tmp_path / "other")
    for settings in (transformers.AutoConfig, transformers.GenerationConfig):
        stored = settings.from_pretrained(folder)
        stored.decoder_start_token_id = None
        stored.save_pretrained(folder)
    with pytest.raises(InputError, match="decoder_start_token_id"):
        run_experiment(config.replace(encoder=str(folder)))
    assert not list(storage.runs_dir().glob("*"))


def test_a_sentencepiece_file_alone_asks_for_its_library(config, tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny["t5"], tmp_path / "t5", ignore=shutil.ignore_patterns("token*"))
    (folder / "spiece.model").write_bytes(b"\n\x0e\n\x05<pad>")
    monkeypatch.setattr(pretrained, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install sentencepiece"):
        run_experiment(config.replace(encoder=str(folder)))
