"""How a command ends: with a status, and at most one message."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pccore as pc
from pccore.cli.output import tell
from pccore.errors import InputError

FAILED, BAD_INPUT, SIGNALLED = 1, 2, 128
_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def exit_status(run: Callable[[], object]) -> int:
    with _signals_as_interrupts() as received:
        try:
            run()
        except BaseException as error:
            # An interrupt can surface as any exception, for instance from inside an import.
            if not received:
                return _reported(error)
            tell(f"Stopped by {received[0].name}.")
            return SIGNALLED + received[0]
    return 0


def _reported(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    if isinstance(error, InputError):
        tell(f"Error: {str(error).replace(' (overwrite=True)', '')}")
        return BAD_INPUT
    if isinstance(error, MemoryError):
        tell("Error: out of memory. Use a smaller model, or store the data with `pccore import`.")
        return FAILED
    if isinstance(error, OSError | pc.WorkerError):
        tell(f"Error: {error}")
        return FAILED
    raise error


@contextmanager
def _signals_as_interrupts() -> Iterator[list[signal.Signals]]:
    """SIGTERM unwinds the stack as Ctrl-C does, so checkpoints are written and partial outputs removed."""
    received: list[signal.Signals] = []

    def interrupt(number: int, _frame: object) -> None:
        if received and number != signal.SIGINT:
            return  # A job's command hears it from Ray and from its parent. The second must not spoil the checkpoint.
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    numbers = _STOPS if threading.current_thread() is threading.main_thread() else ()
    former = {n: signal.signal(n, interrupt) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield received
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
