"""Replay a function's kernels as a CUDA graph, which saves Python from launching each of them.

A graph is a recording: its Python code runs only once, as it is captured. So a function can be
replayed if it takes all that changes as tensors on the device, and never waits for the device.
`Replay` checks what it can of that, and otherwise goes on calling the function.
"""

import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from ldlm_core.errors import first_line
from ldlm_core.models.progress import log

# The first call differs from the second where it makes an optimiser's state.
_MOST_REHEARSALS = 5
_MOST_GRAPHS = 64  # of one function; other shapes run eagerly

Inputs = tuple[tuple[Any, ...], dict[str, Any]]  # a call's arguments and keywords


class Replay:
    """This calls a function as it is at first, and from then on replays it as a CUDA graph.

    The function takes and returns tensors, which may be nested in tuples and lists. There is a
    graph for each set of their shapes, and for each value of any other argument.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, name: str) -> None:
        self._function, self._device, self._name = function, device, name
        self.replays = 0
        self.refusal: str | None = None  # why the function can't be replayed
        self.reset()

    def reset(self) -> None:
        """Free the graphs now. The garbage collector might do it during another's capture."""
        self._rehearsals: dict[str, list[list[str]]] = {}  # the operations of each call so far
        self._graphs: dict[str, _Graph] = {}
        self._pool = torch.cuda.graph_pool_handle()  # so that all graphs use the same memory

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        inputs = arguments, keywords
        leaves, structure = tree_flatten(inputs)
        key = f"{structure}{list(map(_described, leaves))}"
        needs_gradient = any(own.requires_grad for own in leaves if isinstance(own, Tensor))
        if self.refusal or needs_gradient:
            return self._function(*arguments, **keywords)
        with torch.cuda.device(self._device):
            if key not in self._graphs and self._is_rehearsed(key):
                self._capture(key, inputs)
            if key in self._graphs:
                self.replays += 1
                return self._graphs[key].replay(leaves)
            if self.refusal or len(self._rehearsals.keys() | {key}) > _MOST_GRAPHS:
                return self._function(*arguments, **keywords)
            return self._rehearse(key, inputs)

    def _is_rehearsed(self, key: str) -> bool:
        """Say whether the last two calls ran the same operations, on the same Python numbers."""
        calls = self._rehearsals.get(key, [])
        return len(calls) > 1 and calls[-1] == calls[-2]

    def _rehearse(self, key: str, inputs: Inputs) -> Any:
        """Call the function for real, and watch for anything that a graph would freeze."""
        (arguments, keywords), before = inputs, _host_random_state()
        with _on_capture_stream(self._device), _Operations() as operations:
            result = self._function(*arguments, **keywords)
        calls = self._rehearsals.setdefault(key, [])
        calls.append(operations.seen)
        if operations.mixes_host_and_device or _host_random_state() != before:
            self._refuse("it takes random numbers or tensors from the CPU")
        elif len(calls) >= _MOST_REHEARSALS and not self._is_rehearsed(key):
            self._refuse("its operations or its Python numbers change from call to call")
        return result

    def _capture(self, key: str, inputs: Inputs) -> None:
        """Record the function's kernels. None of them runs."""
        arguments, keywords = static = tree_map_only(Tensor, torch.clone, inputs)
        graph, stream = torch.cuda.CUDAGraph(), _capture_stream(self._device)
        try:
            with torch.cuda.graph(graph, self._pool, stream), _forbidding_waits():
                outputs = self._function(*arguments, **keywords)
        except RuntimeError as error:
            self._refuse(f"capturing it failed ({first_line(error)})")
        else:
            self._graphs[key] = _Graph(graph, tree_leaves(static), outputs)

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        self.reset()
        log.warning("%s runs without CUDA graphs, because %s.", self._name, reason)


@contextmanager
def replaying(module: nn.Module, device: torch.device, name: str) -> Iterator[Replay]:
    """Replay a module's forward pass while the block lasts. Its weights must stay in place."""
    own = vars(module).get("forward")
    module.forward = replay = Replay(module.forward, device, name)
    try:
        yield replay
    finally:
        replay.reset()
        del module.forward
        if own:
            module.forward = own


@dataclass(frozen=True)
class _Graph:
    """A graph always reads and writes the same tensors."""

    graph: Any
    inputs: list[Any]
    outputs: Any

    def replay(self, inputs: Sequence[Any]) -> Any:
        for static, given in zip(self.inputs, inputs, strict=True):
            if isinstance(static, Tensor):
                static.copy_(given)
        self.graph.replay()
        return tree_map_only(Tensor, torch.clone, self.outputs)  # the next replay overwrites them


class _Operations(TorchDispatchMode):
    """This lists the operations that PyTorch runs, forward and backward, with their arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []
        self._uses_host = self._uses_device = False

    @property
    def mixes_host_and_device(self) -> bool:
        return self._uses_host and self._uses_device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, given = func(*args, **(kwargs or {})), tree_leaves((args, kwargs))
        self.seen.append(f"{func}{list(map(_described, given))}")
        if (made := next(_tensors(result), None)) is None:
            return result
        if made.is_cpu:
            self._uses_host |= torch.Tag.nondeterministic_seeded in func.tags
            if func is torch.ops.aten.lift_fresh.default:  # which is `torch.tensor(numbers)`
                self.seen.append(str(made.tolist()))
        else:
            self._uses_device = True
            self._uses_host |= any(own.is_cpu and own.ndim for own in _tensors(given))
        return result


def _tensors(nested: Any) -> Iterator[Tensor]:
    return (leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor))


def _described(value: Any) -> Any:
    """Reduce an argument to what a graph would freeze of it."""
    if isinstance(value, Tensor):
        return tuple(value.shape), value.dtype
    return value if isinstance(value, int | float | str) else type(value)


def _host_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


@cache
def _capture_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)


@contextmanager
def _on_capture_stream(device: torch.device) -> Iterator[None]:
    """Compute on the stream that will be captured, so that its workspaces exist by then."""
    usual, stream = torch.cuda.current_stream(device), _capture_stream(device)
    stream.wait_stream(usual)
    with torch.cuda.stream(stream):
        yield
    usual.wait_stream(stream)


@contextmanager
def _forbidding_waits() -> Iterator[None]:
    """Have PyTorch refuse to wait for the device. CUDA's own refusal would spoil its generator."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
