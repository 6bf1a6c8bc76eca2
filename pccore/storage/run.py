"""The run folder, described in docs/formats.md."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path, remove, require_local, writing
from pccore.storage.status import STATUS_NAME, UNFINISHED, keeping_status

VERSION = 1
MODEL_NAME = "model.safetensors"
OPTIONS_NAME = "options.json"


class RunFolder:
    """With `overwrite`, a run that is there already is started again; no other folder's files are ever touched.

    `results` names the caller's own files there, which starting again removes too.
    """

    _work = "training"

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: dict[str, Any] | None = None,
        overwrite: bool = False,
        results: Sequence[str] = (),
    ):
        self.path, self.options, self.overwrite = Path(path).expanduser(), options or {}, overwrite
        require_local(path)
        self.model, self.earlier = self.path / MODEL_NAME, self.path / f"earlier-{MODEL_NAME}"
        self.checkpoint = self.path / "checkpoints" / "latest.safetensors"
        self._options, self._history = self.path / OPTIONS_NAME, self.path / "history.json"
        self._results = [self.path / name for name in results]
        self.resumed_from_step = 0

    def check(self) -> None:
        """Refuse early what `claim` would refuse whatever the data."""
        if self._options.exists():
            self._require_same(self.options, self._read(self._options)["options"])
        elif self.path.exists() and (not self.path.is_dir() or not all(map(_is_litter, self.path.iterdir()))):
            raise InputError(f"{self.path} exists and is not a run folder, so it is kept. Choose another name.")

    def require_idle(self) -> None:
        """Refuse early a folder that another process holds."""
        if self._options.exists():
            self._locked().release()

    @contextmanager
    def claim(self, training: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for one training, which must be the one that it was made for."""
        self.check()
        options, lock = json.loads(json.dumps(self.options | training)), self._locked()
        try:
            status = self.path / STATUS_NAME
            if self._options.exists() and self._goes_on(options):
                self._require_same(options, stored := self.read_options())
                options = stored | options
            else:
                for old in (*self._results, self.checkpoint, self.model, self.earlier, self._history, status):
                    shutil.rmtree(old) if old.is_dir() else old.unlink(missing_ok=True)
            for stale in (*self.path.glob(".partial-*"), *self.checkpoint.parent.glob(".*")):
                remove(stale)  # A kill left it, and it may be as large as the model.
            self._write(self._options, {"options": options})
            with keeping_status(self.path):
                yield
        finally:
            lock.release()

    def read_options(self) -> dict[str, Any]:
        return self._read(self._options)["options"]

    def read_history(self) -> list[dict[str, Any]]:
        return self._read(self._history)["epochs"]

    def write_history(self, epochs: list[dict[str, Any]]) -> None:
        self._write(self._history, {"epochs": epochs})

    def _locked(self) -> FileLock:
        lock = FileLock(self.path / ".lock", timeout=0)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise InputError(
                    f"Another process is working in {self.path}. Wait for it, or use another folder."
                ) from None
        return lock

    def _goes_on(self, options: dict[str, Any]) -> bool:
        return not self.overwrite

    def _require_same(self, wanted: dict[str, Any], stored: dict[str, Any]) -> None:
        changed = [name for name, value in wanted.items() if stored.get(name) != json.loads(json.dumps(value))]
        if "epochs" in changed and (self.checkpoint.exists() or not self.model.exists()):
            changed.remove("epochs")  # There is something to go on from, or nothing has been done.
        if changed and not self.overwrite:
            differences = "; ".join(f"{name} was {stored.get(name)}, and is now {wanted[name]}" for name in changed[:3])
            raise InputError(
                f"{self.path} holds another {self._work}: {differences}. "
                "Choose another folder, or start it again with --force (overwrite=True)."
            )

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            stored = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path} ({error}). Give a run folder that has finished an epoch.") from None
        if not isinstance(stored, dict) or stored.get("format") != "pccore-run":
            raise InputError(f"{self.path} is not a run folder: pccore did not write {path.name}. Choose another name.")
        if stored.get("version") != VERSION:
            raise InputError(f"{path} has format version {stored.get('version')}. Upgrade pccore to read it.")
        return stored

    def _write(self, path: Path, content: dict[str, Any]) -> None:
        with atomic_path(path, overwrite=True) as temporary:
            temporary.write_text(json.dumps({"format": "pccore-run", "version": VERSION} | content, indent=1), "utf-8")


class Unfinished(RunFolder):
    """`OUT.unfinished`, which holds the work on an output until that is whole.

    A `with` statement removes it at its end, unless an exception passes and there is something in `checkpoints`.
    Since `overwrite` also allows the output to be replaced, it starts the work again only if the options differ.
    """

    _work = "job"

    def __init__(self, out: str | os.PathLike[str], overwrite: bool = False, results: Sequence[str] = ()) -> None:
        super().__init__(f"{out}{UNFINISHED}", None, overwrite, (*results, "checkpoints"))
        self.checkpoints, self._own = self.checkpoint.parent, False

    def __enter__(self) -> Self:
        self.check()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._own and not (kind and any(self.checkpoints.glob("[!.]*"))):
            remove(self.path)

    @contextmanager
    def claim(self, training: dict[str, Any]) -> Iterator[None]:
        with super().claim(training):
            self._own = True
            yield

    def _goes_on(self, options: dict[str, Any]) -> bool:
        return not self.overwrite or options == self.read_options()


def _is_litter(file: Path) -> bool:
    """What a process leaves that is killed before it has written the options."""
    return file.name == ".lock" or (file.name.startswith(".partial-") and file.name.endswith(OPTIONS_NAME))
