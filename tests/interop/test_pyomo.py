"""Pyomo models in and out, and the methods on every back end."""

import io

import casadi as ca
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo import dae, mpec

import ioc_models as ioc
from studies import force_sharing
from studies.arms import two_bar, two_bar_recording, with_noise
from studies.problems import OSCILLATOR, noisy
from tests.conftest import back_end
from tests.models import SHARES, approaches, assert_recovers, point_mass, shared_forces, squares

PRICES, CAPACITIES, POWER = (
    {"price[1]": 10, "price[2]": 12, "price[3]": 15},
    {1: 4, 2: 5, 3: 9},
    [f"power[{g}]" for g in (1, 2, 3)],
)


def dispatch():
    m = pyo.ConcreteModel()
    m.units = pyo.RangeSet(3)
    m.price = pyo.Param([2, 3], mutable=True, initialize=1, within=pyo.NonNegativeReals)
    m.capacity = pyo.Param(m.units, mutable=True, initialize=CAPACITIES)
    m.demand = pyo.Param(mutable=True)
    m.power = pyo.Var(m.units, bounds=lambda m, g: (0, m.capacity[g]))
    m.unused, m.base = pyo.Var(), pyo.Var(initialize=10)
    m.base.fix()
    m.grid = pyo.Block()
    m.grid.supply = pyo.Expression(expr=sum(m.power.values()))
    m.grid.balance = pyo.Constraint(expr=m.grid.supply == m.demand)
    m.grid.line = pyo.Constraint(expr=(-1, m.power[2] - m.power[3], 4))
    m.grid.off = pyo.Constraint(expr=m.power[1] == 0)
    m.grid.off.deactivate()
    prices = {1: m.base, 2: m.price[2], 3: m.price[3]}
    m.profit = pyo.Objective(
        expr=-sum(prices[g] * m.power[g] + 0.5 * m.power[g] ** 2 for g in m.units), sense=pyo.maximize
    )
    return m


def native_dispatch():
    m = ioc.Static()
    power = m.variable(POWER, lower=0, upper=list(CAPACITIES.values()))
    m.subject_to([ca.sum1(power) == m.given("demand"), power[1] - power[2] >= -1, power[1] - power[2] <= 4])
    m.minimize(ca.dot(ca.vertcat(10, m.unknown(["price[2]", "price[3]"], lower=0)), power) + 0.5 * ca.sumsqr(power))
    return m


def printed(model):
    text = io.StringIO()
    model.pprint(text)
    return text.getvalue()


@pytest.mark.parametrize("method", [None, ioc.KKTResidual(), ioc.OneLevel(), ioc.Bilevel(), ioc.ANIO(), ioc.NOP()])
def test_dispatch_agrees_with_our_own_declaration(method):
    source = dispatch()
    before = printed(source)
    imported = ioc.from_pyomo(source, unknown=[source.price], given=[source.demand])
    clean = ioc.solve(native_dispatch(), PRICES, {"demand": np.linspace(1, 14, 30)})
    assert (clean["power[1]"] > 4 - 1e-9).sum() > 5
    assert_recovers(ioc.fit(imported, clean, method), {"price[2]": 12, "price[3]": 15})
    data = with_noise(clean, POWER, 0.02, 0)
    assert_recovers(
        ioc.fit(imported, data, method, check=False),
        ioc.fit(native_dispatch(), data, method, check=False).estimates.to_dict(),
    )
    assert printed(source) == before


def controlled(scheme="FORWARD"):
    m = pyo.ConcreteModel()
    m.t = dae.ContinuousSet(bounds=(0, 1))
    m.x, m.u = pyo.Var(m.t), pyo.Var(m.t)
    m.dx = dae.DerivativeVar(m.x)
    m.w, m.drag, m.first = (pyo.Param(mutable=True, initialize=1) for _ in range(3))
    m.ode = pyo.Constraint(m.t, rule=lambda m, t: m.dx[t] == m.u[t] - m.drag * pyo.sin(m.x[t]))
    m.initial = pyo.Constraint(expr=m.x[0] == m.first)
    if scheme == "FORWARD":
        pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=10, scheme=scheme)
        m.cost = pyo.Objective(expr=sum(0.1 * (m.w * m.x[t] ** 2 + m.u[t] ** 2) for t in m.t if t < 1) + m.x[1] ** 2)
    elif scheme:
        m.effort = dae.Integral(m.t, wrt=m.t, rule=lambda m, t: m.w * m.x[t] ** 2 + m.u[t] ** 2)
        m.cost = pyo.Objective(expr=m.effort)
        pyo.TransformationFactory("dae.collocation").apply_to(m, nfe=6, ncp=3, scheme=scheme)
    return m


