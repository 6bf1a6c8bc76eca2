"""This process's one connection to Ray, shared by all open workers."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any, ClassVar
from urllib.parse import urlsplit

from pccore.distributed.embedded import LOOPBACK, QUIET, EmbeddedRay
from pccore.errors import InputError

REACH_SECONDS = 5


class Session:
    """Ends with its last user, and then undoes only what it did itself."""

    current: ClassVar["Session | None"] = None

    def __init__(self, address: str | None, embedded: EmbeddedRay | None) -> None:
        self.address = address
        self.embedded = embedded
        self._users = 0
        self._connected = False

    @classmethod
    def acquire(cls, address: str | None, workers: int, threads: int, dashboard: bool = False) -> "Session":
        """The other arguments are for an embedded Ray, if one has to start."""
        if cls.current is None:
            elsewhere = address is not None or _initialised()
            cls.current = cls(address, None if elsewhere else EmbeddedRay(workers, threads, dashboard))
        elif address is not None and cls.current.embedded:
            raise InputError(f"Cannot join {address} while workers on an embedded Ray are open. Close them first.")
        cls.current._users += 1
        return cls.current

    @classmethod
    @contextmanager
    def using(
        cls, address: str | None, workers: int = 1, threads: int = 1, dashboard: bool = False
    ) -> Iterator["Session"]:
        session = cls.acquire(address, workers, threads, dashboard)
        try:
            session.connect()
            yield session
        finally:
            session.release()

    def connect(self) -> None:
        if _initialised():
            return
        if self.embedded:
            token = {"RAY_AUTH_TOKEN_PATH": str(self.embedded.token), "RAY_AUTH_TOKEN": None}
            with environment(token | {"RAY_JOB_CONFIG_JSON_ENV_VAR": None}):
                _import_ray(loopback=True)
                self._connected = True
                _init(self.embedded.address, loopback=True)
        elif self.address is None:
            raise InputError("Ray was shut down while workers were open on it. Close them, and start others.")
        else:
            address, loopback = _reach(self.address)
            _import_ray(loopback)
            self._connected = True
            _join(address, loopback)

    @property
    def lost(self) -> bool:
        """Whether an embedded Ray has died. A request to it would wait a minute, and then end this process."""
        return self.embedded is not None and self.embedded.process.poll() is not None

    def release(self) -> None:
        self._users -= 1
        if self._users:
            return
        Session.current = None
        try:
            if self._connected:
                sys.modules["ray"].shutdown()
                forget_token()
        finally:
            if self.embedded:
                self.embedded.stop()


def _initialised() -> bool:
    ray = sys.modules.get("ray")
    return ray is not None and ray.is_initialized()


def _reach(address: str) -> tuple[str, bool]:
    """The address for Ray, and whether it is on loopback. Ray itself would keep trying a dead one for minutes."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address == "auto":
        return address, False
    try:
        with socket.create_connection(_host_and_port(address), REACH_SECONDS) as connection:
            return address, ip_address(connection.getpeername()[0]).is_loopback
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot reach Ray at {address}: {error}. Check the address, and that Ray runs.") from None


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"The address is {address!r}. Give HOST:PORT as `ray start --head` prints it, or auto.")


def _join(address: str, loopback: bool) -> None:
    from ray.exceptions import AuthenticationError, RayError

    try:
        with environment({"RAY_gcs_server_port_wait_time_s": "1"}):  # One attempt, not twenty.
            _init(address, loopback)
    except AuthenticationError:
        raise InputError(
            f"Ray at {address} needs its token, and got none or a wrong one. "
            "Name the file that holds it in RAY_AUTH_TOKEN_PATH."
        ) from None
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise InputError(
            f"Cannot join Ray at {address}: {str(error).rstrip('.')}. "
            "Give the head's port, and run on one of the cluster's machines, with its versions of Ray and Python."
        ) from error


def _import_ray(loopback: bool) -> None:
    with environment(QUIET | LOOPBACK if loopback else QUIET):
        import ray  # noqa: F401


def _init(address: str, loopback: bool) -> None:
    import ray

    # Ray reads these when it is imported, which the caller may have done long ago.
    constants = {
        "ENABLE_RAY_CLUSTER": not loopback,
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,
    }
    vars(ray._private.ray_constants).update(constants)
    forget_token()
    with environment(QUIET), _sigterm_kept(), _without_notices(ray._private.worker):
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)


def forget_token() -> None:
    """Ray would keep the first token that it read for the life of the process."""
    sys.modules["ray._raylet"].AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables for a while (None unsets). What Ray sets meanwhile is undone too."""
    before = dict(os.environ)
    _set_environment(changes)
    try:
        yield
    finally:
        _set_environment({name: before.get(name) for name in {*before, *os.environ}})


def _set_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        elif os.environ.get(name) != value:
            os.environ[name] = value


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _without_notices(worker: Any) -> Iterator[None]:
    """Ray would print its notices on standard output, amid a command's JSON. Failures still arrive as exceptions."""
    listen, worker.listen_error_messages = worker.listen_error_messages, lambda *_, **__: None
    try:
        yield
    finally:
        worker.listen_error_messages = listen
