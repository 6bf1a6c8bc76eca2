"""The folder that holds a simulation until its output is whole, described in docs/genomes-simulate.md."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import pccore as pc

STAMP = {"format": "pcgenomes-simulation", "version": 1}


class Unfinished:
    def __init__(self, out: Path) -> None:
        self.out, self.path = out, Path(f"{out}.unfinished").absolute()
        self.done, self.calls, self.outputs = self.path / "done", self.path / "calls", self.path / "outputs"
        self._job, self._lock = self.path / "job.json", self.path / ".lock"

    @property
    def finished_blocks(self) -> int:
        return len(list(self.done.glob("block-*.json")))

    @contextmanager
    def claim(self, options: dict[str, Any], seed: int, overwrite: bool) -> Iterator[int]:
        """Hold the folder, and yield the seed: that of an earlier start with these options, or else `seed`.

        The folder stays only if the work stops with some blocks finished.
        """
        with self._locked():
            earlier = self._earlier(options, overwrite)
            try:
                if earlier is None:
                    self._clear(self.done, self.calls)
                    with pc.atomic_path(self._job, overwrite=True) as job:
                        job.write_text(json.dumps(STAMP | {"options": options, "seed": seed}, indent=1), "utf-8")
                # Markers without their calls, or calls without a marker, cannot be built on.
                if not (self.calls.is_dir() and self.finished_blocks):
                    self._clear(self.done, self.calls)
                self._clear(self.outputs)
                self.outputs.mkdir()
                with pc.keeping_status(self.path):
                    yield seed if earlier is None else earlier
                self._clear(self.done)
            finally:
                if not self.finished_blocks:
                    self._clear(self.path)

    def publish(self, companions: list[Path], overwrite: bool) -> None:
        """Move the outputs into place, the main one last. Companions of a file that is replaced must not outlive it."""
        made = sorted(self.outputs.iterdir(), key=lambda file: file.name != self.out.name)
        with ExitStack() as published:
            main = published.enter_context(pc.atomic_path(self.out, overwrite))
            shutil.move(made[0], main)
            for stale in companions if overwrite else ():
                stale.unlink(missing_ok=True)
            for file in made[1:]:
                shutil.move(file, published.enter_context(pc.atomic_path(self.out.with_name(file.name), overwrite)))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        own = self._job.is_file() or all(file.name.startswith((".lock", ".partial")) for file in self.path.glob("*"))
        if self.path.is_file() or not own:
            raise pc.InputError(f"{self.path} is in the way, and is not a simulation's. Choose another output name.")
        lock = FileLock(self._lock, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise pc.InputError(f"Another process is making {self.out}. Wait for it, or use another name.") from None
        except OSError as error:
            raise pc.InputError(f"Cannot write {self.path}: {error.strerror}. Choose another place.") from None
        try:
            yield
        finally:
            lock.release()

    def _earlier(self, options: dict[str, Any], overwrite: bool) -> int | None:
        """The seed of the work that is here, if it can go on."""
        if not self._job.exists():
            return None
        try:
            job = json.loads(self._job.read_bytes())
            stamp, stored, seed = {key: job[key] for key in STAMP}, dict(job["options"]), int(job["seed"])
        except (ValueError, KeyError, TypeError):
            stamp = None
        if stamp != STAMP:
            raise pc.InputError(f"{self._job} is damaged, or of another version. Remove {self.path} to start again.")
        if options["seed"] == seed:  # A seed that was drawn may now be named.
            stored["seed"] = seed
        changed = [name for name, value in options.items() if stored.get(name) != value]
        if changed and not overwrite:
            differences = "; ".join(f"{name} was {stored.get(name)}, and is now {options[name]}" for name in changed)
            raise pc.InputError(
                f"{self.path} holds another simulation: {differences}. Repeat the first command to finish it, "
                "or start again with --force (overwrite=True)."
            )
        return None if changed else seed

    @staticmethod
    def _clear(*folders: Path) -> None:
        for folder in filter(Path.exists, folders):
            shutil.rmtree(folder)