def test_dae_agrees_with_our_own_declaration():
    m = ioc.Trajectory(ioc.Shooting(10, "euler"), duration=1.0)
    x, u = m.state("x"), m.control("u")
    w, drag = m.unknown("w"), m.unknown("drag")
    m.dynamics(x, u - drag * ca.sin(x))
    m.subject_to(m.at_start(x) == m.given("first"))
    m.minimize(m.integral(w * x**2 + u**2) + m.at_end(x) ** 2)
    data = with_noise(ioc.solve(m, {"w": 3, "drag": 0.7}, {"first": [1.0, -2.0, 2.5]}), ["x", "u"], 0.01, 0)
    data.loc[data["time"] == 1, "u"] = np.nan
    source = controlled()
    wide = data.pivot(index="trial", columns="time", values=["x", "u"])
    wide.columns = [source.component(name)[t].name for name in "xu" for t in source.t]
    imported = ioc.from_pyomo(source, [source.w, source.drag], [source.first])
    ours = ioc.fit(m, data, noise=1)
    assert_recovers(ioc.fit(imported, wide.assign(first=[1.0, -2.0, 2.5]), noise=1), ours.estimates.to_dict())


def test_collocation_against_pyomos_own_solve():
    back_end("PyomoSolver")
    source, rows = controlled("LAGRANGE-RADAU"), []
    source.w, source.drag = 3, 0.7
    for first in (1.0, -2.0):
        source.first = first
        pyo.SolverFactory("ipopt").solve(source, options={"tol": 1e-12})
        rows.append({"first": first} | {v.name: v.value for v in source.x.values()})
    source.w, source.drag = 1, 1
    assert_recovers(
        ioc.fit(ioc.from_pyomo(source, [source.w, source.drag], [source.first]), pd.DataFrame(rows)),
        {"w": 3, "drag": 0.7},
        1e-5,
    )


def test_functions_and_units_translate():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(initialize=1.5, units=pyo.units.m)
    m.p = pyo.Param(mutable=True, initialize=1)
    y = m.x / pyo.units.m
    m.cost = pyo.Objective(
        expr=pyo.exp(-y) + abs(y) / 3 - pyo.log10(y) + pyo.Expr_if(y >= 1, m.p * y**2, 0) + pyo.atan(y) + 2**y
    )
    imported = ioc.from_pyomo(m, [m.p])
    assert float(ca.Function("f", [imported["x"], imported["p"]], [imported._cost])(1.5, 1)) == pytest.approx(
        pyo.value(m.cost)
    )


def _units(m):
    m.length, m.wait = pyo.Var(units=pyo.units.m), pyo.Var(units=pyo.units.s)
    m.mixed = pyo.Constraint(expr=m.length == m.wait)


def _external(m):
    m.black_box = pyo.ExternalFunction(lambda a: a)
    m.outside = pyo.Constraint(expr=m.black_box(m.power[1]) <= 3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: setattr(m.power[2], "domain", pyo.Integers), r"power\[2\] is an integer"),
        (lambda m: m.add_component("clock", dae.ContinuousSet(bounds=(0, 1))), "clock is not discretised"),
        (
            lambda m: m.add_component(
                "either", mpec.Complementarity(expr=mpec.complements(m.power[1] >= 0, m.power[2] >= 0))
            ),
            "either is a Complementarity",
        ),
        (_external, "external function black_box"),
        (_units, "units are inconsistent"),
        (lambda m: m.profit.deactivate(), "0 active objectives"),
        (
            lambda m: (m.del_component("price"), m.add_component("price", pyo.Param(initialize=1))),
            "price must be a Param with mutable",
        ),
    ],
)
def test_refusals(spoil, message):
    m = dispatch()
    spoil(m)
    with pytest.raises(ioc.ModelError, match=message):
        ioc.from_pyomo(m, [m.price], [m.demand])


CASES = {
    "NOP": lambda: (
        force_sharing.model(ioc.Polynomial(3)),
        noisy(force_sharing.main_points(6), force_sharing.NAMES, 0.05, 0),
        ioc.NOP(),
    ),
    "one-level": lambda: (
        OSCILLATOR.model(),
        noisy(OSCILLATOR.simulate(), OSCILLATOR.columns, 0.02, 0),
        ioc.OneLevel(),
    ),
    "projection": lambda: (two_bar(), two_bar_recording([60, -120]), ioc.Projection(starts=1)),
}


