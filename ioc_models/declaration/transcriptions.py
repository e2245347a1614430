"""The ways in which a trajectory becomes finitely many numbers."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from ioc_models import caps
from ioc_models.errors import ModelError


@dataclass(frozen=True)
class Shooting:
    """Multiple shooting on equal steps, with controls held constant over each step.

    Euler steps are the agent's own model. Under RK4 a fit also tries continuous time, unless `hold` says that the agent
    really holds its controls.
    """

    steps: int = 30
    integrator: Literal["rk4", "euler"] = "rk4"
    hold: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", caps.whole_number("steps", self.steps, 1, caps.STEPS))
        object.__setattr__(self, "hold", bool(self.hold))
        if self.integrator not in ("rk4", "euler"):
            raise ModelError(f'integrator must be "rk4" or "euler", not {self.integrator!r}.')


@dataclass(frozen=True)
class Collocation:
    """Radau collocation, with `degree` points in each piece. Without `pieces`, the mesh refines itself.

    With `hold`, the agent holds its controls over each piece, and only the integration is refined.
    """

    pieces: int | None = None
    degree: int = 4
    hold: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", caps.whole_number("degree", self.degree, 2, 9))
        object.__setattr__(self, "hold", bool(self.hold))
        if self.pieces is not None:
            object.__setattr__(self, "pieces", caps.whole_number("pieces", self.pieces, 1, caps.PIECES))
        elif self.hold:
            raise ModelError("hold=True needs pieces: the number of times that the agent sets its controls.")


@dataclass(frozen=True)
class Discrete:
    """The agent acts in steps of this length. With `horizon`, it plans that many at each and applies the first."""

    step: float
    horizon: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.step, bool) or not isinstance(self.step, Real) or not 0 < self.step < math.inf:
            raise ModelError(f"step must be a positive length of time, not {self.step!r}.")
        object.__setattr__(self, "step", float(self.step))
        if self.horizon is not None:
            object.__setattr__(self, "horizon", caps.whole_number("horizon", self.horizon, 1, caps.STEPS))


@dataclass(frozen=True)
class PolynomialPath:
    """Each path is one polynomial. Integrals and constraints use `nodes` Gauss-Legendre points."""

    degree: int
    nodes: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", caps.whole_number("degree", self.degree, 1, caps.PATH_DEGREE))
        nodes = max(32, 3 * self.degree) if self.nodes is None else self.nodes
        object.__setattr__(self, "nodes", caps.whole_number("nodes", nodes, self.degree + 1, caps.QUADRATURE_NODES))


@dataclass(frozen=True)
class BSplinePath:
    """Each path is a spline of equal pieces, for movements too long for one polynomial."""

    pieces: int
    degree: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "pieces", caps.whole_number("pieces", self.pieces, 1, caps.SPLINE_PIECES))
        object.__setattr__(self, "degree", caps.whole_number("degree", self.degree, 1, 9))


# No `type` statement, since isinstance takes it.
Transcription = Collocation | Shooting | Discrete | PolynomialPath | BSplinePath
TRANSCRIPTIONS: dict[str, type[Transcription]] = {kind.__name__: kind for kind in get_args(Transcription)}
