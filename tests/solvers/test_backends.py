"""One conformance suite for every back end."""

import os
import signal
import sys
import threading
from dataclasses import replace

import casadi as ca
import numpy as np
import pytest

from ioc_solvers import Assembly, CasadiSolver, Cyipopt, Ipopt, Iterate, Kernel, Nlp, Pattern, PyomoSolver, SolverError
from ioc_solvers.backends.scaled import ScaledNlp
from tests.conftest import back_end


def nlp_of(x, cost, rows, lower, upper, row_lower, row_upper, scale=1.0):
    size, count = x.numel(), rows.numel()
    pattern = Pattern(
        Kernel(x, ca.SX(0, 1), cost, rows), np.arange(size)[None], np.zeros((1, 0)), np.arange(count)[None]
    )
    bounds = [np.array(values, float) for values in (lower, upper, row_lower, row_upper)]
    return Nlp(Assembly([pattern], size, count), *bounds, np.full(size, scale), np.full(count, scale**2), scale**3)


def hock_schittkowski_71(scale=1.0):
    x = ca.SX.sym("x", 4)
    cost = x[0] * x[3] * ca.sum1(x[:3]) + x[2]
    rows = ca.vertcat(x[0] * x[1] * x[2] * x[3], ca.sumsqr(x))
    return nlp_of(x, cost, rows, [1] * 4, [5] * 4, [25, 40], [np.inf, 40], scale)


START = Iterate(np.array([1.0, 5, 5, 1]))
OPTIMUM = [1.0, 4.74299963, 3.82114998, 1.37940829]


@pytest.mark.parametrize("scale", [1.0, 3.0])
def test_solution_and_multiplier_signs(any_solver, scale):
    solution = any_solver().solve(hock_schittkowski_71(scale), START)
    assert solution.status == "solved"
    assert solution.iterations > 3
    assert solution.cost == pytest.approx(17.0140173)
    np.testing.assert_allclose(solution.iterate.x, OPTIMUM, atol=1e-6)
    np.testing.assert_allclose(solution.iterate.multipliers, [-0.55229366, 0.16146856], atol=1e-6)
    np.testing.assert_allclose(solution.iterate.bound_multipliers, [-1.08787121, 0, 0, 0], atol=1e-6)
    assert "ipopt" in solution.solver.lower()


def test_upper_bounds_have_positive_multipliers(any_solver):
    x = ca.SX.sym("x", 2)
    nlp = nlp_of(x, ca.sumsqr(x - 3), x[1], [-np.inf] * 2, [1, np.inf], [-np.inf], [2])
    solution = any_solver().solve(nlp, Iterate(np.zeros(2)))
    np.testing.assert_allclose(solution.iterate.bound_multipliers, [4, 0], atol=1e-6)
    np.testing.assert_allclose(solution.iterate.multipliers, [2], atol=1e-6)
    assert any_solver().solve(nlp, solution.iterate).iterations <= 2


def test_warm_start(any_solver):
    nlp = hock_schittkowski_71(2.0)
    cold = any_solver().solve(nlp, START)
    warm = any_solver().solve(nlp, cold.iterate)
    assert warm.status == "solved"
    assert warm.iterations <= 2


def test_iteration_limit_returns_the_last_iterate(any_solver):
    solution = any_solver(max_iter=2).solve(hock_schittkowski_71(), START)
    assert (solution.status, solution.iterations) == ("limit", 2)
    assert not np.allclose(solution.iterate.x, START.x)


def test_infeasible(any_solver):
    nlp = replace(hock_schittkowski_71(), row_lower=np.array([700.0, 40]))
    assert any_solver().solve(nlp, START).status == "infeasible"


@pytest.mark.parametrize("option", [{"max_itre": 5}, {"mu_strategy": "adaptiv"}])
def test_misspelt_option(any_solver, option):
    with pytest.raises(SolverError, match=next(iter(option))):
        any_solver(**option).solve(hock_schittkowski_71(), START)


def test_whole_number_for_a_real_option(any_solver):
    assert any_solver(max_cpu_time=100).solve(hock_schittkowski_71(), START).status == "solved"


def test_nothing_is_printed(any_solver, capfd):
    any_solver().solve(hock_schittkowski_71(), START)
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c(any_solver, interruptible):
    x = ca.SX.sym("x")
    endless = nlp_of(x, ca.fabs(x) + ca.exp(x / 9), ca.SX(0, 1), [-np.inf], [np.inf], [], [])
    solver = any_solver(
        max_iter=10**8, acceptable_iter=0, tiny_step_tol=0.0, max_wall_time=30.0, accept_every_trial_step="yes"
    )
    solver.options["max_iter"], rest = 1, solver.options["max_iter"]
    solver.solve(endless, Iterate(np.array([0.3])))  # imports are done before the clock runs
    solver.options["max_iter"] = rest
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            solver.solve(endless, Iterate(np.array([0.3])))
    finally:
        timer.cancel()


