"""Fine-tune pretrained models: LoRA adapters, and the stored updates to their weights.

`Updates` are what training changed in a model, in the form that run folders store. A tensor under
a weight's name replaces that weight. A pair under `<weight>.lora_a` [rank, inputs] and
`<weight>.lora_b` [outputs, rank] adds B·A to it. Stored runs thus don't depend on peft's format.
"""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError

Updates = Mapping[str, Tensor]
LORA_A, LORA_B = ".lora_a", ".lora_b"
# These are their names in BART, T5, BERT and DistilBERT.
_QUERY_AND_VALUE = {"q_proj", "v_proj", "q", "v", "query", "value", "q_lin", "v_lin"}


@torch.no_grad()
def merge(model: nn.Module, updates: Updates) -> None:
    """Fold the updates into an fp32 model's weights, so that adapters cost nothing at inference."""
    for name, tensor in updates.items():
        if name.endswith(LORA_A):
            weight = name.removesuffix(LORA_A)
            model.get_parameter(weight).addmm_(updates[weight + LORA_B], tensor)
        elif not name.endswith(LORA_B):
            model.get_parameter(name).copy_(tensor)


def under(prefix: str, tensors: Updates) -> dict[str, Tensor]:
    """Select the tensors whose names start with `prefix`, and remove it from their names."""
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def prefixed(prefix: str, tensors: Updates) -> dict[str, Tensor]:
    """Put `prefix` before each tensor's name."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def numbered(weights: Updates) -> dict[str, Tensor]:
    """Name weights by their position, as a fine-tuning's checkpoint does."""
    return {str(number): weight for number, weight in enumerate(weights.values())}


def attach_lora(model: Any, layers: Collection[str], rank: int) -> dict[str, nn.Parameter]:
    """Add LoRA adapters to the named linear layers, and return their weights, named as `Updates`.

    The adapters start as no change, and α equals the rank.
    """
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


def linear_layers(model: nn.Module, *parts: nn.Module) -> list[str]:
    """Name the linear layers inside some parts of a model.

    They are found by identity: a pattern such as "encoder" also matches a decoder's `encoder_attn`.
    """
    own = {module for part in parts for module in part.modules() if isinstance(module, nn.Linear)}
    return [name for name, module in model.named_modules() if module in own]


def query_and_value_layers(model: Any) -> list[str]:
    """Name the encoder's query and value projections, which are LoRA's usual targets."""
    names = linear_layers(model, model.get_encoder())
    found = [name for name in names if name.rpartition(".")[2] in _QUERY_AND_VALUE]
    if not found:
        raise InputError(
            "lora=true can't be used: this encoder has no separate query and value projections. "
            "Use unfreeze_layers instead."
        )
    return found


def decoder_layers(model: Any) -> list[str]:
    """Name the linear layers of an encoder-decoder's decoder, without the output layer."""
    return linear_layers(model, model.get_decoder())


def last_layer_weights(model: Any, count: int) -> dict[str, nn.Parameter]:
    """Return the weights of the encoder's last `count` layers by name, without unfreezing them."""
    stacks = (module for module in model.get_encoder().modules() if type(module) is nn.ModuleList)
    layers = next(stacks, nn.ModuleList())
    if count > len(layers):
        raise InputError(
            f"unfreeze_layers={count} can't be used: this encoder has {len(layers)}. Lower it."
        )
    chosen = set(layers[-count:].parameters())
    return {name: weight for name, weight in model.named_parameters() if weight in chosen}
