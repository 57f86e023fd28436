import pytest
import torch
from tiny_models import encoded
from transformers import AutoModelForSeq2SeqLM

from ldlm_core import InputError
from ldlm_core.models.autoencoder import Normaliser
from ldlm_core.models.decoding import STRATEGIES, UNCONSTRAINED

SENTENCES = ["A dark, deeply emotional portrait of a family.", "It isn't bad, it isn't bad."]


def test_bart_copies_its_input(real_models, autoencoder_of):
    bart = autoencoder_of("bart_base")
    assert bart.decode(*encoded(bart, SENTENCES), UNCONSTRAINED) == SENTENCES


@pytest.mark.parametrize("name", ["bart_base", "t5_small"])
def test_beam_search_is_the_published_call(real_models, autoencoder_of, name):
    ours = autoencoder_of(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(ours.model.name_or_path)
    ids = model.generate(
        **ours.tokenizer(SENTENCES, padding=True, return_tensors="pt"),
        num_beams=4,
        min_length=5,
        max_length=ours.max_length,
        no_repeat_ngram_size=3,
        repetition_penalty=1.2,
        early_stopping=True,
        forced_eos_token_id=ours.tokenizer.eos_token_id,
    )
    decoded = ours.decode(*encoded(ours, SENTENCES), STRATEGIES["beam"])
    assert decoded == ours.detokenize(ids.tolist())


@pytest.mark.parametrize("name", ["bart", "t5"])
@pytest.mark.parametrize("decoding", STRATEGIES)
def test_the_batch_doesnt_change_a_decoding(autoencoder_of, tiny, demo, name, decoding):
    coder, strategy = autoencoder_of(tiny[name]), STRATEGIES[decoding]
    sentences = demo.test["text"][:6].tolist()
    alone = [coder.decode(*encoded(coder, [s]), strategy, [i])[0] for i, s in enumerate(sentences)]
    assert coder.decode(*encoded(coder, sentences), strategy, range(6)) == alone


def test_the_wrong_kind_of_model_is_refused(autoencoder_of, tiny):
    with pytest.raises(InputError, match="not an encoder-decoder"):
        autoencoder_of(tiny["gpt2"])
    with pytest.raises(InputError, match="80 positions"):
        autoencoder_of(tiny["bart"], max_length=81)


def test_normalised_latents_are_centred_with_unit_variance(autoencoder, demo):
    vectors, normaliser = autoencoder.vectors(demo.train["text"][:300].tolist()), Normaliser(48)
    normaliser.fit(vectors)
    x = normaliser.normalise(vectors)
    assert x.mean(0).abs().max() < 1e-4
    assert x.std().item() == pytest.approx(1, abs=1e-3)
    torch.testing.assert_close(normaliser.restore(x), vectors)
