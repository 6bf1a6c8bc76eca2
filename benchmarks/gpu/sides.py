"""What is timed, for pccore. `peer.PyJuice` has the same methods."""

import time
from collections.abc import Callable
from functools import cache

import torch

import pccore as pc
from benchmarks.gpu.cases import Work

STEP, PSEUDOCOUNT = 0.1, 0.001
BACKENDS = {
    "cuda": lambda: pc.backend("cuda"),
    "bfloat16": lambda: pc.backend("cuda", precision="bfloat16"),
    "torch": lambda: pc.backend("torch"),
    "cpu": lambda: pc.backend("cpu"),
}
AfterEpoch = Callable[[float], bool]  # Is told an epoch's seconds, and says whether to stop.


def finish() -> None:
    """Wait for the GPU."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


class Own:
    """Public calls only. Each call works on the first `count` rows, and training leaves `circuit` as it was."""

    def __init__(self, work: Work, device: str) -> None:
        self.work, self.device, self.facts = work, device, {}
        data = pc.dataset(work.rows, work.structure.columns)
        self.first = cache(lambda count: data.shard(0, count))
        self.optimizer = pc.MiniBatchEM(batch_size=work.batch, step=STEP, final_step=STEP, pseudocount=PSEUDOCOUNT)

    def load(self) -> None:
        self.circuit, self.workers = self.work.circuit(self.device), pc.start_workers(1, device=self.device)

    def tune(self) -> None:
        """Called once no other process is using the device."""

    def score(self, count: int) -> torch.Tensor:
        return pc.log_prob(self.circuit, self.first(count)).cpu()

    def score_after_step(self) -> torch.Tensor:
        """Of the first batch, after a step on it."""
        trained = self.train(self.work.batch, lambda _: True)
        return pc.log_prob(trained, self.first(self.work.batch)).cpu()

    def train(self, count: int, after: AfterEpoch) -> pc.Circuit:
        spent = 0.0

        def callback(report: pc.Report) -> bool:
            nonlocal spent
            start = time.perf_counter()
            finish()
            seconds, spent = report.seconds - spent + time.perf_counter() - start, report.seconds
            return bool(after(seconds))

        settings = {"optimizer": self.optimizer, "workers": self.workers, "callbacks": [callback]}
        return pc.fit(self.circuit, self.first(count), epochs=1_000_000, **settings)
