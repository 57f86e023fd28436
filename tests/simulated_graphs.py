"""CUDA graphs that are really lists of operations, with the same traps as the real ones.

Capturing changes no tensor, and fails on an operation that would wait for the device. A replay
runs no Python of the captured function: it repeats each operation on the same tensors, with the
Python numbers that it had. Whether CUDA itself accepts each kernel can't be shown here.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_capturing = []


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def waits(func, args):
    if func is torch.ops.aten.index.Tensor:  # only a mask makes its shape depend on the data
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(
        func.tags
    )


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.overwritten = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "profiler":
            return func(*args, **kwargs or {})
        if waits(func, args):
            raise RuntimeError(f"called a synchronizing CUDA operation, {func}")
        named = dict(zip((own.name for own in func._schema.arguments), args, strict=False))
        for own in func._schema.arguments:
            if own.is_write and torch.Tag.inplace_view not in func.tags:
                written = tensors_in((named | (kwargs or {})).get(own.name))
                self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        # An alias keeps the address and the shape, whatever later becomes of the tensor.
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, *inputs, [own.detach() for own in tensors_in(result)]))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, outputs in self.operations:
                for static, new in zip(outputs, tensors_in(func(*args, **kwargs)), strict=True):
                    if static.data_ptr() != new.data_ptr():
                        static.copy_(new)


@contextmanager
def capture(graph, pool, stream):
    random_state = torch.default_generator.get_state()
    _capturing.append(graph)
    try:
        with graph:
            yield
    finally:
        _capturing.clear()
        torch.default_generator.set_state(random_state)
        with torch._C.DisableTorchFunction():
            for tensor, before in reversed(graph.overwritten):
                tensor.data.copy_(before)


STAND_INS = {  # for torch.cuda
    "CUDAGraph": Graph,
    "graph": capture,
    "graph_pool_handle": tuple,
    "is_current_stream_capturing": lambda: bool(_capturing),
    "Stream": lambda _: mock.Mock(),
    "current_stream": lambda _: mock.Mock(),
    "stream": lambda _: nullcontext(),
    "get_sync_debug_mode": lambda: 0,
    "set_sync_debug_mode": lambda _: None,
}
