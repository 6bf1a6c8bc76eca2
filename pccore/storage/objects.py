"""Files in an S3-style store, through fsspec. The endpoint and the keys come from the usual AWS settings."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pccore.errors import InputError


class Unreachable(InputError):
    """At the start it is taken for a wrong setting, and later for an outage."""


def url_of(place: object) -> str | None:
    """The URL that a name stands for, if any. `Path` turns s3://bucket into s3:/bucket, so both are taken."""
    found = isinstance(place, str | os.PathLike) and re.fullmatch(r"s3:/+(.+?)/*", os.fspath(place))
    return f"s3://{found[1]}" if found else None


@contextmanager
def reaching(url: str) -> Iterator[Any]:
    """The store's file system. Whatever goes wrong with it becomes one message."""
    import fsspec

    try:
        yield fsspec.filesystem("s3", use_listings_cache=False)
    except InputError:
        raise
    except ImportError:
        raise InputError(f"{url} needs s3fs. In pccore's clone, run `pip install '.[s3]'`.") from None
    except FileNotFoundError:
        raise InputError(f"{url} does not exist. Check its name, and that of its bucket.") from None
    except Exception as error:  # botocore's have no common base with OSError.
        raise Unreachable(
            f"Cannot use {url}: {str(error).rstrip('.')}. Check the AWS keys and AWS_ENDPOINT_URL."
        ) from error


def read_object(url: str) -> bytes:
    with reaching(url) as store:
        return store.cat_file(url)


def has_object(url: str) -> bool:
    with reaching(url) as store:
        try:
            return store.info(url)["type"] == "file"
        except FileNotFoundError:
            return False


def sizes_under(url: str) -> dict[str, int]:
    """The bytes of each object, by its name after `url`/."""
    prefix = url.removeprefix("s3://") + "/"
    with reaching(url) as store:
        found = store.find(url, detail=True)
    names = {key.removeprefix(prefix): about["size"] for key, about in found.items() if key.startswith(prefix)}
    return {name: size for name, size in names.items() if not {"", ".", ".."} & set(name.split("/"))}


def fetched(url: str) -> Path:
    """A copy of one object, under its own name, that lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="pccore-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with reaching(url) as store:
        if store.info(url)["type"] != "file":
            raise InputError(f"{url} is a folder, but not a stored data set or a finished run. Name a file.")
        store.get_file(url, str(path := Path(folder) / url.rpartition("/")[2]))
    return path