@pytest.mark.parametrize("case", CASES)
def test_same_answer_on_every_back_end(case, any_solver):
    model, data, method = CASES[case]()
    fit = ioc.fit(model, data, method, solver=any_solver())
    np.testing.assert_allclose(fit.values, ioc.fit(model, data, method).values, rtol=1e-6, atol=1e-8)
    assert {"Ipopt": "CasADi", "Cyipopt": "cyipopt", "PyomoSolver": "Pyomo"}[any_solver.__name__] in str(fit)


def test_bilevel_in_process(in_process_solver):
    model, data, method = CASES["one-level"]()
    assert_recovers(
        ioc.fit(model, data, ioc.Bilevel(), solver=in_process_solver()),
        ioc.fit(model, data, method).estimates.to_dict(),
    )


def test_the_default_uses_a_solver_that_is_named(any_solver):
    source = dispatch()
    data = ioc.solve(native_dispatch(), PRICES, {"demand": np.linspace(1, 14, 12)})
    fit = ioc.fit(ioc.from_pyomo(source, unknown=[source.price], given=[source.demand]), data, solver=any_solver())
    assert_recovers(fit, {"price[2]": 12, "price[3]": 15})
    assert fit.diagnostics.record["solver"].str.lower().str.contains("ipopt").any()


def test_bilevel_has_no_pyomo_form():
    with pytest.raises(ioc.ModelError, match="nested"):
        ioc.to_pyomo(squares(), shared_forces(), ioc.Bilevel())
    with pytest.raises(ioc.SolverError, match="nested"):
        ioc.fit(squares(), shared_forces(), ioc.Bilevel(), solver=ioc.PyomoSolver("ipopt"))


def solved(export):
    back_end("PyomoSolver")
    pyo.assert_optimal_termination(pyo.SolverFactory("ipopt").solve(export.model, options={"tol": 1e-11}))
    return export.read()


@pytest.mark.parametrize("case", [*CASES, "KKT"])
def test_export_and_read_back(case):
    model, data, method = (
        CASES[case]() if case in CASES else (squares(), shared_forces(noise=0.1), ioc.KKTResidual("declared"))
    )
    fit = solved(ioc.to_pyomo(model, data, method))
    np.testing.assert_allclose(fit.values, ioc.fit(model, data, method).values, rtol=1e-5, atol=1e-7)


def test_export_takes_added_constraints_and_losses():
    data = shared_forces(noise=0.1)
    export = ioc.to_pyomo(squares(), data, noise=0.1, loss=ioc.Huber())
    with pytest.raises(ioc.FitError, match="Solve it first"):
        export.read()
    export.model.tie = pyo.Constraint(expr=export.model.unknown["a"] == 0.21)
    tied = squares()
    tied.subject_to(tied["a"] == 0.21)
    assert_recovers(solved(export), ioc.fit(tied, data, noise=0.1, loss=ioc.Huber()).estimates.to_dict(), 1e-5)


def test_export_grows_linearly(tmp_path):
    sizes = []
    for steps in (25, 50):
        ioc.to_pyomo(point_mass(ioc.Shooting(steps)), approaches(1).iloc[[0, 5, -1]]).model.write(
            str(tmp_path / "model.nl")
        )
        sizes.append((tmp_path / "model.nl").stat().st_size)
    assert sizes[1] < 2.2 * sizes[0]


def test_one_level_agrees_with_pyomos_kkt_transformation():
    back_end("PyomoSolver")
    observed = {"a": 5.2, "b": 3.0, "c": 1.9}
    m = pyo.ConcreteModel()
    m.x, m.w = pyo.Var(list(SHARES), initialize=observed), pyo.Var(initialize=1, bounds=(0.01, None))
    m.total = pyo.Constraint(expr=sum(m.x.values()) == 10)
    m.cost = pyo.Objective(expr=m.w * m.x["a"] ** 2 + pyo.exp(m.x["b"] / 2) + m.x["c"] ** 2)
    m.w.fix()
    ours = ioc.fit(
        ioc.from_pyomo(m, [m.w]), pd.DataFrame([{f"x[{k}]": v for k, v in observed.items()}]), ioc.OneLevel(), noise=1
    )
    m.w.unfix()
    pyo.TransformationFactory("core.kkt").apply_to(m, parameterize_wrt=[m.w])
    m.distance = pyo.Objective(expr=sum((m.x[k] - v) ** 2 for k, v in observed.items()))
    pyo.SolverFactory("ipopt").solve(m, options={"tol": 1e-12})
    assert_recovers(ours, {"w": m.w.value})
