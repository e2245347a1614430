"""Every operation of the Pyomo export against CasADi's, on constants and on variables."""

import itertools

import casadi as ca
import numpy as np
import pyomo.environ as pyo
import pytest

from ioc_solvers import Iterate
from ioc_solvers.backends.pyomo_arithmetic import ARITHMETIC, nameable
from ioc_solvers.tape import BINARY, SX_ARITHMETIC, UNARY, Tape, UnsupportedOperationError
from tests.conftest import back_end
from tests.solvers.test_backends import nlp_of

EDGES = [0.0, 1.0, -1.0, 0.5, -2.0]
ABSENT = {"erf", "erfinv", "floor", "ceil", "fmod", "remainder"}


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_an_operation(name):
    model, count = pyo.ConcreteModel(), 1 + (name in BINARY)
    model.x = pyo.Var(range(count))
    large = [1e20, -1e20] if name in ("fmin", "fmax", "atan2", "hypot") else []
    numbers = EDGES + large + np.random.default_rng(0).normal(0, 2, 4).tolist()
    for point in itertools.product(numbers, repeat=count):
        expected = float(SX_ARITHMETIC[name](*map(ca.SX, point)))
        np.testing.assert_allclose(ARITHMETIC[name](*point), expected, rtol=1e-15)
        for variable, value in zip(model.x.values(), point):
            variable.value = value
        if name in ABSENT:
            with pytest.raises(UnsupportedOperationError):
                ARITHMETIC[name](*model.x.values())
        elif np.isfinite(expected):
            for free in {(0,), (count - 1,), tuple(range(count))}:
                operands = [model.x[k] if k in free else point[k] for k in range(count)]
                assert pyo.value(ARITHMETIC[name](*operands)) == pytest.approx(expected, rel=1e-9, abs=1e-12)


def test_what_a_guard_protects_is_not_evaluated_outside_it():
    x = ca.SX.sym("x")
    logarithm, sine = ca.log(x), ca.sin(x)
    tape = Tape.record(x, ca.if_else(x > 0, logarithm * sine + logarithm + sine, 0))
    assert [step[0] for step, named in zip(tape.steps, nameable(tape)) if named] == ["input", "sin"]


@pytest.mark.parametrize("name", ["fmin", "fmax", "atan2", "copysign", "if_else"])
@pytest.mark.parametrize("seed", range(3))
def test_a_branch_on_shared_expressions_solves_alike(name, seed):
    x, random = ca.SX.sym("x", 2), np.random.default_rng(seed)
    a, b = (random.normal() * (ca.dot(ca.DM(random.normal(size=2)), x) - random.normal()) for _ in range(2))
    b += 0.3 * ca.sin(x[0])
    branch = ca.if_else(a > b, a, b * b) if name == "if_else" else getattr(ca, name)(a, b)
    cost = 20 * ca.sumsqr(x - 1) + 0.1 * branch * (a + b + branch) + a * b
    nlp, start = nlp_of(x, cost, ca.SX(0, 1), [-9] * 2, [9] * 2, [], []), Iterate(np.ones(2))
    found, expected = (back_end(kind)().solve(nlp, start).iterate.x for kind in ("PyomoSolver", "Ipopt"))
    np.testing.assert_allclose(found, expected, atol=1e-6)
