"""Assembled derivatives against CasADi's derivatives of the unrolled problem."""

import casadi as ca
import numpy as np
import pytest
from scipy import optimize, sparse

from ioc_solvers import Assembly, Family, Kernel, Pattern
from ioc_solvers.compiled import Compiled
from ioc_solvers.factor import SymmetricStructure
from ioc_solvers.newton import newton, system_at
from ioc_solvers.quadratic import least_squares
from ioc_solvers.tape import SX_ARITHMETIC, Tape


def random_expression(rng, leaves, depth=3):
    if depth == 0:
        return leaves[rng.integers(len(leaves))]
    a, b = (random_expression(rng, leaves, depth - 1) for _ in range(2))
    return [a * b, a + b, ca.sin(a) - b, a / (2 + b**2), ca.tanh(a) * ca.cos(b)][rng.integers(5)]


def random_pattern(rng, size, row_count):
    width, rows, repeats = rng.integers(1, 5), rng.integers(0, 3), rng.integers(1, 6)
    x, data = ca.SX.sym("x", width), ca.SX.sym("data", 3)
    leaves = ca.vertsplit(x) + ca.vertsplit(data)
    outputs = ca.vertcat(ca.SX(0, 1), *(random_expression(rng, leaves) for _ in range(rows)))
    # Indices repeat on purpose, within a repeat and between repeats.
    picks, targets = rng.integers(size, size=(repeats, width)), rng.integers(row_count, size=(repeats, rows))
    return Pattern(
        Kernel(x, data, random_expression(rng, leaves), outputs), picks, rng.normal(size=(repeats, 1)), targets
    )


@pytest.mark.parametrize("seed", range(25))
def test_assembly_agrees_with_plain_casadi(seed):
    rng = np.random.default_rng(seed)
    size, row_count = 7, 4
    assembly = Assembly([random_pattern(rng, size, row_count) for _ in range(3)], size, row_count)
    x, p, multipliers = ca.SX.sym("x", size), ca.SX.sym("p", 2), ca.SX.sym("m", row_count)
    cost, rows = ca.SX(0), ca.SX.zeros(row_count)
    for pattern in assembly.patterns:
        for picks, data, targets in zip(pattern.variables, pattern.data, pattern.rows):
            term, values = pattern.kernel.values.function(x[picks.tolist()], ca.vertcat(p, data))
            cost += term
            for k, target in enumerate(targets):
                rows[int(target)] += values[k]
    conditions = ca.vertcat(ca.gradient(cost + ca.dot(multipliers, rows), x), rows)
    hessian = ca.hessian(cost + ca.dot(multipliers, rows), x)[0]
    outputs = [cost, rows, ca.gradient(cost, x), ca.jacobian(rows, x), ca.triu(hessian), ca.jacobian(conditions, p)]
    plain = ca.Function("plain", [x, p, multipliers], outputs)

    points = [rng.normal(size=(3, width)) for width in (size, 2, row_count)]
    ours, mixed = assembly.derivatives(*points), assembly.by_parameters(*points, 2)
    for k in range(3):
        matrices = [
            sparse.coo_array((values[k], (where.rows, where.columns)), shape=(height, size)).toarray()
            for values, where, height in [
                (ours.jacobian, assembly.jacobian, row_count),
                (ours.hessian, assembly.hessian, size),
            ]
        ]
        found = [ours.cost[k], ours.rows[k], ours.gradient[k], *matrices, mixed[k].T]
        for value, expected in zip(found, plain(*(point[k] for point in points))):
            np.testing.assert_allclose(np.ravel(value), expected.full().ravel(), atol=1e-11)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("count", [7, 1500, 5001])
def test_every_way_of_evaluating_agrees_with_casadi(seed, count):
    rng = np.random.default_rng(seed)
    x, y = ca.SX.sym("x", 3), ca.SX.sym("y", 2)
    first = random_expression(rng, ca.vertsplit(ca.vertcat(x, y)), 5)
    odd = [
        ca.if_else(x[0] > 0, 2 * x[1], ca.sqrt(-x[0])),
        ca.fmax(x[0], 1) ** y[0],
        ca.erf(x[0]) if seed == 0 else 1 / y[1],
    ]
    compiled = Compiled(
        [x, y], [ca.vertcat(first, x[1], 2.5, first, *odd), ca.jacobian(ca.vertcat(*odd, first), x).nz[:]]
    )
    points = [rng.normal(size=(count, 3)), rng.normal(size=(count, 2))]
    for found, expected in zip(compiled(*points), compiled.function(*(values.T for values in points))):
        np.testing.assert_allclose(found, expected.full().T, rtol=1e-9, atol=1e-12)


