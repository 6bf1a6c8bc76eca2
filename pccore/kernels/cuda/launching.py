"""Launching kernels, one by one or as a recorded graph."""

import gc
from collections.abc import Callable, Hashable
from dataclasses import astuple
from typing import Any

import torch
import triton.language as tl

from pccore.kernels.cuda.tiles import Tiles

GRAPHS = 8  # That one workspace keeps.


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    if grid[0]:
        kernel[grid](*arguments, **options, enable_fp_fusion=True)


def constant(tiles: Tiles) -> Tiles:
    """As kernels take them: Triton wants each number in a shape to be a constant of its own."""
    return Tiles(*map(tl.constexpr, astuple(tiles)))


class Replays:
    """Launches whose arguments never change. The second time that they are asked for, they become a CUDA graph."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph | None] = {}

    def run(self, key: Hashable, launches: Callable[[], None]) -> None:
        graph = self._graphs.pop(key, None) or self._record(launches) if key in self._graphs else None
        self._graphs[key] = graph
        if len(self._graphs) > GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        if graph is None:
            launches()
        else:
            graph.replay()

    def _record(self, launches: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        if self.device.type != "cuda":
            return None
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # Freeing an old graph would spoil the recording.
        try:
            # `torch.cuda.graph` would wait for the device, and empty the allocator's cache.
            with torch.cuda.stream(torch.cuda.Stream(self.device)), torch.inference_mode(False):
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    launches()
                finally:
                    graph.capture_end()
        finally:
            if collecting:
                gc.enable()
        return graph
