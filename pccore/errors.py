"""The error that bad input raises."""

from numbers import Integral


class InputError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the fix."""


def require_counts(**settings: tuple[int | None, int]) -> None:
    """Each is a value, or None, and the least that it may be."""
    for name, (value, least) in settings.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise InputError(f"`{name}` must be a whole number of {least} or more; got {value!r}.")
