"""Gives the device of emulated_gpu.cpp what autograd needs: PyTorch's other operations, run on the host."""

import ctypes

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only


def on_host(tensor):
    """The same memory."""
    if tensor.is_cpu:
        return tensor
    storage = tensor.untyped_storage()
    memory = torch.frombuffer(
        (ctypes.c_char * (storage.nbytes() + 1)).from_address(storage.data_ptr()), dtype=torch.uint8
    )
    return torch.empty(0, dtype=tensor.dtype).set_(
        memory.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def on_gpu(tensor):
    made = torch.empty(tensor.shape, dtype=tensor.dtype, device="privateuseone")
    on_host(made).copy_(tensor)
    return made


def install(synchronize):
    """The operations last as long as the libraries that it returns. Each calls `synchronize` first."""

    def run(operation, *arguments, **named):
        synchronize()
        given = tree_map_only(torch.Tensor, on_host, (arguments, named))
        originals = {id(host): each for host, each in zip(*map(tree_leaves, (given, (arguments, named))), strict=True)}
        result = operation(*given[0], **{name: "cpu" if name == "device" else each for name, each in given[1].items()})
        return tree_map_only(
            torch.Tensor, lambda each: originals[id(each)] if id(each) in originals else on_gpu(each), result
        )

    def empty_strided(shape, strides, dtype=None, **_):
        count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
        return torch.empty(count, dtype=dtype, device="privateuseone").as_strided(shape, strides)

    torch.utils.rename_privateuse1_backend("privateuseone")  # which makes it the accelerator
    torch._register_device_module("privateuseone", backend_registration._DummyBackendModule())
    hooks = backend_registration._DummyPrivateUse1Hook()
    torch._C._acc.register_python_privateuseone_hook(hooks)
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(run, "PrivateUse1")
    aten.impl("empty_strided", empty_strided, "PrivateUse1")
    aten.impl("_reshape_alias", lambda tensor, shape, strides: tensor.as_strided(shape, strides), "PrivateUse1")
    for each in (torch.ops.aten.arange.default, torch.ops.aten._to_copy.default, torch.ops.aten.clone.default):
        aten.impl(each, lambda *arguments, each=each, **named: run(each, *arguments, **named), "PrivateUse1")
    return others, aten, hooks
