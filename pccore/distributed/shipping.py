"""The code that a job takes to a cluster: never data, and never the current folder."""

from collections.abc import Sequence
from importlib.metadata import EntryPoint, version
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

SOURCES = {".py", ".pyi", ".html", ".css", ".jinja", ".json", ".toml"}  # As `package-data` in pyproject.toml.
KERNELS = {".nbi", ".nbc"}  # Numba's cache, which spares processors like this one the compiling.


def pack_code(archive: Path, plugins: Sequence[EntryPoint]) -> None:
    """Zip pccore and the packages of `plugins`, with their entry points. The same code gives the same bytes."""
    about = f"pccore-{version('pccore')}.dist-info"
    files = {
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: pccore\nVersion: {version('pccore')}\n".encode(),
        f"{about}/entry_points.txt": "".join(f"[{p.group}]\n{p.name} = {p.value}\n" for p in plugins).encode(),
    }
    for name in {"pccore", *(plugin.module.partition(".")[0] for plugin in plugins)}:
        files |= _files_of(name)
    with ZipFile(archive, "w") as zipped:
        for name, content in sorted(files.items()):
            zipped.writestr(ZipInfo(name), content, ZIP_DEFLATED)


def _files_of(module: str) -> dict[str, bytes]:
    spec = find_spec(module)
    assert spec is not None and spec.origin is not None
    origin = Path(spec.origin)
    if not spec.submodule_search_locations:
        return {origin.name: origin.read_bytes()}
    code = (file for file in origin.parent.rglob("*") if file.suffix in SOURCES | KERNELS)
    return {file.relative_to(origin.parent.parent).as_posix(): file.read_bytes() for file in code}
