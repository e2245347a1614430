"""The pieces of a trial's duration that collocation works on, and the polynomials within each."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import casadi as ca
import numpy as np
from numpy.polynomial import legendre

from ioc_models.declaration.record import stack
from ioc_solvers import Array

_FIRST_PIECES = 8
_APART = 1e-9  # phases closer than this are one


class Lagrange:
    """The polynomials that are one at one of these places in [0, 1], and zero at the others."""

    def __init__(self, places: Array) -> None:
        self.places = places
        self.series = np.linalg.inv(legendre.legvander(2 * places - 1, len(places) - 1))  # a column for each

    def at(self, places: Array, order: int = 0) -> Array:
        series = legendre.legder(self.series, order, scl=2)
        values = legendre.legvander(2 * places - 1, len(series) - 1) @ series
        return np.asarray(np.where(np.abs(values) < 1e-11, 0.0, values))

    def symbolic(self, place: ca.SX) -> ca.SX:
        others = (np.delete(self.places, k).tolist() for k in range(len(self.places)))
        return stack(
            math.prod(((place - other) / (own - other) for other in rest), start=ca.SX(1))
            for own, rest in zip(self.places.tolist(), others)
        )


@dataclass(frozen=True, eq=False)
class Radau:
    """Radau IIA, which damps stiff modes. States are known at a piece's start too, and inputs at its points alone."""

    states: Lagrange
    inputs: Lagrange

    @property
    def weights(self) -> Array:
        return np.asarray(self.inputs.series[0])

    @staticmethod
    @cache
    def of(degree: int) -> Radau:
        points = (legendre.legroots([0] * (degree - 1) + [-1, 1]).real + 1) / 2
        points[-1] = 1.0
        return Radau(Lagrange(np.append(0.0, points)), Lagrange(points))


@dataclass(frozen=True)
class Mesh:
    """`breaks` are phases from 0 to 1. With `holds`, the controls are constant over that many equal stretches."""

    breaks: tuple[float, ...]
    degree: int
    holds: int = 0

    @staticmethod
    def even(pieces: int, degree: int, phases: list[float], *, hold: bool) -> Mesh:
        """Equal pieces, which also break at `phases`, since a costate jumps where the model samples a state."""
        breaks = np.linspace(0, 1, pieces + 1)
        added = [phase for phase in phases if np.abs(breaks - phase).min() > _APART]
        return Mesh(tuple(np.union1d(breaks, added).tolist()), degree, pieces * hold)

    @staticmethod
    def first(degree: int, phases: list[float], pieces: int = 0) -> Mesh:
        """To be refined. A break near one of `phases` moves there."""
        breaks = np.linspace(0, 1, (pieces := max(pieces, _FIRST_PIECES)) + 1)
        near = np.abs(breaks[:, None] - phases).min(axis=1, initial=1) < 0.3 / pieces
        return Mesh(tuple(np.union1d(breaks[~near], [0.0, *phases, 1.0]).tolist()), degree)

    def __len__(self) -> int:
        return len(self.breaks) - 1

    def __str__(self) -> str:
        return f"{len(self)} pieces of degree {self.degree}" + f", with {self.holds} held steps" * bool(self.holds)

    @cached_property
    def starts(self) -> Array:
        return np.array(self.breaks[:-1])

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.breaks)

    @cached_property
    def stretches(self) -> Array:
        """For each piece, the stretch that its controls are held over."""
        return np.asarray(np.floor((self.starts + self.lengths / 2) * self.holds), int)

    def place(self, phases: Array, early: float) -> tuple[Array, Array]:
        """Each phase's piece, and its place there. At a break that is the earlier piece, unless a new hold begins."""
        pieces = np.searchsorted(self.starts, phases - _APART).clip(1) - 1
        if self.holds:
            stretch = np.floor(phases * self.holds + early).clip(0, self.holds - 1)
            pieces = np.maximum(pieces, np.searchsorted(self.stretches, stretch))
        return pieces, (phases - self.starts[pieces]) / self.lengths[pieces]

    def split(self, parts: Array) -> Mesh:
        """With each piece in this many equal parts."""
        within = np.arange(parts.sum()) - (parts.cumsum() - parts).repeat(parts)
        starts = self.starts.repeat(parts) + within * (self.lengths / parts).repeat(parts)
        return replace(self, breaks=(*starts.tolist(), 1.0))
