"""Waiting for actors, and turning Ray's errors into the caller's."""

from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from pccore.distributed.interface import WorkerError
from pccore.errors import InputError


def gather(references: list[ray.ObjectRef]) -> list[Any]:
    """Wait for results. An actor's exception is raised as itself, and a lost actor as a `WorkerError`."""
    try:
        return ray.get(references)
    except RayTaskError as error:
        if isinstance(error.cause, RayError):
            raise lost(error.cause) from error
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise error.cause from error
    except RayError as error:
        raise lost(error) from error


def lost(error: Exception) -> WorkerError:
    return WorkerError(
        "A worker was lost. If memory ran out, use fewer workers or smaller batches; else run again. "
        f"The cause: {' '.join(str(error).split())}"
    )