@pytest.mark.parametrize("scale", [1.0, 3.0])
@pytest.mark.parametrize("name", ["sqpmethod", "qrsqp", "fatrop", "uno", "sleqp", "bonmin", "alpaqa"])
def test_other_casadi_solvers(name, scale, capfd):
    seen, near = [], Iterate(np.array([1.1, 4.7, 3.8, 1.4]))
    solution = CasadiSolver(name).solve(replace(hock_schittkowski_71(scale), observer=seen.append), near)
    assert name not in ("sqpmethod", "uno", "sleqp") or seen[-1].stationarity < 1e-3
    assert solution.status == "solved"
    np.testing.assert_allclose(solution.iterate.x, OPTIMUM, atol=1e-3 if name == "alpaqa" else 1e-5)
    if name != "bonmin":  # it returns no multipliers
        np.testing.assert_allclose(solution.iterate.multipliers, [-0.55229366, 0.16146856], atol=1e-3)
    assert name in ("qrsqp", "sleqp", "bonmin") or capfd.readouterr() == ("", "")
    infeasible = replace(hock_schittkowski_71(), row_lower=np.array([700.0, 40]))
    assert name == "alpaqa" or CasadiSolver(name).solve(infeasible, START).status != "solved"


def test_every_iteration_is_shown_and_counted(any_solver):
    seen = []
    solution = any_solver(max_iter=np.int64(50)).solve(replace(hock_schittkowski_71(2.0), observer=seen.append), START)
    assert len(seen) == solution.iterations + 1
    assert seen[-1].cost == pytest.approx(solution.cost)
    assert seen[-1].stationarity < 1e-8 < seen[0].stationarity
    assert solution.kkt_error < 1e-8
    assert min(solution.evaluations) >= solution.iterations


def test_a_linear_solver_that_is_missing(any_solver):
    with pytest.raises(SolverError):
        any_solver(linear_solver="pardiso", pardisolib="absent").solve(hock_schittkowski_71(), START)


@pytest.mark.parametrize("name", ["ipopt_v2", "appsi_ipopt"])
def test_pyomos_other_interfaces(name):
    solution = back_end("PyomoSolver")(name).solve(hock_schittkowski_71(), START)
    assert (solution.status, solution.iterations > 3) == ("solved", True)
    np.testing.assert_allclose(solution.iterate.x, OPTIMUM, atol=1e-6)
    with pytest.raises(SolverError):
        PyomoSolver(name, max_itr=3).solve(hock_schittkowski_71(), START)


def test_a_casadi_solver_that_is_missing():
    with pytest.raises(SolverError, match="nonesuch"):
        CasadiSolver("nonesuch").solve(hock_schittkowski_71(), START)


def test_missing_back_ends_say_how_to_get_them(monkeypatch):
    monkeypatch.setitem(sys.modules, "cyipopt", None)
    with pytest.raises(SolverError, match="install_cyipopt"):
        Cyipopt().solve(hock_schittkowski_71(), START)
    with pytest.raises(SolverError, match="conda-forge"):
        PyomoSolver("ipopt", executable="no-such-program").solve(hock_schittkowski_71(), START)


@pytest.mark.parametrize("cost_factor", [0.0, 0.3, 1.0])
def test_the_hessian_weighs_the_cost_as_asked(cost_factor):
    problem = ScaledNlp(hock_schittkowski_71(2.0))
    x, multipliers, (rows, columns) = START.x / 2, np.array([0.7, -1.1]), problem.jacobianstructure()

    def slopes(x):
        return cost_factor * problem.gradient(x) + np.bincount(columns, problem.jacobian(x) * multipliers[rows])

    expected = np.array([(slopes(x + step) - slopes(x - step)) / 2e-5 for step in 1e-5 * np.eye(4)])
    found = problem.hessian(x, multipliers, cost_factor)
    np.testing.assert_allclose(found, expected[problem.hessianstructure()], atol=1e-7)


@pytest.mark.parametrize(("first", "steps"), [(1.0, False), (1.001, True)])
def test_only_an_optimal_start_goes_without_second_derivatives(first, steps, monkeypatch):
    x, asked, hessian = ca.SX.sym("x", 2), [], ScaledNlp.hessian
    monkeypatch.setattr(ScaledNlp, "hessian", lambda *arguments: asked.append(1) or hessian(*arguments))
    nlp = nlp_of(x, ca.sumsqr(x), ca.sum1(x), [-np.inf] * 2, [np.inf] * 2, [2], [2])
    point = np.array([first, 2 - first])
    start = Iterate(point, np.array([-2.0]), np.zeros(2), nlp.assembly.derivatives(point[None], np.zeros((1, 0))))
    solution = Ipopt().solve(nlp, start)
    assert (solution.status, bool(asked), solution.iterations > 0) == ("solved", steps, steps)
    np.testing.assert_allclose(solution.iterate.x, 1, atol=1e-10)


def test_ipopt_has_one_name():
    with pytest.raises(SolverError, match=r"ioc\.Ipopt"):
        CasadiSolver("ipopt")
