"""Public data sets: where they are published, and downloads that are checked before they are kept."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pooch
import requests

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path, writing

Progress = Callable[[str, int, int], None]  # A file's name, the bytes received, and their total or 0.


@dataclass(frozen=True)
class PublicDataset:
    """`files` gives the checksum of each address. An empty one is looked up in the publisher's `manifest`."""

    name: str
    description: str
    credit: str
    folder: str
    files: Mapping[str, str]
    manifest: str | None = None
    unpack: bool = False


def public_datasets() -> dict[str, PublicDataset]:
    """The catalogue, by name."""
    found = {}
    for entry in tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text("utf-8"))["dataset"]:
        base, listed, parts = entry.pop("base"), entry.pop("files"), entry.pop("each", [""])
        for part in parts:
            texts = {key: entry[key].format(part) for key in ("name", "description")}
            addresses = {base + path.format(part): checksum for path, checksum in listed.items()}
            found[texts["name"]] = PublicDataset(**{"folder": texts["name"], **entry, **texts}, files=addresses)
    return found


def fetch(
    name: str,
    folder: str | os.PathLike[str] | None = None,
    *,
    mirror: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> list[Path]:
    """The files of a public data set, in a subfolder of `folder` or of the user's cache. An archive is unpacked.

    Only what is absent is downloaded. A file that fails its checksum is refused, or with `overwrite` replaced.
    `mirror` is the address of a server that is laid out like `folder`.
    """
    entry = public_dataset(name)
    if mirror is not None and not re.match(r"https?://[^/]", mirror, re.IGNORECASE):
        raise InputError(f"The mirror {mirror!r} is not a web address. Start it with https:// or http://.")
    place = Path(pooch.os_cache("pccore") if folder is None else folder).expanduser() / entry.folder

    def local(address: str, checksum: str | None) -> Path:
        path = place / _name(address)
        with writing(path):
            if path.is_file() and (_matches(path, checksum) if checksum else not overwrite):
                return path
            if path.is_file() and not overwrite:
                raise InputError(
                    f"{path} is not the published file: its checksum differs. "
                    "Move it away, or replace it with --force (overwrite=True)."
                )
        source = address if mirror is None else f"{mirror.rstrip('/')}/{entry.folder}/{path.name}"
        _download(source, path, checksum, overwrite, progress)
        return path

    manifest = local(entry.manifest, None) if entry.manifest else None
    paths = [local(address, checksum or _listed(address, manifest)) for address, checksum in entry.files.items()]
    return [_unpacked(path) for path in paths] if entry.unpack else paths


def public_dataset(name: str) -> PublicDataset:
    catalogue = public_datasets()
    if name.lower() not in catalogue:
        near = "".join(f" Did you mean {other}?" for other in difflib.get_close_matches(name.lower(), catalogue, 1))
        raise InputError(f"There is no public data set {name!r}.{near} `pccore datasets list` names them all.")
    return catalogue[name.lower()]


def _name(address: str) -> str:
    return address.rpartition("/")[2]


def _matches(path: Path, checksum: str) -> bool:
    algorithm, _, digest = checksum.partition(":")
    return pooch.file_hash(str(path), algorithm) == digest


def _listed(address: str, manifest: Path | None) -> str:
    """A line of the 1000 Genomes index holds a path, a type, a size, a date and an MD5, with tabs between."""
    assert manifest is not None
    with manifest.open(encoding="utf-8", errors="replace") as lines:
        for fields in (line.split("\t") for line in lines if _name(address) in line):
            if address.endswith("/" + fields[0]) and re.fullmatch("[0-9a-f]{32}", digest := fields[-1].strip().lower()):
                return f"md5:{digest}"
    raise InputError(f"{manifest} has no checksum for {_name(address)}. Fetch it anew with --force (overwrite=True).")


def _download(address: str, path: Path, checksum: str | None, overwrite: bool, progress: Progress | None) -> None:
    shown = re.sub(r"//[^/]*@", "//", address)  # Without a mirror's password.
    download = pooch.HTTPDownloader(_Meter(path.name, progress) if progress else False, chunk_size=1 << 16)
    with atomic_path(path, overwrite) as partial:
        try:
            download(address, partial, None)
        except requests.RequestException as error:
            raise InputError(f"Cannot download {shown}: {_cause(error)}. Try again, or use a --mirror.") from error
        if checksum and not _matches(partial, checksum):
            raise InputError(
                f"{shown} arrived cut, corrupt or changed: its checksum is not {checksum}, so it was not kept. "
                "Try again, or use a --mirror."
            )


def _cause(error: requests.RequestException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the download was cut short"
    return f"the server cannot be reached, or stopped answering ({type(error).__name__})"


def _unpacked(archive: Path) -> Path:
    folder = archive.with_name(re.sub(r"\.(zip|tgz|tar\.gz)$", "", archive.name))
    if not folder.is_dir():
        with atomic_path(folder) as partial:
            unpack = pooch.Unzip if archive.suffix == ".zip" else pooch.Untar
            pooch.get_logger().setLevel("WARNING")  # Or it would announce the temporary folder.
            unpack(extract_dir=str(partial))(str(archive), "download", None)
    return folder


@dataclass
class _Meter:
    """What pooch asks of a progress bar."""

    name: str
    progress: Progress
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done += count
        self.progress(self.name, min(self.done, self.total or self.done), self.total)

    def reset(self) -> None:
        self.done = 0

    close = reset
