"""The oracle, the judge and the classifier, against transformers' and mauve-text's own answers."""

from dataclasses import replace

import mauve
import numpy as np
import pytest
import tiny_models
import torch
import transformers
from mauve.compute_mauve import get_features_from_input
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, pipeline

from ldlm_core import InputError, run_experiment
from ldlm_core.evaluation.metrics import mauve_score, perplexities
from ldlm_core.evaluation.models import Classifier, Judge, Oracle
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import find_model
from ldlm_core.study.experiment.building import choose_compute
from ldlm_core.study.experiment.pipeline import Experiment


@pytest.fixture(scope="module")
def distilgpt2(real_models):
    return find_model("oracle", "distilgpt2")


@pytest.fixture(scope="module")
def oracle(distilgpt2, config):
    return Oracle(distilgpt2, choose_compute(config))


def test_perplexity_agrees_with_the_models_own_loss(oracle, distilgpt2, demo):
    texts = [*demo.test["text"][:8], "Zx qq! 9"]
    model = AutoModelForCausalLM.from_pretrained(distilgpt2.folder)
    tokenizer = AutoTokenizer.from_pretrained(distilgpt2.folder)
    sentences = [tokenizer(tokenizer.bos_token + t, return_tensors="pt").input_ids for t in texts]
    with torch.no_grad():
        losses = np.array([model(ids, labels=ids).loss.item() for ids in sentences])
    tokens = [ids.shape[1] - 1 for ids in sentences]
    expected = {
        "perplexity": np.exp(losses).mean(),
        "perplexity_median": np.median(np.exp(losses)),
        "perplexity_pooled": np.exp(np.average(losses, weights=tokens)),
    }
    assert perplexities(oracle.surprise([*texts, ""])) == pytest.approx(expected, rel=1e-3)


def test_mauve_agrees_with_mauve_texts_own_featurising(oracle, distilgpt2, demo, tmp_path):
    folder = tmp_path / "gpt2"  # mauve-text goes by the name
    folder.symlink_to(distilgpt2.folder)
    real = demo.test["text"][:50].tolist()
    written = [*demo.train["text"][:30], *(text.lower()[:-1] for text in demo.train["text"][30:50])]
    features = get_features_from_input(None, None, real, str(folder), 1024, -1, "p", 1)
    np.testing.assert_allclose(oracle.features(real), features, atol=2e-3, rtol=1e-4)
    theirs = mauve.compute_mauve(p_text=real, q_text=written, featurize_model_name=str(folder))
    ours = mauve_score(oracle.features(written), oracle.features(real), repeats=1)
    assert ours == pytest.approx(theirs.mauve, abs=1e-6)
    assert 0.05 < ours < 0.95


def test_an_empty_text_is_counted_by_mauve(oracle):
    assert len(oracle.features(["", "A film."])) == 2


def test_an_encoder_decoder_is_no_oracle(config):
    with pytest.raises(InputError, match="causal"):
        Oracle(find_model("oracle", config.encoder), choose_compute(config))


def test_the_judge_is_the_mean_of_transformers_states(tiny, demo):
    texts = [*demo.test["text"][:5], ""]
    model, tokenizer = (kind.from_pretrained(tiny["judge"]) for kind in (AutoModel, AutoTokenizer))
    alone = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in texts]
    judge = Judge(find_model("judge", tiny["judge"]), Compute.choose("cpu"))
    np.testing.assert_allclose(
        judge.features(texts), [x.mean(0).tolist() for x in alone], atol=1e-5
    )


def test_the_classifier_agrees_with_transformers_pipeline(classifier, tiny, demo):
    texts = demo.test["text"][:12].tolist()
    answers = pipeline("text-classification", tiny["classifier"], top_k=None, device="cpu")(texts)
    theirs = [[one["score"] for one in sorted(a, key=lambda one: one["label"])] for a in answers]
    assert classifier.labels == ("negative", "positive")
    np.testing.assert_allclose(classifier.probabilities(texts), theirs, atol=1e-5)


@pytest.mark.parametrize(("family", "usable"), [("Roberta", 30), ("Bert", 32)])
def test_a_long_text_is_classified_by_all_the_tokens_that_fit(tmp_path, demo, family, usable):
    tokenizer = tiny_models.word_tokenizer("<s> $A </s>")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 32, "initializer_range": 1.0}
    architecture = getattr(transformers, f"{family}Config")(
        vocab_size=len(tokenizer), pad_token_id=1, **sizes
    )
    kind = getattr(transformers, f"{family}ForSequenceClassification")
    folder = tiny_models.save(lambda: (kind(architecture), tokenizer), tmp_path)
    text = " ".join(demo.test["text"][:20])
    ids = tokenizer(text, truncation=True, max_length=usable, return_tensors="pt").input_ids
    expected = kind.from_pretrained(folder)(ids).logits.softmax(-1).detach()
    classifier = Classifier(find_model("labeller", folder), Compute.choose("cpu"))
    np.testing.assert_allclose(classifier.probabilities([text]), expected, atol=1e-5)


def test_a_labeller_replaces_the_labels_and_is_recorded(config, tiny, demo, monkeypatch):
    unlabelled = replace(demo, **{k: v.assign(label=None) for k, v in demo.splits.items()})
    monkeypatch.setattr(
        "ldlm_core.study.experiment.keys.load_training_corpus", lambda _: unlabelled
    )
    plain, labelled = Experiment(config), Experiment(config.replace(labeller=tiny["classifier"]))
    assert (plain.labels, labelled.labels) == ((), demo.labels)
    assert plain.path != labelled.path
    assert (labelled.corpus.train["label"] == demo.train["label"]).mean() > 0.95
    run = run_experiment(labelled.config)
    assert (run.result["model_labelled"], run.result["config"]["labeller"]) == (True, "classifier")
    assert len(run.generate(2, label="positive")) == 2


def test_a_classifier_that_doesnt_fit_is_refused(config, tiny):
    with pytest.raises(InputError, match="not a text classifier"):
        Experiment(config.replace(labeller=tiny["gpt2"]))
    with pytest.raises(InputError, match="the text has none"):
        Experiment(config.replace(classifier=tiny["classifier"], class_conditioning=False))
    assert (
        Experiment(config.replace(classifier="auto", class_conditioning=False)).classifier is None
    )
