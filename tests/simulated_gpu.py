"""A second device for machines that have only a CPU.

Its tensors say that they are on torch's `meta` device, and hold real values. As CUDA's do, they
refuse to be mixed with CPU tensors, or to be read by NumPy. It finds a tensor in the wrong place,
and says nothing of a real card's kernels, memory or speed.
"""

import sys
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from uqstudy.runtime import hardware

CARD, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, content):
        layout = {"strides": content.stride(), "storage_offset": content.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, content.shape, dtype=content.dtype, device=CARD, **layout
        )
        tensor.content = content
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def __repr__(self):
        return f"CardTensor({self.content})"

    def __deepcopy__(self, memo):
        return CardTensor(self.content.clone())

    def tolist(self):
        return self.content.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("A tensor on the card cannot become an array. Move it to the CPU.")
        return self.content.clone().numpy()


def _check_places(operation, tensors):
    """A CPU tensor may meet the card's only as a single number, as an index, or in a copy."""
    on_cpu = [tensor for tensor in tensors if not isinstance(tensor, CardTensor)]
    if len(on_cpu) == len(tensors) or operation.overloadpacket in COPIES:
        return
    if operation.overloadpacket in INDEXING and isinstance(tensors[0], CardTensor):
        return
    if any(tensor.ndim for tensor in on_cpu):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}.")


def _run(operation, args, kwargs):
    """Runs the CPU's kernel on the tensors' contents, and puts the results where CUDA would."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    _check_places(operation, tensors)
    to_card = any(isinstance(tensor, CardTensor) for tensor in tensors)
    if kwargs.get("device") is not None:
        to_card, kwargs = torch.device(kwargs["device"]) == CARD, kwargs | {"device": CPU}
    args, kwargs = tree_map_only(CardTensor, lambda tensor: tensor.content, (args, kwargs))
    changed_in_place = {}
    if operation._schema.is_mutable:
        changed_in_place = {id(getattr(tensor, "content", tensor)): tensor for tensor in tensors}

    def placed(result):
        if id(result) in changed_in_place:
            return changed_in_place[id(result)]
        return CardTensor(result) if to_card else result

    return tree_map_only(torch.Tensor, placed, operation(*args, **kwargs))


class _Kernels(TorchDispatchMode):
    """Sees the operations that make a tensor on the card from nothing, such as `torch.zeros`."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _PythonValues(TorchFunctionMode):
    """Keeps the lists that torch would turn into `meta` tensors, which have no values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == CARD:
            return function(*args, **kwargs | {"device": CPU}).to(CARD)
        if function is torch.Tensor.new_tensor and isinstance(args[0], CardTensor):
            return args[0].content.new_tensor(*args[1:], **kwargs).to(CARD)
        indexes_card = function is torch.Tensor.__getitem__ and isinstance(args[0], CardTensor)
        if indexes_card and isinstance(args[1], list):
            return args[0][torch.tensor(args[1])]
        return function(*args, **kwargs)


@contextmanager
def simulated_gpu():
    """Within the block, the devices `auto` and `cuda` are the card, in every module imported."""
    real = hardware.choose_device
    modules = [module for name, module in sys.modules.items() if name.startswith("uqstudy")]
    with pytest.MonkeyPatch.context() as patch, _PythonValues(), _Kernels():
        for module in modules:
            if vars(module).get("choose_device") is real:
                patch.setattr(
                    module, "choose_device", lambda name: CPU if str(name) == "cpu" else CARD
                )
        yield
