"""This module embeds each sentence as one vector, by pooling a pretrained encoder's hidden states.

The default is mean pooling. A model in the sentence-transformers format may declare other
conventions: another pooling mode, a prompt, or dense layers. We read those files ourselves: the
models don't depend on that library, and it can't report them without loading the weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from ldlm_core.errors import InputError
from ldlm_core.models.batching import Rows, read_in_batches
from ldlm_core.models.device import Compute
from ldlm_core.models.files import file_digest, key_of
from ldlm_core.models.pretrained import Pretrained, default_prompt, read_json

_MAX_TOKENS = 510


def _weighted_mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)


# Each maps states [batch, length, width] and a right-padded mask [batch, length] to [batch, width].
_POOLING: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, _: states[:, 0],
    "max": lambda states, mask: states.masked_fill(~mask[..., None], -torch.inf).amax(1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda states, mask: (
        _weighted_mean(states, mask) * mask.sum(1, keepdim=True).sqrt()
    ),
    "weightedmean": lambda states, mask: _weighted_mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _weighted_mean(
        states, F.one_hot(mask.sum(1) - 1, mask.shape[1])
    ),
}
# Older configs have one flag for each mode, and concatenate the modes in the order above.
_POOLING_FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens"]
_POOLING_FLAGS += ["weightedmean_tokens", "lasttoken"]


@dataclass(frozen=True)
class Conventions:
    """These are the steps around the transformer that turn a text into its embedding."""

    prompt: str = ""
    lowercase: bool = False
    pooling: tuple[str, ...] = ("mean",)  # the results of several modes are concatenated
    layers: tuple[tuple[str, Path], ...] = ()  # the type and folder of each module after pooling
    max_tokens: int = _MAX_TOKENS
    unsupported: tuple[str, ...] = ()  # what the model asks for that we can't reproduce

    @property
    def key(self) -> str:
        """Hash all that affects the embeddings. A model's revision omits its subfolders."""
        layers = [
            [kind, {file.name: file_digest(file) for file in _dense_files(folder)}]
            if kind == "Dense"
            else [kind]
            for kind, folder in self.layers
        ]
        return key_of([self.prompt, self.lowercase, self.pooling, layers, self.max_tokens])


