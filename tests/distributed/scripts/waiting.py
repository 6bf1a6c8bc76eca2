"""Starts workers, prints Ray's folder, and waits to be ended: while Ray is "starting", or with "busy" actors."""

import signal
import sys
import time
from pathlib import Path

from pccore.distributed.session import Session
from pccore.distributed.workers import start_workers


def work(block):
    Path(f"busy-{block}").touch()
    time.sleep(600)


signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
workers = start_workers(2, device="cpu")
print(Session.current.embedded.folder, flush=True)
if sys.argv[1] == "busy":
    list(workers.map(work, range(2)))
time.sleep(600)
