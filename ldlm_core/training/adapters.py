"""Making part of a frozen model trainable. Each function returns the weights to train, named as
`latents.updates` stores them."""

from collections.abc import Collection, Iterable
from typing import Any

from torch import nn

from ldlm_core.errors import InputError
from ldlm_core.latents.updates import LORA_A, LORA_B

_QUERY_AND_VALUE = {"q_proj", "v_proj", "q", "v", "query", "value"}  # BART's, T5's, BERT's


def query_and_value_layers(model: Any) -> list[str]:
    """The encoder's, which peft would pick by default. Found by identity: a pattern on names
    would also catch the decoder's `encoder_attn`."""
    names = _linear_layers(model, model.get_encoder())
    found = [name for name in names if name.rpartition(".")[2] in _QUERY_AND_VALUE]
    if not found:
        raise InputError(
            "lora=true can't be used: this encoder has no separate query and value projections. "
            "Use unfreeze_layers instead."
        )
    return found


def decoder_layers(model: Any) -> list[str]:
    return _linear_layers(model, model.get_decoder())


def block_layers(model: Any, blocks: Iterable[nn.Module]) -> list[str]:
    return _linear_layers(model, nn.ModuleList(blocks))


def attach_lora(model: Any, layers: Collection[str], rank: int) -> dict[str, nn.Parameter]:
    """Adapters that start as no change. α equals the rank, as peft's default does at rank 8."""
    import peft  # slow to import, and inference never needs it

    settings = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=list(layers))
    peft.inject_adapter_in_model(settings, model)
    model.eval()
    weights = {}
    for name in layers:
        layer = model.get_submodule(name)
        weights[f"{name}.weight{LORA_A}"] = layer.lora_A["default"].weight
        weights[f"{name}.weight{LORA_B}"] = layer.lora_B["default"].weight
    return weights


def last_layer_weights(model: Any, count: int) -> dict[str, nn.Parameter]:
    """The weights of the encoder's last layers, still frozen."""
    stacks = (module for module in model.get_encoder().modules() if type(module) is nn.ModuleList)
    layers = next(stacks, nn.ModuleList())
    if count > len(layers):
        raise InputError(
            f"unfreeze_layers={count} can't be used: this encoder has {len(layers)}. Lower it."
        )
    chosen = set(layers[-count:].parameters())
    return {name: weight for name, weight in model.named_parameters() if weight in chosen}


def _linear_layers(model: nn.Module, part: nn.Module) -> list[str]:
    own = {module for module in part.modules() if isinstance(module, nn.Linear)}
    return [name for name, module in model.named_modules() if module in own]