class PooledEncoder:
    """This frozen encoder maps each text to one vector of size `width`, in fp32.

    It takes the mean of the last hidden states, unless `own_conventions` tells it to follow the
    model's own recipe. Of an encoder-decoder model it uses only the encoder.
    """

    stage = "Encoding"  # its name in progress lines

    def __init__(
        self, pretrained: Pretrained, compute: Compute, own_conventions: bool = False
    ) -> None:
        self.name, self.revision, self._compute = pretrained.name, pretrained.revision, compute
        conventions = read_conventions(pretrained) if own_conventions else Conventions()
        if conventions.unsupported:
            raise InputError(
                f"{pretrained.setting}={self.name!r} makes its embeddings with "
                f"{' and '.join(conventions.unsupported)}, which ldlm-core doesn't support. Use "
                "another sentence encoder, such as minilm."
            )
        config = pretrained.architecture()
        # Sentence-T5 has the config of an encoder-decoder, but only the encoder's weights.
        encoder_only = any(name.endswith("EncoderModel") for name in config.architectures or ())
        model, self.tokenizer = pretrained.load(
            "AutoModelForTextEncoding" if encoder_only else "AutoModel"
        )
        self.model: Any = model.get_encoder() if config.is_encoder_decoder else model
        with pretrained.loading():
            self._layers = nn.Sequential(*(_load_layer(*layer) for layer in conventions.layers))
            self.conventions, self.conventions_key = conventions, conventions.key
            pooled = torch.zeros(1, config.hidden_size * len(conventions.pooling))
            self.width: int = self._layers(pooled).shape[1]
        # RoBERTa's first two positions are reserved.
        positions = getattr(config, "max_position_embeddings", _MAX_TOKENS) - 2
        self.max_tokens: int = min(conventions.max_tokens, positions)

    def features(self, texts: Sequence[str], quietly: bool = False) -> NDArray[np.float32]:
        """Return the embeddings [texts, width]. A text is truncated to `max_tokens`."""
        tokens = self._tokenize(texts, truncation=True, max_length=self.max_tokens)
        # Without special tokens, an empty text would have no position to pool.
        ids = [sentence or [self.tokenizer.unk_token_id] for sentence in tokens]
        self._compute.place(self.model)
        self._compute.place(self._layers)
        return read_in_batches(ids, self._embed, self._compute, "" if quietly else self.stage)

    def token_counts(self, texts: Sequence[str]) -> Rows:
        """Count each text's tokens as `max_tokens` does, with the prompt and special tokens."""
        return np.array([len(ids) for ids in self._tokenize(texts, verbose=False)], dtype=np.int64)

    def _tokenize(self, texts: Sequence[str], **options: Any) -> list[list[int]]:
        texts = [self.conventions.prompt + text for text in texts]
        texts = [text.lower() for text in texts] if self.conventions.lowercase else texts
        return self.tokenizer(texts, **options)["input_ids"] if texts else []

    def _embed(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        pooled = [_POOLING[mode](states, mask) for mode in self.conventions.pooling]
        return self._layers(torch.cat(pooled, dim=1))


def has_own_conventions(pretrained: Pretrained) -> bool:
    """Return whether the model's embeddings differ from mean pooling by more than their length."""
    found = read_conventions(pretrained)
    has_layers = any(kind != "Normalize" for kind, _ in found.layers)
    changes_text = bool(found.prompt) or found.lowercase
    return changes_text or found.pooling != ("mean",) or has_layers or bool(found.unsupported)


def read_conventions(pretrained: Pretrained) -> Conventions:
    """Read how a model is meant to embed a text, without loading any weights."""
    modules = _modules(pretrained)
    with pretrained.loading():
        transformer = read_json(pretrained.folder / "sentence_bert_config.json")
        tokenizer = read_json(pretrained.folder / "tokenizer_config.json")
        limit = transformer.get("max_seq_length") or tokenizer.get("model_max_length")
        folder = dict(modules).get("Pooling")
        pooling, prompt = (
            read_json(folder / "config.json") if folder else {},
            default_prompt(pretrained),
        )
        modes = pooling.get("pooling_mode") or [
            mode
            for mode, flag in zip(_POOLING, _POOLING_FLAGS, strict=True)
            if pooling.get(f"pooling_mode_{flag}")
        ]
        modes = (modes,) if isinstance(modes, str) else tuple(modes or ["mean"])
    kinds = [kind for kind, _ in modules] or ["Transformer", "Pooling"]
    unsupported = [f"{mode} pooling" for mode in modes if mode not in _POOLING]
    if kinds[:2] != ["Transformer", "Pooling"] or {*kinds[2:]} - {"Dense", "Normalize"}:
        unsupported.append(f"the modules {', '.join(kinds)}")
    if prompt and not pooling.get("include_prompt", True):
        unsupported.append("a prompt that is left out of pooling")
    return Conventions(
        prompt=prompt,
        lowercase=bool(transformer.get("do_lower_case")),
        pooling=modes,
        layers=tuple(modules[2:]),
        max_tokens=min(limit or _MAX_TOKENS, _MAX_TOKENS),
        unsupported=tuple(unsupported),
    )


def _modules(pretrained: Pretrained) -> list[tuple[str, Path]]:
    """List the type and folder of each module in modules.json, and check that their files exist."""
    with pretrained.loading():
        modules = [
            (_module_type(module["type"]), pretrained.folder / module["path"])
            for module in read_json(pretrained.folder / "modules.json")
        ]

    def missing_files() -> list[Path]:
        files = [folder / "config.json" for kind, folder in modules if kind == "Pooling"]
        files += [
            file for kind, folder in modules if kind == "Dense" for file in _dense_files(folder)
        ]
        return [file for file in files if not file.exists()]

    if missing_files():
        pretrained.download_modules()
    if missing := missing_files():
        remedy = "Copy its subfolders too" if pretrained.is_local else "Run once with a network"
        raise InputError(
            f"{pretrained.setting}={pretrained.name!r} lacks {missing[0]}, which says how to "
            f"embed a sentence. {remedy}."
        )
    return modules


def _module_type(path: str) -> str:
    """Shorten a class of sentence-transformers to its name. Another package's keeps its path."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path


def _dense_files(folder: Path) -> tuple[Path, Path]:
    """Return the paths of a dense layer's config and weights."""
    weights, pickled = folder / "model.safetensors", folder / "pytorch_model.bin"
    return folder / "config.json", pickled if pickled.exists() and not weights.exists() else weights


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors)


def _load_layer(kind: str, folder: Path) -> nn.Module:
    if kind == "Normalize":
        return _Normalize()
    config_file, file = _dense_files(folder)
    config = read_json(config_file)
    activation = config.get("activation_function", "torch.nn.Tanh")
    if config.get("use_residual") or not activation.startswith("torch.nn."):
        raise ValueError(f"{folder.name} is not a plain linear layer with a PyTorch activation")
    linear = nn.Linear(
        config["in_features"], config["out_features"], config.get("bias", True), "meta"
    )
    weights = (
        torch.load(file, "cpu", weights_only=True) if file.suffix == ".bin" else load_file(file)
    )
    state = {name.removeprefix("linear."): tensor.float() for name, tensor in weights.items()}
    linear.load_state_dict(state, assign=True)
    return nn.Sequential(linear, getattr(nn, activation.rpartition(".")[2])()).requires_grad_(False)
