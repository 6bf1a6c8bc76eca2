"""Imported by each process that an embedded Ray starts for an actor, while the driver is still busy with its data."""

import gc
import importlib
import os

if home := os.environ.pop("PCCORE_REAL_HOME", None):
    os.environ["HOME"] = home
    gc.disable()  # Collections take a quarter of the time of importing torch, and free nothing.
    try:
        for module in ("pccore.distributed.local", "pccore.kernels.cpu.engine", "pccore.storage.rows"):
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
