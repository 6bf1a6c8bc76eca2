"""A private Ray on this machine, which talks over loopback only and dies with the driver.

Left to its defaults, Ray listens on every interface, and sends requests to cloud metadata addresses even with usage
statistics off.
"""

import os
import secrets
import select
import shutil
import site
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from pccore.distributed.interface import WorkerError

START_SECONDS = 120
STOP_SECONDS = 20
LONGEST_FOLDER = 32  # Bytes. Ray adds about 70 to name its sockets, and a socket's path holds 103 to 107.

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # Or a stray call would start a Ray with the defaults.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Or `uv run` would upload the current folder.
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Despite its name, this also acts on Linux.


class EmbeddedRay:
    """Starts in the background, in a process of its own, so the driver's environment is never changed for it."""

    def __init__(self, workers: int, threads: int, dashboard: bool = False) -> None:
        self.folder = private_folder()
        self._log = self.folder / "head.log"
        script = Path(__file__).with_name("head.py")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", script, self.folder, str(workers), str(os.getpid()), str(int(dashboard))],
                env=private_environment(self.folder) | {"OMP_NUM_THREADS": str(threads)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Out of reach of Ctrl-C, and of a kill of the driver's group.
            )

    @property
    def token(self) -> Path:
        return self.folder / "token"

    @property
    def address(self) -> str:
        return self._addresses[0]

    @property
    def dashboard(self) -> str | None:
        return next((f"http://{address}" for address in self._addresses[1:]), None)

    @cached_property
    def _addresses(self) -> list[str]:
        """Waits until Ray is up."""
        assert self.process.stdout is not None
        ready, _, _ = select.select([self.process.stdout], [], [], START_SECONDS)
        if ready and (addresses := self.process.stdout.readline().decode().split()):
            return addresses
        log = self._log.read_text(errors="replace")[-2000:] if self._log.exists() else ""
        raise WorkerError(f"Ray did not start. One worker runs without it. Its log ends:\n{log}")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def private_folder() -> Path:
    """Ray's home and temporary folder, closed to other users, with a fresh token."""
    short = len(os.fsencode(tempfile.gettempdir())) + len("/pccore-12345678") <= LONGEST_FOLDER
    folder = Path(tempfile.mkdtemp(prefix="pccore-", dir=None if short else "/tmp"))
    (folder / "token").write_text(secrets.token_hex(32))
    # Ray probes the cloud metadata addresses only when its home lacks this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return folder


def private_environment(folder: Path) -> dict[str, str]:
    """This process's environment, less the Ray settings that belong to some other cluster."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RAY_") or name == "RAY_AUTH_MODE"}
    private = {
        "HOME": str(folder),
        "PCCORE_REAL_HOME": os.path.expanduser("~"),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
    }
    return kept | QUIET | LOOPBACK | private
