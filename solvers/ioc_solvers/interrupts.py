"""Makes Ctrl-C reliable. CasADi drops an exception that is raised while it converts arguments or runs a solver."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pressed = threading.local()


def check() -> None:
    if getattr(_pressed, "pending", False):
        raise KeyboardInterrupt


def _remember(*_: object) -> None:
    _pressed.pending = True


def _remember_and_raise(*_: object) -> None:
    _remember()
    raise KeyboardInterrupt


@contextmanager
def interruptible(*, deferred: bool = False) -> Iterator[None]:
    """An interrupt is raised again by `check` and on leaving. If `deferred`, it is raised only there.

    A handler that the application has installed is left alone.
    """
    previous = signal.getsignal(signal.SIGINT)
    ours = previous in (signal.default_int_handler, _remember, _remember_and_raise)
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, _remember if deferred else _remember_and_raise)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        pending = getattr(_pressed, "pending", False)
        _pressed.pending = pending and previous is not signal.default_int_handler
        if pending:
            raise KeyboardInterrupt from None
