"""A device that is not the CPU, for tests on a machine that has no other. Its tensors hold real values.

Like CUDA, it refuses an operation on tensors of both. It also notes each operation that would make the host wait for
a GPU. It covers neither autocast nor compiling. torch cannot forget a device, so use it in a process of its own.
"""

import traceback
from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "second"
_setup_privateuseone_for_python_backend(NAME)
torch.second.get_amp_supported_dtype = list
DEVICE = torch.device(NAME, 0)
waits = []  # each operation that has made the host wait, with the function that called it

aten = torch.ops.aten
_COPIES = {aten._to_copy, aten.copy_}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # CUDA takes indices on the host
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class OnTheDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **layout)
        tensor.values_on_the_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        try:
            return _run(operation, arguments, options or {})
        except Exception:
            traceback.print_exc()  # in a backward pass, an error on this device aborts the process without a word
            raise

    def tolist(self):
        return self.cpu().tolist()

    # Saving and copying look at a tensor's storage.

    def untyped_storage(self):
        return self.values_on_the_host.untyped_storage()

    def data_ptr(self):
        return self.values_on_the_host.data_ptr()

    def __reduce_ex__(self, protocol):
        return self.values_on_the_host.__reduce_ex__(protocol)

    def __deepcopy__(self, copies):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"OnTheDevice({self.values_on_the_host!r})"


def _run(operation, arguments, options):
    tensors = [each for each in tree_leaves((arguments, options)) if torch.is_tensor(each)]
    goes_there = torch.device(options["device"]).type == NAME if options.get("device") else True
    _refuse_mixed_operands(operation, arguments, tensors)
    if _waits(operation, arguments, goes_there):
        _note_a_wait(operation)
    plain_arguments, plain_options = tree_map_only(
        OnTheDevice, lambda each: each.values_on_the_host, (arguments, options)
    )
    result = operation(*plain_arguments, **plain_options | ({"device": "cpu"} if options.get("device") else {}))
    if operation.overloadpacket is aten.copy_:
        return arguments[0]
    if not goes_there:
        return result
    result = tree_map_only(torch.Tensor, OnTheDevice, result)
    return return_and_correct_aliasing(operation, arguments, options, result)


def _refuse_mixed_operands(operation, arguments, tensors):
    if operation.overloadpacket in _COPIES:
        return
    if operation.overloadpacket in _INDEXING and isinstance(arguments[0], OnTheDevice):
        tensors = [arguments[0], *filter(torch.is_tensor, arguments[2:])]
    # As in CUDA, one number on the host goes with a tensor anywhere.
    if any(each.dim() and not isinstance(each, OnTheDevice) for each in tensors):
        raise RuntimeError(f"Expected all tensors of {operation} to be on the same device, but found {NAME} and cpu")


def _waits(operation, arguments, goes_there):
    if operation.overloadpacket in _INDEXING:  # a mask has to be counted first
        return any(each is not None and each.dtype == torch.bool for each in arguments[1])
    if operation.overloadpacket is aten.copy_:
        return not isinstance(arguments[0], OnTheDevice)
    return not goes_there or bool(_WAITING & set(operation.tags))


def _note_a_wait(operation):
    callers = (each for each in reversed(traceback.extract_stack()) if "/torch/" not in each.filename)
    caller = next(each for each in callers if each.filename != __file__)
    waits.append(f"{operation} in {caller.name}")


def _allocate(allocating, *sizes, dtype=None, **_):
    return OnTheDevice(allocating(*sizes, dtype=dtype))


def _copy(source, target, non_blocking=False):
    """torch.tensor and its like copy past Python's dispatch."""
    _run(aten.copy_.default, (target, source), {})
    return target


_LIBRARY = torch.library.Library("aten", "IMPL")
_LIBRARY.impl("empty.memory_format", partial(_allocate, torch.empty), "PrivateUse1")
_LIBRARY.impl("empty_strided", partial(_allocate, torch.empty_strided), "PrivateUse1")
_LIBRARY.impl("_copy_from", _copy, "PrivateUse1")
torch._C._accelerator_isAllocatorInitialized = lambda: False  # so that nobody asks it for its cache or statistics
torch.autograd.set_multithreading_enabled(False)
