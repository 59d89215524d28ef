"""Runs a function as a CUDA graph for each shape of its tensors, so that a call is one launch and not thousands."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

# Each graph keeps a copy of its inputs. Further shapes run as they are.
MOST_GRAPHS = 256

T = TypeVar("T")


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each tensor changed, in tuples and dataclasses at any depth."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, tuple):
        return tuple(map_tensors(change, member) for member in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: map_tensors(change, member) for name, member in vars(value).items()})
    return value


def send(value: T, device: torch.device) -> T:
    """From the host. A plain copy would wait for all the work that the device has queued."""
    return map_tensors(lambda tensor: tensor.to(device, non_blocking=True), value)


def can_replay(device: torch.device) -> bool:
    return device.type == "cuda"


@dataclass(frozen=True)
class _Graph:
    inputs: list[Tensor]
    replay: Callable[[], None]
    output: Tensor


class CudaGraphs:
    """A shape's first call runs as it is, which compiles and plans what it needs. The second is captured.

    `function` must not wait for the device, and what it launches must follow from its tensors' shapes.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function, self._recorder = function, Recorder(device)
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen: set[Hashable] = set()
        self._turn = threading.Lock()  # Threads would overwrite each other's inputs.

    def __call__(self, *arguments: Any) -> Tensor:
        with self._turn:
            return self._call(arguments)

    def _call(self, arguments: tuple[Any, ...]) -> Tensor:
        inputs = _tensors_in(arguments)
        key = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        if key not in self._graphs:
            if key not in self._seen or len(self._graphs) == MOST_GRAPHS:
                self._seen.add(key)
                return self._recorder.run(lambda: self._function(*arguments))
            kept = map_tensors(Tensor.clone, arguments)
            replay, output = self._recorder.capture(lambda: self._function(*kept))
            self._graphs[key] = _Graph(_tensors_in(kept), replay, output)
        graph = self._graphs[key]
        torch._foreach_copy_(graph.inputs, inputs)
        graph.replay()
        return graph.output.clone()  # The graphs share their memory, so the next replay may overwrite it.


class Recorder:
    """All that only CUDA can do. Capture needs a stream of its own, which the libraries must have seen before."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream, self._pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def run(self, work: Callable[[], Tensor]) -> Tensor:
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            output = work()
        usual.wait_stream(self._stream)
        return output

    def capture(self, work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Records `work` without doing it."""
        graph = torch.cuda.CUDAGraph()
        # Not torch.cuda.graph, which waits for the device and empties the allocator's cache for every shape.
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")  # The loader's threads go on.
            try:
                output = work()
            finally:
                graph.capture_end()
        return graph.replay, output


def _tensors_in(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, value)
    return tensors
