"""What can go wrong with a call to an actor, and how long one may take."""

from collections.abc import Hashable, Iterable
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from pccore.errors import InputError

POLL_SECONDS = 0.25  # Waits are counted in polls, so a driver that was suspended blames nobody.
SLOWER = 10  # Times its usual length that a call may take, before the patience starts to run.
FIRST = 12  # Times the patience, for the first call of a kind.


class Lost(Exception):
    """The work must be done again, without these members."""

    def __init__(self, members: Iterable[Any], cause: str) -> None:
        super().__init__(cause)
        self.members = list(members)


class Deadlines:
    """Learned from the last call of each kind that ended, on any worker."""

    def __init__(self, patience: float) -> None:
        self._patience = self._usual = patience
        self._last: dict[Hashable, tuple[float, float]] = {}

    def saw(self, kind: Hashable, size: float, seconds: float) -> None:
        self._last[kind] = max(size, 1), seconds

    def allowed(self, kind: Hashable, size: float) -> float:
        if kind not in self._last:
            return FIRST * self._patience
        former, seconds = self._last[kind]
        return self._patience + SLOWER * seconds * max(size / former, 1)

    def recovered(self) -> None:
        self._patience = self._usual

    def missed(self, members: Iterable[Any], waited: float) -> Lost:
        """The patience doubles, so that work which is only slow gets through in the end."""
        self._patience *= 2
        return Lost(members, f"No answer came for {waited:.0f} s.")


def result(member: object, reference: ray.ObjectRef) -> Any:
    """Of a call that has ended. An actor's own exception is raised as itself."""
    try:
        return ray.get(reference, timeout=60)
    except RayTaskError as error:
        if isinstance(error.cause, RayError):
            raise Lost([member], f"It could not fetch its input ({type(error.cause).__name__}).") from error
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise error.cause from error
    except OutOfMemoryError as error:
        raise Lost([member], "Ray ended it for lack of memory.") from error
    except RayError as error:
        raise Lost([member], f"Its process or its machine is gone ({type(error).__name__}).") from error
