"""This module conditions a frozen language model on a vector z, by biasing its hidden states.

With d* the size of a hidden state h, Subramani, Bowman and Cho (2019) add the bias

    z′ = Wz                    if dim z ≤ d*, where W is a fixed random projection
    z′ = softmax(hᵀZ)Zᵀ        if dim z > d*, where Z is z reshaped to k columns of size d*
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError, first_line
from ldlm_core.models.causal import CausalModel, blocks_of
from ldlm_core.models.device import Compute
from ldlm_core.models.pretrained import Pretrained
from ldlm_core.models.seeds import derive_seed

Tokens = list[int]
UNKNOWN = -1  # stands for out-of-vocabulary text. No model writes it, so it never matches
_INITIAL_SD = 0.1  # not zero, since attention could never tell equal columns apart
_START, _PROJECTION = range(2)  # these keep the two seeds' random streams apart
_CALIBRATION_TEXT = "The story was slow at first, and the ending was very clever."


class Decoder(Protocol):
    """A decoder is a frozen language model that z biases, through `columns` [batch, k, d*]."""

    compute: Compute
    head: nn.Linear  # maps a last hidden state to logits
    has_exact_logits: bool  # false if the model goes on to scale or cap those logits
    state_size: int  # d*
    positions: int  # the most tokens that it can read
    start: int  # the BOS token
    end: int  # the EOS token
    spare_padding: int  # tokens of padding that cost about as much as one more batch

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        """Return each text's token ids, followed by EOS."""

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]:
        """Return the text of each sentence's token ids."""

    def prepare(self, ids: Tensor) -> Tensor:
        """Compute what doesn't depend on z, [batch, length, width], from ids [batch, length]."""

    def teacher_force(self, prepared: Tensor, columns: Tensor) -> Tensor:
        """Return the last hidden states [batch, length, width] under teacher forcing."""

    def step(self, ids: Tensor, columns: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """Feed tokens [batch]. Return the states [batch, width] and the cache, at first None."""

    def select(self, cache: Any, rows: Tensor) -> Any:
        """Return the cache of these rows, for beam search. It may change the given one."""


class BiasSpace:
    """This maps a vector z of any dimension to the columns that `biased` adds to a state."""

    def __init__(
        self, state_size: int, dimension: int | None, projection_seed: int, device: torch.device
    ) -> None:
        self.dimension = checked_dimension(dimension, state_size)
        self._state_size, self._device = state_size, device
        # At d* itself, an orthogonal W would only change the basis.
        self._projection = None
        if self.dimension < state_size:
            self._projection = _projection(self.dimension, state_size, projection_seed).to(device)

    def start(self, seed: int) -> Tensor:
        """Return the initial z [dimension]. All sentences share it, so batching changes nothing."""
        random = torch.Generator().manual_seed(derive_seed(_START, seed))
        return _INITIAL_SD * torch.randn(self.dimension, generator=random).to(self._device)

    def columns(self, z: Tensor) -> Tensor:
        """Map z [batch, dimension] to the columns of Z [batch, k, d*], or to Wz with k = 1."""
        projected = z if self._projection is None else z @ self._projection
        return projected.view(len(z), -1, self._state_size)


def biased(states: Tensor, columns: Tensor) -> Tensor:
    """Return h + z′ for states [batch, length, d*] and columns [batch, k, d*]."""
    if columns.shape[1] == 1:
        return states + columns
    return states + (states @ columns.mT).softmax(-1) @ columns


def checked_dimension(dimension: int | None, state_size: int) -> int:
    """Return the size of z, which defaults to d*, and above d* must be a multiple of it."""
    if dimension and dimension > state_size and dimension % state_size:
        below = dimension - dimension % state_size
        raise InputError(
            f"dimension={dimension} can't be used. Above the model's own {state_size} it must be "
            f"a multiple of that: use {below} or {below + state_size}."
        )
    return dimension or state_size


def _projection(dimension: int, state_size: int, seed: int) -> Tensor:
    """Draw an orthogonal Wᵀ that keeps z's scale, so one learning rate suits every dimension."""
    random = torch.Generator().manual_seed(derive_seed(_PROJECTION, seed))
    gain = (state_size / dimension) ** 0.5
    return torch.nn.init.orthogonal_(torch.empty(dimension, state_size), gain, random)


class TransformerDecoder(CausalModel):
    """This `Decoder` adds z′ to a causal transformer's residual stream, before one block.

    z is in units of the stream's standard deviation, so one learning rate suits every layer.
    """

    def __init__(self, pretrained: Pretrained, layer: int | None, compute: Compute) -> None:
        self.layer = checked_layer(pretrained, layer)
        super().__init__(pretrained, compute)
        self.spare_padding = 48 if compute.device.type == "cpu" else compute.batch_tokens
        compute.place(self.model)
        self.head = self.model.get_output_embeddings()
        try:
            self._blocks = blocks_of(
                self.model, self.model.config.get_text_config().num_hidden_layers
            )
            self._calibrate()
        except (TypeError, ValueError, AttributeError, IndexError, RuntimeError) as error:
            raise InputError(
                f"model={pretrained.name!r} can't be used for recovery ({first_line(error)}). "
                "Use a transformer with one stack of blocks, a linear head and an EOS token, such "
                "as gpt2."
            ) from error

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        options = {"add_special_tokens": False, "verbose": False}
        unwritable = (self.tokenizer.unk_token_id, self.end)
        return [
            [*(UNKNOWN if token in unwritable else token for token in ids), self.end]
            for ids in self.tokenizer(list(texts), **options)["input_ids"]
        ]

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]:
        bare = ([token for token in tokens if token != self.end] for tokens in sentences)
        return [self.tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in bare]

    def prepare(self, ids: Tensor) -> Tensor:
        """Run the blocks before `layer`. Padding is on the right, where no token attends."""
        seen: list[Tensor] = []

        def keep(stream: Tensor) -> Tensor:
            seen.append(stream)
            return stream

        with self._editing(keep), self._skipping(self._blocks[self.layer :]):
            self._last_states(ids)
        return seen[0]

    def teacher_force(self, prepared: Tensor, columns: Tensor) -> Tensor:
        # The model still makes its own masks and positions, from ids that only give the shape.
        ids = prepared.new_full(prepared.shape[:2], self.start, dtype=torch.long)
        with (
            self._skipping(self._blocks[: self.layer]),
            self._editing(lambda _: self._biased(prepared, columns)),
        ):
            return self._last_states(ids)

    def step(self, ids: Tensor, columns: Tensor, cache: Any) -> tuple[Tensor, Any]:
        with self._editing(lambda stream: self._biased(stream, columns)):
            output = self.model.base_model(input_ids=ids[:, None], cache=cache, use_cache=True)
        return output.last_hidden_state[:, 0], output.cache

    def select(self, cache: Any, rows: Tensor) -> Any:
        cache.reorder_cache(rows)
        return cache

    def _last_states(self, ids: Tensor) -> Tensor:
        # Without a mask, transformers warns of any token that may also pad.
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return self.model.base_model(**inputs, use_cache=False).last_hidden_state

    def _biased(self, stream: Tensor, columns: Tensor) -> Tensor:
        return self._stream_sd * biased(stream / self._stream_sd, columns)

    @torch.no_grad()
    def _calibrate(self) -> None:
        """Measure the residual stream, and check that z = 0 gives the model's own predictions."""
        text = self.tokenizer(_CALIBRATION_TEXT, add_special_tokens=False)["input_ids"]
        ids = torch.tensor([[self.start, *text, self.end]], device=self.compute.device)
        ids = ids[:, : self.positions]
        self._returns_tuples = False
        hook = self._blocks[0].register_forward_hook(
            lambda _, __, output: setattr(self, "_returns_tuples", isinstance(output, tuple))
        )
        expected = self.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        hook.remove()
        stream = self.prepare(ids)
        # We take the median, since the first position's state is many times larger than the rest.
        self.state_size, self._stream_sd = stream.shape[-1], stream.std(-1).median().item()
        zero, cache = stream.new_zeros(1, 1, self.state_size), None
        states = self.teacher_force(stream, zero)[0]
        for position in range(min(3, ids.shape[1])):  # these are recomputed as in decoding
            states[position : position + 1], cache = self.step(ids[:, position], zero, cache)
        logits = self.head(states)
        if not torch.equal(logits.argmax(-1), expected[0].argmax(-1)):
            raise ValueError("z = 0 changes its predictions")
        self.has_exact_logits = torch.allclose(logits, expected[0], rtol=1e-3, atol=1e-2)

    @contextmanager
    def _editing(self, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
        def hook(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return edit(inputs[0]), *inputs[1:]

        with self._blocks[self.layer].register_forward_pre_hook(hook):
            yield

    @contextmanager
    def _skipping(self, blocks: Sequence[nn.Module]) -> Iterator[None]:
        def identity(stream: Tensor, *_: Any, **__: Any) -> Any:
            return (stream, None) if self._returns_tuples else stream

        for block in blocks:
            vars(block)["forward"] = identity
        try:
            yield
        finally:
            for block in blocks:
                del vars(block)["forward"]


def checked_layer(pretrained: Pretrained, layer: int | None) -> int:
    """Return the block that z is added before, which by default is two thirds of the way up."""
    depth = pretrained.causal_architecture().get_text_config().num_hidden_layers
    if layer is not None and layer >= depth:
        raise InputError(
            f"layer={layer} can't be used. {pretrained.name!r} has {depth} blocks: choose from 0 "
            f"to {depth - 1}."
        )
    # On GPT-2, block 8 needs fewer steps than block 6, and has fewer blocks to run in each.
    return 2 * depth // 3 if layer is None else layer
