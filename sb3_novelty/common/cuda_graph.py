"""Replay small GPU jobs as CUDA graphs. At batch 32, launching a kernel from Python takes longer than running it."""

import gc
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th

# It must not wait for the device, and must touch the same memory at every call.
DeviceFunction = Callable[..., th.Tensor]

# The libraries and the optimisers set themselves up at their first calls, which a graph cannot hold.
_CALLS_BEFORE_CAPTURE = 2
_ALIGNMENT = 256
_MAX_GRAPHS = 8


class CudaGraph:
    """One function from arrays to an array. Its inputs share a block of pinned memory, and so go up in one copy.

    :param examples: Arrays with the inputs' shapes and types.
    """

    def __init__(self, examples: Sequence[np.ndarray], device: th.device) -> None:
        starts = np.cumsum([0, *(-(-example.nbytes // _ALIGNMENT) * _ALIGNMENT for example in examples)]).tolist()
        self._pinned = th.zeros(starts[-1], dtype=th.uint8, pin_memory=True)
        self._uploaded = th.empty_like(self._pinned, device=device)

        def views(block: th.Tensor) -> list[th.Tensor]:
            return [
                block[start : start + example.nbytes].view(getattr(th, example.dtype.name)).view(example.shape)
                for start, example in zip(starts, examples, strict=False)
            ]

        self._arrays, self._tensors = [view.numpy() for view in views(self._pinned)], views(self._uploaded)
        self._device = self._uploaded.device
        self._upload_done, self._done = th.cuda.Event(), th.cuda.Event()
        self._stream = th.cuda.Stream(device)
        self._result: th.Tensor | None = None
        self._graph: th.cuda.CUDAGraph | None = None
        self._calls = 0

    def inputs(self) -> list[np.ndarray]:
        """The arrays to fill for the next launch. The last launch may still be running."""
        self._upload_done.synchronize()
        return self._arrays

    def launch(self, function: DeviceFunction) -> None:
        """Queue the function on the current stream, and return at once."""
        current = th.cuda.current_stream(self._device)
        self._uploaded.copy_(self._pinned, non_blocking=True)
        self._upload_done.record(current)
        if self._calls == _CALLS_BEFORE_CAPTURE:
            self._capture(function)
        if self._graph is not None:
            self._graph.replay()
        else:
            self._stream.wait_stream(current)
            with th.cuda.stream(self._stream):
                self._run(function)
            current.wait_stream(self._stream)
        self._calls += 1
        self._done.record(current)

    def result(self) -> np.ndarray:
        """Wait for the last launch."""
        self._done.synchronize()
        assert self._result is not None
        return self._result.numpy().copy()

    def _run(self, function: DeviceFunction) -> None:
        result = function(*self._tensors).detach()
        if self._result is None:
            self._result = th.empty(result.shape, dtype=result.dtype, pin_memory=True)
        self._result.copy_(result, non_blocking=True)

    def _capture(self, function: DeviceFunction) -> None:
        graph, collecting = th.cuda.CUDAGraph(), gc.isenabled()
        # Freeing an older graph in the middle of a capture would end it.
        gc.disable()
        try:
            with th.cuda.device(self._device), th.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._run(function)
        finally:
            if collecting:
                gc.enable()
        self._graph = graph


class GraphCache:
    """Runs one function on any device: on a CUDA GPU, with a graph for each of the first few shapes of its inputs."""

    def __init__(self) -> None:
        self._graphs: dict[tuple, CudaGraph] = {}
        self._memory: object = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the owner has weights of its own.
        return GraphCache, ()

    def __call__(self, function: DeviceFunction, arrays: Sequence[np.ndarray], reads: Sequence[th.Tensor]) -> np.ndarray:
        """:param reads: The weights that the function uses. If any has moved, the graphs are captured again."""
        device = reads[0].device
        if device.type == "cuda":
            with self._lock:
                if (graph := self._graph_for(arrays, reads)) is not None:
                    for pinned, array in zip(graph.inputs(), arrays, strict=True):
                        pinned[...] = array
                    graph.launch(function)
                    return graph.result()
        return function(*(th.as_tensor(array, device=device) for array in arrays)).numpy(force=True)

    def _graph_for(self, arrays: Sequence[np.ndarray], reads: Sequence[th.Tensor]) -> CudaGraph | None:
        if self._memory != (memory := [tensor.data_ptr() for tensor in reads]):
            self._graphs, self._memory = {}, memory
        key = tuple((array.shape, array.dtype) for array in arrays)
        if key not in self._graphs and len(self._graphs) < _MAX_GRAPHS:
            self._graphs[key] = CudaGraph(arrays, reads[0].device)
        return self._graphs.get(key)
