"""Ctrl-C and time limits.

CasADi drops an exception that is raised while it converts arguments or runs a solver.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class TimeLimitError(Exception):
    """What a watcher raises to end the work."""


class _Interrupts(threading.local):
    handled = False
    deferred = False
    pending = False
    watcher: Callable[[], None] | None = None


_state = _Interrupts()


def check() -> None:
    if _state.pending:
        raise KeyboardInterrupt
    if _state.watcher:
        _state.watcher()


@contextmanager
def watching(watcher: Callable[[], None] | None) -> Iterator[None]:
    """The watcher is called before every evaluation of a kernel, in this thread."""
    before, _state.watcher = _state.watcher, watcher
    try:
        yield
    finally:
        _state.watcher = before


def _handle(*_: object) -> None:
    _state.pending = True
    if not _state.deferred:
        raise KeyboardInterrupt


@contextmanager
def interruptible(*, deferred: bool = False) -> Iterator[None]:
    """An interrupt is raised again by `check` and on leaving. If `deferred`, it is raised only there.

    A handler that the application has installed is left alone.
    """
    outermost, was_deferred = not _state.handled, _state.deferred
    if outermost:
        in_main = threading.current_thread() is threading.main_thread()
        if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
    try:
        _state.handled, _state.deferred = True, deferred
        if outermost:
            signal.signal(signal.SIGINT, _handle)
        yield
    finally:
        _state.handled, _state.deferred = not outermost, was_deferred
        if outermost:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        pending, _state.pending = _state.pending, _state.pending and not outermost
        if pending:
            raise KeyboardInterrupt from None