def family_of(x, p, cost, rows, inequality):
    size, count = x.numel(), rows.numel()
    pattern = Pattern(Kernel(x, p, cost, rows), np.arange(size)[None], np.zeros((1, 0)), np.arange(count)[None])
    return Family(Assembly([pattern], size, count), np.array(inequality), np.full(size, -np.inf), np.full(size, np.inf))


@pytest.mark.parametrize("size", [5, 300])
def test_newton_projects_on_the_simplex(size):
    x, p = ca.SX.sym("x", size), ca.SX.sym("p", size)
    family = family_of(x, p, ca.sumsqr(x - p), ca.vertcat(ca.sum1(x) - 1, -x), [False] + [True] * size)
    points = np.random.default_rng(0).normal(size=(20, size))
    result = newton(family, np.ones(size), points, family.start(np.zeros_like(points)))
    assert result.solved.all()
    for point, found in zip(points, result.iterates.x):
        level = optimize.brentq(lambda t, point=point: np.maximum(point - t, 0).sum() - 1, -9, 9, xtol=1e-14)
        np.testing.assert_allclose(found, np.maximum(point - level, 0), atol=1e-9)


@pytest.mark.parametrize("size", [3, 250])
def test_curvature_tells_minima_from_saddles_and_flats(size):
    x, p = ca.SX.sym("x", size), ca.SX.sym("p", size)
    family = family_of(x, p, ca.dot(p, x**2), ca.sum1(x), [False])
    weights = np.ones((4, size))
    weights[1, 0] = -0.5 / size  # concave, but not along the constraint
    weights[2, 0] = -2.0
    weights[3, :2] = 0.0
    start = family.start(np.zeros((4, size)))
    assert system_at(family, np.ones(size), weights, start).curvature(start.active).tolist() == [1, 1, -1, 0]


@pytest.mark.parametrize("seed", range(10))
def test_least_squares_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(12, 6)), rng.normal(size=12)
    lower, upper = np.full(6, -0.1), np.full(6, 0.2)
    expected = optimize.lsq_linear(design, target, (lower, upper), method="bvls").x
    np.testing.assert_allclose(least_squares(design, target, np.eye(6), lower, upper), expected, atol=1e-10)
    rows = np.vstack([np.eye(6), np.ones(6)])
    assert least_squares(design, target, rows, np.append(lower, 9), np.append(upper, 9)) is None


@pytest.mark.parametrize("seed", range(5))
def test_tape_replays_a_graph(seed):
    rng = np.random.default_rng(seed)
    x = ca.SX.sym("x", 3)
    outputs = ca.vertcat(random_expression(rng, ca.vertsplit(x), 5), ca.if_else(x[0] > 0, x[1], 2.5), 1.5)
    replayed = ca.vertcat(*Tape.record(x, outputs).replay(ca.vertsplit(x), SX_ARITHMETIC))
    expected, found = ca.Function("both", [x], [outputs, replayed])(rng.normal(size=3))
    np.testing.assert_array_equal(found.full(), expected.full())


@pytest.mark.parametrize("seed", range(6))
def test_hubs_leave_the_band_narrow_and_the_answers_right(seed):
    random = np.random.default_rng(seed)
    size, hubs = 200, random.choice(200, 1 + seed % 3, replace=False)
    pattern = np.abs(np.subtract.outer(range(size), range(size))) <= 3
    pattern[hubs] = pattern[:, hubs] = True
    rows, columns = np.nonzero(np.triu(pattern))
    matrices = np.triu(pattern * random.normal(size=(4, size, size)))
    matrices += np.triu(matrices, 1).transpose(0, 2, 1)
    least = np.linalg.eigvalsh(matrices)[:, :1, None]
    matrices -= (least + np.array([-0.01, 0.01, 12, -3])[:, None, None]) * np.eye(size)
    structure, sides = SymmetricStructure(rows, columns, np.arange(size)), random.normal(size=(4, 2, size))
    solution = structure.factor(matrices[:, rows, columns])(sides)
    np.testing.assert_allclose(solution @ matrices, sides, atol=1e-7)
    assert structure.has_inertia(matrices[:, rows, columns], 0).tolist() == [True, False, False, True]
    assert structure._stretched[0].bandwidth < 25
