"""Test which layers get adapters, and that merging them changes no output."""

import pytest
import torch

from ldlm_core.models import finetune
from ldlm_core.study.experiment.cache import cache_folder

SENTENCES = ["We loved this witty film.", "The story was very dull and bland."]


def attach_everywhere(live):
    """Attach adapters to the encoder and the decoder, with weights far from their start."""
    layers = finetune.query_and_value_layers(live.model) + finetune.decoder_layers(live.model)
    weights = finetune.attach_lora(live.model, layers, rank=3)
    generator = torch.Generator().manual_seed(0)
    for weight in weights.values():
        weight.data.normal_(0, 0.1, generator=generator)
    return weights


@torch.no_grad()
def outputs(autoencoder):
    ids, mask = autoencoder.token_batch(SENTENCES)
    latents = autoencoder.encode(ids, mask)
    return latents[mask], autoencoder.decoder_loss(latents, mask, ids)


@pytest.mark.parametrize(
    ("name", "pattern", "projections"),
    [
        ("bart", "model.encoder.layers.{}.self_attn.{}", ("q_proj", "v_proj")),
        ("t5", "encoder.block.{}.layer.0.SelfAttention.{}", ("q", "v")),
    ],
)
def test_only_the_encoders_query_and_value_are_adapted(
    autoencoder_of, tiny, name, pattern, projections
):
    model = autoencoder_of(tiny[name]).model
    weights = finetune.attach_lora(model, finetune.query_and_value_layers(model), rank=8)
    adapted = {path for path, module in model.named_modules() if hasattr(module, "lora_A")}
    assert adapted == {pattern.format(i, projection) for i in (0, 1) for projection in projections}
    assert {weight for weight in model.parameters() if weight.requires_grad} == {*weights.values()}


def test_rank_8_is_the_published_fraction_of_bart_base(real_models, autoencoder_of):
    model = autoencoder_of("bart_base").model
    total = model.num_parameters()
    weights = finetune.attach_lora(model, finetune.query_and_value_layers(model), rank=8)
    assert round(100 * sum(weight.numel() for weight in weights.values()) / total, 2) == 0.11


@pytest.mark.parametrize("name", ["bart", "t5"])
def test_decoder_adapters_spare_the_encoder_and_the_output_layer(autoencoder_of, tiny, name):
    layers = finetune.decoder_layers(autoencoder_of(tiny[name]).model)
    assert len(layers) == 2 * (4 + 4 + 2)
    assert all(layer.removeprefix("model.").startswith("decoder.") for layer in layers)


@pytest.mark.parametrize(
    ("name", "prefix"), [("bart", "model.encoder.layers.1."), ("t5", "encoder.block.1.")]
)
def test_unfreezing_takes_the_last_layers(autoencoder_of, tiny, name, prefix):
    model = autoencoder_of(tiny[name]).model
    expected = {path for path, _ in model.named_parameters() if path.startswith(prefix)}
    assert set(finetune.last_layer_weights(model, 1)) == expected != set()


@pytest.mark.parametrize("name", ["bart", "t5"])
def test_merged_equals_unmerged_and_adds_no_weights(autoencoder_of, tiny, name):
    frozen = autoencoder_of(tiny[name])
    before, live = outputs(frozen), frozen.reloaded()
    merged = frozen.reloaded(attach_everywhere(live))
    torch.testing.assert_close(outputs(merged), outputs(live), atol=1e-4, rtol=1e-4)
    assert not any(map(torch.allclose, outputs(merged), before))
    assert merged.model.state_dict().keys() == frozen.model.state_dict().keys()
    assert cache_folder(merged, SENTENCES) != cache_folder(frozen, SENTENCES)
    torch.testing.assert_close(outputs(autoencoder_of(tiny[name])), before, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["bart", "t5"])
def test_the_decoders_loss_is_the_models_own(autoencoder_of, tiny, name):
    coder = autoencoder_of(tiny[name])
    alone = [torch.tensor([ids]) for ids in coder.tokenize(SENTENCES)]
    expected = torch.stack([coder.model(ids, labels=ids).loss for ids in alone])
    torch.testing.assert_close(outputs(coder)[1], expected, atol=1e-5, rtol=1e-4)
