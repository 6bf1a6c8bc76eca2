"""A cache that is bounded in bytes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class Cache:
    """Holds values that have `nbytes`, and drops the least recently used."""

    def __init__(self, limit: int) -> None:
        self.limit, self.nbytes = limit, 0
        self._values: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._values:
            made: Any = make()
            self._values[key] = made, made.nbytes
            self.nbytes += made.nbytes
        self._values.move_to_end(key)
        value, _ = self._values[key]
        while self.nbytes > self.limit:
            self.nbytes -= self._values.popitem(last=False)[1][1]
        return value
