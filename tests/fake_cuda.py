"""A GPU for a machine without one. Its tensors have shapes, types and a device, and no data.

It shows a tensor on the wrong device or of the wrong type. It cannot run `backward`, and knows no streams or kernels.
"""

import ctypes
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda:0")


class _Transfers(TorchFunctionMode):
    """What is made on the GPU, or sent there, is fake. The host's tensors keep their data."""

    def __init__(self):
        super().__init__()
        self.fakes = FakeTensorMode(allow_non_fake_inputs=True)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function is torch.Tensor.pin_memory:
            return arguments[0]
        if function is torch.Tensor.to and not isinstance(tensor := arguments[0], FakeTensor):
            device, dtype, *_ = torch._C._nn._parse_to(*arguments[1:], **keywords)
            if device == CUDA:
                with self.fakes:
                    return torch.empty_like(tensor, dtype=dtype, device=CUDA)
        if function is torch.lstm:  # torch would look for cuDNN.
            inputs, _, weights, *_, is_bidirectional, _ = arguments
            assert {(tensor.device, tensor.dtype) for tensor in (inputs, *weights)} == {(CUDA, torch.float32)}
            return inputs.new_empty(*inputs.shape[:2], weights[1].shape[1] * (1 + is_bidirectional)), None, None
        if keywords.get("device") == CUDA or any(isinstance(leaf, FakeTensor) for leaf in tree_leaves(arguments)):
            with self.fakes:
                return function(*arguments, **keywords)
        return function(*arguments, **keywords)


@contextmanager
def _idle_device_guard():
    """Indexing selects the tensor's device, through a table of guards. CUDA borrows the meta device's."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
    guards, cuda, meta = (ctypes.c_void_p * 15).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE"), 1, 14
    usual, guards[cuda] = guards[cuda], guards[meta]
    try:
        yield
    finally:
        guards[cuda] = usual


@contextmanager
def fake_cuda(capability):
    answers = {"get_device_capability": capability, "is_bf16_supported": capability >= (8, 0)}
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, return_value=answer))
        stack.enter_context(patch("torch.cuda.amp.common.amp_definitely_not_available", return_value=False))
        stack.enter_context(_idle_device_guard())
        stack.enter_context(_Transfers())
        yield
