"""Random models and sentences at the real sizes, for timing a machine that can download nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from ldlm_core.models.examples import Examples
from ldlm_core.models.seeds import seeded

_SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}


@dataclass(frozen=True)
class Sizes:
    """The defaults are those of BART-base, DistilGPT-2, MiniLM and SST's training split."""

    width: int = 768
    layers: int = 6
    vocabulary: int = 50_265
    sentences: int = 8544


def save_models(folder: Path, sizes: Sizes) -> dict[str, Path]:
    """Save an encoder-decoder, a causal model and a masked one, and return their folders."""
    width, layers, heads = sizes.width, sizes.layers, sizes.width // 64
    tokens = {
        "vocab_size": sizes.vocabulary,
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,
    }
    half = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    halves = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in half.items()}
    narrow = {
        "hidden_size": width // 2,
        "intermediate_size": 2 * width,
        "num_attention_heads": heads,
    }
    kinds = {
        "bart": (transformers.AutoModelForSeq2SeqLM, {"d_model": width, **halves}),
        "gpt2": (
            transformers.AutoModelForCausalLM,
            {"n_embd": width, "n_layer": layers, "n_head": heads},
        ),
        "bert": (transformers.AutoModelForMaskedLM, {"num_hidden_layers": layers, **narrow}),
    }
    tokenizer = _tokenizer(sizes.vocabulary)
    for name, (kind, shape) in kinds.items():
        with seeded(0, torch.device("cpu")):
            model = kind.from_config(transformers.AutoConfig.for_model(name, **tokens, **shape))
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return {name: folder / name for name in kinds}


def random_examples(sizes: Sizes) -> Examples:
    """Make labelled sentences of about SST's lengths, whose words follow Zipf's law."""
    random, words = np.random.default_rng(0), sizes.vocabulary // 3
    lengths = random.gamma(4.0, 5.6, sizes.sentences).astype(int).clip(1, 62)
    texts = [" ".join(f"w{n % words}" for n in random.zipf(1.2, [length])) for length in lengths]
    return Examples(texts, random.choice(["negative", "positive"], len(texts)).tolist())


def _tokenizer(size: int) -> Any:
    words = [*_SPECIAL.values(), "a", *(f"w{number}" for number in range(size - len(_SPECIAL) - 1))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **_SPECIAL)
