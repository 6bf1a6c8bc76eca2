"""A device that is not the CPU, on a machine that has none. Its tensors say "meta", and hold real numbers."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
DEVICE = torch.device("meta")
WAITS = aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, near):
        layout = {"strides": near.stride(), "storage_offset": near.storage_offset()}
        far = cls._make_wrapper_subclass(cls, near.shape, dtype=near.dtype, device=DEVICE, **layout)
        far.near = near
        return far

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        raise AssertionError("It was used outside `pretending`.")

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        assert force, "A device tensor has no NumPy view."
        return self.detach().cpu().numpy()


def near(value):
    return tree_map_only(Far, lambda far: far.near, value)


class Rules(TorchDispatchMode):
    """As on a GPU, a CPU tensor may be a scalar, an index or one end of a copy.

    `waits` lists the operations that read back, and `work` those that would be launched.
    """

    def __init__(self):
        super().__init__()
        self.waits, self.work = [], []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.overloadpacket
        indexing = name in (aten.index, aten.index_put, aten.index_put_)
        operands = tree_leaves((arguments[:1] + arguments[2:] if indexing else arguments, options))
        tensors = [value for value in operands if isinstance(value, torch.Tensor)]
        read = there = any(isinstance(value, Far) for value in tree_leaves((arguments, options)))
        if name is aten.copy_:
            there = isinstance(arguments[0], Far)
        elif there:
            strays = [value for value in tensors if not isinstance(value, Far) and value.dim()]
            assert not strays, f"A CPU tensor met a device tensor in {function}."
        if options.get("device") is not None:
            there, options["device"] = options["device"] == DEVICE, torch.device("cpu")
        masked = indexing and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        unhurried = name is aten.copy_ and arguments[2:] == (True,)
        if read and not unhurried and (name in WAITS or masked or not there):
            self.waits.append(str(function))
        if there and not function.is_view and "empty" not in str(name):
            self.work.append(str(name))
        if function is aten.addmm.dtype_out:  # Only CUDA has it.
            function, arguments = aten.addmm.out, [near(value).float() for value in arguments[:3]]
        made = function(*near(arguments), **near(options))
        if function._schema.is_mutable:
            return options.get("out", arguments[0])
        if not there:
            return made
        made = tree_map_only(torch.Tensor, Far, made)
        return return_and_correct_aliasing(function, arguments, options, made) if function.is_view else made


class _Literals(TorchFunctionMode):
    """torch would make these without asking the rules, and without their numbers."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if function is torch.Tensor.new_tensor and isinstance(arguments[0], Far):
            return Far(torch.tensor(arguments[1], **{"dtype": arguments[0].dtype} | options))
        if function in (torch.tensor, torch.as_tensor) and str(options.get("device")) == "meta":
            if isinstance(arguments[0], Far):
                return arguments[0].to(**options)
            return Far(function(*arguments, **options | {"device": "cpu"}).clone())
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(arguments[0], Far):
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            index = tuple(torch.tensor(i) if isinstance(i, list | np.ndarray) else i for i in index)
            kind = arguments[0].dtype
            values = [v if torch.is_tensor(v) else Far(torch.tensor(v, dtype=kind)) for v in arguments[2:]]
            arguments = arguments[0], index, *values
        return function(*arguments, **options)


@contextmanager
def pretending():
    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

    with pytest.MonkeyPatch.context() as patch, _Literals(), Rules() as rules:
        patch.setattr(torch, "Generator", Generator)
        yield rules
