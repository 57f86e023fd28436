"""Give each word of a vocabulary its vectors, from a pretrained masked language model."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ldlm_core.errors import InputError
from ldlm_core.models.finetune import attach_lora, linear_layers
from ldlm_core.models.pretrained import Pretrained
from ldlm_core.models.vocabulary import Vocabulary
from ldlm_core.models.words.diffusion import MaskedModelBackbone, noise_schedule

_LORA_RANK = 16
_JITTER = 0.2  # keeps apart words that the encoder's tokenizer reads alike


def describe_words(
    vocabulary: Vocabulary, encoder: Pretrained, width: int, dim: int
) -> dict[str, Tensor]:
    """Make all that is stored of a vocabulary.

    Its `vectors` [words, width] and `components` [words, dim] are principal components of the
    encoder's embeddings, and `alpha` is the noise schedule that suits those vectors.
    """
    model, tokenizer = encoder.load("AutoModel")
    embeddings = _over_subwords(model.get_input_embeddings().weight, tokenizer, vocabulary)
    size = max(width, dim)
    left, spreads, _ = torch.linalg.svd(embeddings - embeddings.mean(0), full_matrices=False)
    components = F.pad(left * spreads, (0, size))[:, :size]
    jitter = torch.randn(components.shape, generator=torch.Generator().manual_seed(0))

    def first(count: int) -> Tensor:
        unit = F.normalize(components[:, :count]) + _JITTER * F.normalize(jitter[:, :count])
        return F.normalize(unit) * count**0.5

    counts, vectors = torch.tensor(vocabulary.counts), first(width)
    return {
        "words": torch.tensor(list(json.dumps(vocabulary.words).encode()), dtype=torch.uint8),
        "counts": counts,
        "vectors": vectors,
        "components": first(dim),
        "alpha": noise_schedule(vectors, (counts / counts.sum()).log()),
    }


def stored_vocabulary(described: Mapping[str, Tensor]) -> Vocabulary:
    """Read the vocabulary back from the result of `describe_words`."""
    words = json.loads(described["words"].numpy().tobytes())
    return Vocabulary(tuple(words), tuple(described["counts"].tolist()))


def masked_model_backbone(
    encoder: Pretrained, vocabulary: Vocabulary, classes: int
) -> MaskedModelBackbone:
    """Make the encoder itself the denoiser's backbone, with adapters and the vocabulary's words."""
    model, tokenizer = encoder.load("AutoModelForMaskedLM")
    table, head = model.get_input_embeddings().weight, model.get_output_embeddings()
    ends = tokenizer("")["input_ids"]
    if len(ends) != 2 or tokenizer.mask_token_id is None:
        raise InputError(
            f"encoder={encoder.name!r} can't be the denoiser: its tokenizer lacks a BOS, an EOS or "
            "a mask token. Use one such as distilroberta."
        )
    special = table[[*ends, tokenizer.mask_token_id]]
    bias = torch.zeros(len(table)) if head.bias is None else head.bias
    _require_linear_output(
        encoder, model, head, torch.tensor([[ends[0], tokenizer.mask_token_id, ends[1]]])
    )
    embeddings, output, bias = (
        _over_subwords(own, tokenizer, vocabulary) for own in (table, head.weight, bias[:, None])
    )
    adapters = attach_lora(model, linear_layers(model, model.base_model), _LORA_RANK)
    return MaskedModelBackbone(model, adapters, classes, embeddings, special, output, bias[:, 0])


def _require_linear_output(encoder: Pretrained, model: Any, head: Any, ids: Tensor) -> None:
    """Refuse a model whose logits are not simply its output layer's, which ours starts from."""
    seen = list[Tensor]()
    with head.register_forward_hook(lambda _, inputs, output: seen.append(output)):
        logits = model(input_ids=ids).logits
    if not seen or seen[0].shape != logits.shape or not seen[0].allclose(logits):
        raise InputError(
            f"encoder={encoder.name!r} can't be the denoiser: its logits aren't those of one "
            "linear layer. Use one such as distilroberta."
        )


def _over_subwords(table: Tensor, tokenizer: Any, vocabulary: Vocabulary) -> Tensor:
    """Average a table [subwords, width] over each word's subwords, giving [words, width]."""
    pieces = tokenizer(list(vocabulary.words[1:]), add_special_tokens=False)["input_ids"]
    return torch.stack([table.mean(0), *(table[ids or [0]].mean(0) for ids in pieces)])
