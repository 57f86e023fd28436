"""A pretrained causal transformer as a decoder: z′ joins the residual stream before one block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ldlm_core.errors import InputError, first_line
from ldlm_core.recovery.sentence_space import biased
from ldlm_core.recovery.steerable import UNKNOWN, Tokens
from ldlm_core.runtime.causal import CausalModel, blocks_of
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import Pretrained

_ORDINARY_TEXT = "The story was slow at first, and the ending was very clever."


class TransformerDecoder(CausalModel):
    """z is in units of the stream's usual spread, so that one rate suits any layer or model."""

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
                f"model={pretrained.name!r} can't be steered ({first_line(error)}). Use a "
                "transformer with one stack of blocks, a linear head and an end mark, such as gpt2."
            ) from error

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        # Text that spells a special token stays text.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        marks = (self.tokenizer.unk_token_id, self.end)
        return [
            [*(UNKNOWN if token in marks else token for token in ids), self.end]
            for ids in self.tokenizer(list(texts), **options)["input_ids"]
        ]

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]:
        bare = ([token for token in tokens if token != self.end] for tokens in sentences)
        return [self.tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in bare]

    def prepare(self, ids: Tensor) -> Tensor:
        """The stream as it reaches the layer. Padding is on the right, where no token looks."""
        seen: list[Tensor] = []

        def keep(stream: Tensor) -> Tensor:
            seen.append(stream)
            return stream

        with self._editing(keep), self._skipping(self._blocks[self.layer :]):
            self._last_states(ids)
        return seen[0]

    def read(self, prepared: Tensor, columns: Tensor) -> Tensor:
        # The model still makes its own masks and positions, from ids that only give the shape.
        ids = prepared.new_full(prepared.shape[:2], self.start, dtype=torch.long)
        with (
            self._skipping(self._blocks[: self.layer]),
            self._editing(lambda _: self._biased(prepared, columns)),
        ):
            return self._last_states(ids)

    def step(self, ids: Tensor, columns: Tensor, memory: Any) -> tuple[Tensor, Any]:
        with self._editing(lambda stream: self._biased(stream, columns)):
            output = self.model.base_model(input_ids=ids[:, None], cache=memory, use_cache=True)
        return output.last_hidden_state[:, 0], output.cache

    def select(self, memory: Any, rows: Tensor) -> Any:
        memory.reorder_cache(rows)
        return memory

    def _last_states(self, ids: Tensor) -> Tensor:
        # Without a mask, transformers warns of any token that may also pad.
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return self.model.base_model(**inputs, use_cache=False).last_hidden_state

    def _biased(self, stream: Tensor, columns: Tensor) -> Tensor:
        return self._spread * biased(stream / self._spread, columns)

    @torch.no_grad()
    def _calibrate(self) -> None:
        """Measure the stream, and check that the short cuts above suit this architecture."""
        text = self.tokenizer(_ORDINARY_TEXT, add_special_tokens=False)["input_ids"]
        ids = torch.tensor([[self.start, *text, self.end]], device=self.compute.device)
        ids = ids[:, : self.positions]
        self._returns_tuples = False
        hook = self._blocks[0].register_forward_hook(
            lambda _, __, output: setattr(self, "_returns_tuples", isinstance(output, tuple))
        )
        expected = self.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        hook.remove()
        stream = self.prepare(ids)
        # The median, since the first position's state is many times larger than the rest.
        self.state_size, self._spread = stream.shape[-1], stream.std(-1).median().item()
        nothing = stream.new_zeros(1, 1, self.state_size)
        stepped, _ = self.step(ids[:, 0], nothing, None)
        states = torch.cat([stepped, self.read(stream, nothing)[0, 1:]])
        if not torch.equal(self.head(states).argmax(-1), expected[0].argmax(-1)):
            raise ValueError("z = 0 changes its predictions")

    @contextmanager
    def _editing(self, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
        def hook(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return edit(inputs[0]), *inputs[1:]

        with self._blocks[self.layer].register_forward_pre_hook(hook):
            yield

    @contextmanager
    def _skipping(self, blocks: Sequence[nn.Module]) -> Iterator[None]:
        def hand_on(stream: Tensor, *_: Any, **__: Any) -> Any:
            return (stream, None) if self._returns_tuples else stream

        for block in blocks:
            vars(block)["forward"] = hand_on
        try:
            yield
        finally:
            for block in blocks:
                del vars(block)["forward"]


def checked_layer(pretrained: Pretrained, layer: int | None) -> int:
    depth = pretrained.causal_architecture().get_text_config().num_hidden_layers
    if layer is not None and layer >= depth:
        raise InputError(
            f"layer={layer} can't be used. {pretrained.name!r} has {depth} blocks: choose from 0 "
            f"to {depth - 1}."
        )
    # On GPT-2, block 8 needs fewer steps than block 6, and has fewer blocks to run in each.
    return 2 * depth // 3 if layer is None else layer
