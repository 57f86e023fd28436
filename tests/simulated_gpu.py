"""A GPU that is really the CPU. Storages are marked as on it, and misuse fails as it would there.

It finds misplaced tensors. It can't show a kernel's speed, rounding or memory.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from simulated_graphs import STAND_INS, tensors_in
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "_foreach_copy_", "module_load"}


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided:  # the package's sparse tensors stay on the host
            return False
        return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def mark(value):
    for tensor in tensors_in(value):
        tensor.untyped_storage().is_on_gpu = True
    return value


def device_in(value):
    if isinstance(value, str) and value.partition(":")[0] in ("cpu", "cuda"):
        return torch.device(value)
    return value if isinstance(value, torch.device) and value.type != "meta" else None


class SimulatedGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("device", "_parse_to", "__set__", "backward", "untyped_storage"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self.move(name, args, kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("numpy", "__array__") and on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        operands = tensors_in((args, kwargs))
        if name == "__deepcopy__":  # its memo holds every tensor that has been copied so far
            operands = [args[0]]
        if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):  # indices may be on the host
            operands = tensors_in((args[0], args[2:]))
        placed = {on_gpu(tensor) for tensor in operands if tensor.ndim or on_gpu(tensor)}
        wanted = device_in(kwargs.get("device"))
        if len(placed) > 1 and name not in MAY_MIX:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if wanted is None:
            result = func(*args, **kwargs)
            return mark(result) if True in placed and name not in MAY_MIX else result
        result = func(*args, **{**kwargs, "device": CPU})
        return (
            mark(result.clone() if name == "as_tensor" else result)
            if wanted.type == "cuda"
            else result
        )

    def attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if not on_gpu(tensor):
            return value
        return {"device": GPU, "is_cuda": True, "is_cpu": False}.get(name, mark(value))

    def move(self, name, args, kwargs):
        tensor, *rest = args
        named = [
            device_in(v) or (GPU if on_gpu(v) else CPU)
            for v in (*rest, *kwargs.values())
            if device_in(v) or isinstance(v, Tensor)
        ]
        to_gpu = name == "cuda" or (
            named[0].type == "cuda" if named else name == "to" and on_gpu(tensor)
        )
        rest, kwargs = tree_map(lambda v: CPU if device_in(v) else v, (rest, kwargs))
        moved = tensor.to(*rest, **kwargs) if name == "to" else tensor
        moved = moved.clone() if to_gpu != on_gpu(moved) else moved
        return mark(moved) if to_gpu else moved


@contextmanager
def simulated_gpu():
    generator, stand_ins = (
        torch.Generator,
        {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "device": lambda _: nullcontext(),
            "synchronize": lambda _=None: None,
            "is_bf16_supported": lambda **_: False,
            "get_device_name": lambda _: "Simulated GPU",
            "mem_get_info": lambda _: (2**33, 2**33),
            "max_memory_allocated": lambda _: 0,
            "get_rng_state": lambda _: None,
            "set_rng_state": lambda *_: None,
            "default_generators": [torch.default_generator],
            "_lazy_init": lambda: None,
        },
    )
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, **stand_ins, **STAND_INS))
        stack.enter_context(mock.patch.object(torch, "Generator", lambda device="cpu": generator()))
        # A CUDA build's cuDNN would ask the driver about the card.
        stack.enter_context(mock.patch("torch.backends.cudnn.is_acceptable", lambda _: False))
        stack.enter_context(SimulatedGpu())
        yield


@pytest.fixture(autouse=True)
def gpu():
    """A module that imports this has the CUDA device if there is one, and else a simulated one."""
    import peft  # noqa: F401 (as it is imported, it looks at the GPU and at torch.Generator)

    with nullcontext() if torch.cuda.is_available() else simulated_gpu():
        yield


real_only = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
