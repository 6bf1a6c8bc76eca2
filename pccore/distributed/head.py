"""The process that keeps an embedded Ray: `python head.py FOLDER WORKERS DRIVER_PID DASHBOARD`.

It starts Ray, prints its address and any dashboard's, and waits. On SIGTERM, or when the driver is gone for any reason,
it ends all of its descendants and removes the folder. `embedded.py` gives it the environment that keeps Ray on
loopback.
"""

import ctypes
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36

SETTINGS = {
    "preload_python_modules": ["pccore.distributed.preload"],
    "enable_worker_prestart": True,
    "worker_niceness": 0,
    "idle_worker_killing_time_threshold_ms": 60_000,  # Or a prestarted process may be ended just before its use.
}
UNWATCHED = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0}


def main(folder: Path, workers: int, driver: int, dashboard: bool) -> None:
    signal.signal(signal.SIGTERM, lambda *_: _end(folder))
    threading.Thread(target=_follow, args=(driver,), daemon=True).start()
    if sys.platform == "linux":
        # Orphans are then handed to this process, so none can slip out of its tree.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Ray's processes must not inherit the pipe, whose end tells the driver that this process has failed.
    report = os.dup(1)
    os.dup2(2, 1)
    addresses = _start_ray(folder, workers, dashboard)
    with suppress(BrokenPipeError):
        os.write(report, f"{addresses}\n".encode())
    threading.Event().wait()


def _start_ray(folder: Path, workers: int, dashboard: bool) -> str:
    import ray
    from ray._private import node, utils

    # Ray has no public way to leave out the services that only a dashboard or an autoscaler needs.
    if not dashboard:
        for service in ("start_api_server", "start_monitor", "start_log_monitor"):
            setattr(node.Node, service, lambda *_, **__: None)
        utils.get_dashboard_dependency_error = lambda: ImportError("The minimal agent starts faster.")
    utils.set_sigterm_handler = lambda _: None
    context = ray.init(
        address="local",
        num_cpus=workers,
        resources={"TPU": 0},  # Ray would ask the cloud's metadata server about any that it found.
        include_dashboard=dashboard,
        dashboard_host="127.0.0.1",
        log_to_driver=False,
        _temp_dir=str(folder / "r"),  # Ray opens the folder that it is given to every user.
        _system_config=SETTINGS if dashboard else SETTINGS | UNWATCHED,
    )
    return f"{ray.get_runtime_context().gcs_address} {context.dashboard_url if dashboard else ''}"


def _follow(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(0.1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _end(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        _kill_descendants()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _kill_descendants() -> None:
    import psutil

    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "1")
