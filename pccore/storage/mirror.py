"""A run in an S3-style store: a local folder that is copied up at each checkpoint, under a lease."""

import os
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from pccore.errors import InputError
from pccore.storage.events import Checkpointed, listening
from pccore.storage.objects import Unreachable, reaching, read_object, sizes_under, url_of
from pccore.storage.run import OPTIONS_NAME
from pccore.storage.status import STATUS_NAME

BEAT_SECONDS = 5.0
DEAD_AFTER = 6  # Beats that a lease may miss.
_RELEASED = b"released"


@contextmanager
def mirrored(run: str | os.PathLike[str]) -> Iterator[Path]:
    """The local folder in which to keep `run`. That is `run` itself, unless it is a URL."""
    if (url := url_of(run)) is None:
        yield Path(run)
        return
    names = [name for name in sizes_under(url) if not name.startswith(".lock/")]
    if names and OPTIONS_NAME not in names:
        raise InputError(f"{url} exists and is not a run folder, so it is kept. Choose another name.")
    with tempfile.TemporaryDirectory(prefix="pccore-") as folder, _Mirror(url, Path(folder)) as mirror:
        try:
            with listening(lambda event: mirror.offer() if isinstance(event, Checkpointed) else None):
                yield mirror.folder
        except BaseException as error:
            with suppress(InputError):
                mirror.publish()
            if isinstance(error, InputError):
                raise InputError(str(error).replace(folder, url)) from None
            raise
        try:
            mirror.publish()
        except Unreachable as error:
            kept = shutil.copytree(folder, tempfile.mkdtemp(prefix="pccore-run-"), dirs_exist_ok=True)
            raise OSError(f"{error} The finished run is kept in {kept}.") from error


class _Mirror:
    """The lease is the highest-numbered object in .lock/. Only one driver can create each."""

    def __init__(self, url: str, folder: Path) -> None:
        self.url, self.folder = url, folder
        self._copied: dict[str, tuple[int, int]] = {}
        self._ended, self._turn = threading.Event(), threading.Lock()
        self._beats = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "_Mirror":
        self._lease = self._take_lease()
        self._beats.start()
        try:
            with self._turn, reaching(self.url) as store:
                for name in (name for name in sizes_under(self.url) if not name.startswith(".")):
                    (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    store.get_file(f"{self.url}/{name}", str(self.folder / name))
                self._copied = self._files()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._beats.join()
        with suppress(InputError), reaching(self.url) as store:
            store.pipe_file(self._lock(self._lease), _RELEASED)

    def offer(self) -> None:
        try:
            self.publish()
        except Unreachable as error:
            warnings.warn(f"{error} The work goes on, and the next checkpoint tries again.", stacklevel=2)

    def publish(self, only: tuple[str, ...] | None = None) -> None:
        """What was removed goes first, so that new options never stand beside an old run's checkpoint."""
        if self._leases()[-1:] != [self._lease]:
            raise InputError(
                f"Another process has taken over {self.url}, as this one was silent. Leave it to that one."
            )
        with self._turn, reaching(self.url) as store:
            files = self._files()
            for name in self._copied.keys() - files.keys():
                store.rm_file(f"{self.url}/{name}")
                del self._copied[name]
            for name in sorted(files, key=lambda name: name != OPTIONS_NAME):
                if files[name] != self._copied.get(name) and (only is None or name in only):
                    store.put_file(str(self.folder / name), f"{self.url}/{name}")
                    self._copied[name] = files[name]

    def _files(self) -> dict[str, tuple[int, int]]:
        """Each with a stamp that changes when it is replaced."""
        files = (file for file in self.folder.rglob("[!.]*") if file.is_file())
        return {file.relative_to(self.folder).as_posix(): ((s := file.stat()).st_ino, s.st_mtime_ns) for file in files}

    def _take_lease(self) -> int:
        busy = InputError(f"Another process is working in {self.url}. Wait for it, or use another folder.")
        former = self._leases()
        if former and (first := read_object(self._lock(former[-1]))) != _RELEASED:
            for _ in range(DEAD_AFTER):
                time.sleep(BEAT_SECONDS)
                if read_object(self._lock(former[-1])) not in (first, _RELEASED):
                    raise busy
        lease = max(former, default=0) + 1
        with reaching(self.url) as store:
            try:
                store.pipe_file(self._lock(lease), b"0", mode="create")
            except FileExistsError:
                raise busy from None
            for old in former:
                store.rm_file(self._lock(old))
        return lease

    def _beat(self) -> None:
        for beat in count(1):
            if self._ended.wait(BEAT_SECONDS):
                return
            with suppress(InputError):
                with reaching(self.url) as store:
                    store.pipe_file(self._lock(self._lease), str(beat).encode())
                if not self._turn.locked():  # A long upload must not hold up the next beat.
                    self.publish(only=(OPTIONS_NAME, STATUS_NAME))

    def _leases(self) -> list[int]:
        return sorted(int(name) for name in sizes_under(f"{self.url}/.lock") if name.isdecimal())

    def _lock(self, lease: int) -> str:
        return f"{self.url}/.lock/{lease}"
