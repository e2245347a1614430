"""Descents from several starts at once, in forked processes.

Threads would not do, since LAPACK holds the interpreter's lock. A new process would have to import the libraries and
differentiate the model again, which takes longer than most descents.
"""

import contextlib
import itertools
import multiprocessing
import sys
from collections.abc import Generator, Iterable
from dataclasses import replace
from multiprocessing.connection import Connection

from ioc_models.outer.continuation import Attempt
from ioc_models.problem.inverse import InnerState, Point
from ioc_models.starts.rule import Proposal, SearchState


def descended(search: SearchState, start: Proposal) -> Attempt:
    return start.way.descend(start.problem, start.point, search.incumbent.descent if search.incumbent else None)


def _send(pipe: Connection, search: SearchState, start: Proposal) -> None:
    """Only arrays travel. After an error nothing does, and the parent meets it when it repeats the descent."""
    with contextlib.suppress(Exception, KeyboardInterrupt):
        attempt = descended(search, start)
        here = attempt.descent.here
        plain = Point(
            here.values, [InnerState(state.parameters, state.iterates, state.solved) for state in here.states]
        )
        scales = [batch.owner_scale for batch in attempt.problem.batches]
        pipe.send((scales, replace(attempt.descent, here=plain, model=None)))


def _received(pipe: Connection, search: SearchState, start: Proposal) -> Attempt:
    try:
        scales, descent = pipe.recv()
    except EOFError, OSError:
        return descended(search, start)
    batches = [replace(batch, owner_scale=scale) for batch, scale in zip(start.problem.batches, scales)]
    return Attempt(replace(start.problem, batches=batches), descent)


def _forked(stack: contextlib.ExitStack, search: SearchState, start: Proposal) -> Connection:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    with writer:
        process = context.Process(target=_send, args=(writer, search, start), daemon=True)
        process.start()
    for end in (reader.close, process.join, process.kill):  # run in reverse
        stack.callback(end)
    return reader


def descents(search: SearchState, starts: Iterable[Proposal], workers: int) -> Generator[tuple[Proposal, Attempt]]:
    """In the order of the starts. Closing it ends those that still run."""
    for first, *others in itertools.batched(starts, workers if sys.platform == "linux" else 1, strict=False):
        with contextlib.ExitStack() as stack:
            pipes = [_forked(stack, search, start) for start in others]
            yield first, descended(search, first)
            for start, pipe in zip(others, pipes):
                yield start, _received(pipe, search, start)
