"""Inverse linear programs on data from SciPy: random ones under noise, and bids on a congested grid."""

import warnings

import casadi as ca
import numpy as np
import pandas as pd
from scipy.optimize import linprog

import ioc_models as ioc
from studies import output
from studies.problems import noisy


class RandomProgram:
    """Minimise a weighted sum of linear costs in a random polytope. The first cost and the limits change by row."""

    def __init__(self, seed):
        random = self.random = np.random.default_rng(seed)
        size, limits, costs = random.integers(5, 13), random.integers(3, 8), random.integers(2, 6)
        self.matrix, self.costs = random.uniform(0, 1, (limits, size)), random.normal(-0.5, 1, (costs, size))
        self.truth = pd.Series(random.dirichlet(np.full(costs + 1, 3.0)), [f"w{k}" for k in range(costs + 1)])
        self.x, self.prices, self.limits = ([f"{c}{k}" for k in range(n)] for c, n in zip("xpb", (size, size, limits)))

    def model(self):
        m = ioc.Static()
        x = m.variable(self.x, 0, 1)
        m.subject_to(ca.DM(self.matrix) @ x <= m.given(self.limits))
        terms = [ca.dot(m.given(self.prices), x), *ca.vertsplit(ca.DM(self.costs) @ x)]
        m.minimize(m.weighted(dict(zip(self.truth.index, terms))))
        return m

    def rows(self, count):
        rows = []
        for _ in range(count):
            prices = self.random.normal(0, 1, len(self.x))
            limits = self.matrix.sum(axis=1) * self.random.uniform(0.2, 0.5, len(self.limits))
            cost = self.truth.to_numpy() @ np.vstack([prices, self.costs])
            rows.append([*linprog(cost, self.matrix, limits, bounds=(0, 1)).x, *prices, *limits])
        return pd.DataFrame(rows, columns=self.x + self.prices + self.limits)


def score(seed):
    program = RandomProgram(seed)
    model, clean, new, x = program.model(), program.rows(40), program.rows(50), program.x
    data = noisy(clean, x, 0.02, seed)
    fit, exact = ioc.fit(model, data), ioc.fit(model, clean)
    spread = data[x].std().where(lambda spread: spread > 0, 1.0)
    losses = [(((each[x] - data[x]) / spread) ** 2).to_numpy().sum() for each in (fit.predict(data), clean)]
    with warnings.catch_warnings(action="ignore", category=ioc.TrustWarning):
        predicted = exact.predict(new)
    ranges = [each.intervals() for each in (exact, fit)]
    held = [program.truth.between(each["lower"] - 1e-9, each["upper"] + 1e-9).all() for each in ranges]
    return {
        "within 15% of the truth's loss": losses[0] <= 1.15 * losses[1],
        "ranges hold the truth, exact": held[0],
        "ranges hold the truth, noisy": held[1],
        "flagged predictions": len(predicted.attrs["ambiguous"]) / len(new),
        "wrong unflagged predictions": ((predicted[x] - new[x]).abs() > 1e-6).any(axis=1).mean(),
    }


# A ring of four buses with equal reactances. A row is the flow on one line for a unit sent from each bus to bus 0.
SHIFTS = np.array([[0, -3, -2, -1], [0, 1, -2, -1], [0, 1, 2, -1], [0, 1, 2, 3]]) / 4
LINES, CAPACITY = np.array([45.0, 30, 60, 50]), np.array([120.0, 80, 70, 60])
BIDS = {"bid1": 26.0, "bid2": 33.0, "bid3": 41.0}  # that of bus 0 follows the price of fuel
POWER, LOADS, PRICES = ([f"{name}{k}" for k in range(4)] for name in ("power", "load", "price"))


def market():
    m = ioc.Static()
    power, load = m.variable(POWER, 0, CAPACITY), m.given(LOADS)
    flows = ca.DM(SHIFTS) @ (power - load)
    m.subject_to(ca.sum1(power) == ca.sum1(load), "balance")
    m.subject_to(flows <= LINES, "forward")
    m.subject_to(-flows <= LINES, "back")
    m.output(PRICES, m.multiplier("balance") - ca.DM(SHIFTS.T) @ (m.multiplier("forward") - m.multiplier("back")))
    m.minimize(ca.dot(ca.vertcat(m.given("fuel"), m.unknown(list(BIDS), lower=0)), power))
    return m


def market_days(random, count=40, bids=BIDS):
    """A nodal price is taken as what one more unit of load there costs."""

    def dispatch(load, fuel):
        limits = np.concatenate([LINES + SHIFTS @ load, LINES - SHIFTS @ load])
        bounds = [(0, most) for most in CAPACITY]
        return linprog(
            [fuel, *bids.values()], np.vstack([SHIFTS, -SHIFTS]), limits, np.ones((1, 4)), [load.sum()], bounds
        )

    rows = []
    for _ in range(count):
        load, fuel = np.array([20, 40, 60, 50]) * random.uniform(0.5, 1.3, 4), random.uniform(15, 30)
        best = dispatch(load, fuel)
        prices = [(dispatch(load + step, fuel).fun - best.fun) / 1e-4 for step in 1e-4 * np.eye(4)]
        rows.append([*best.x, *np.round(prices, 6), *load, fuel])
    return pd.DataFrame(rows, columns=[*POWER, *PRICES, *LOADS, "fuel"])


def main():
    options = output.arguments(__doc__, "programs", runs=(100, "random programs"))
    output.table(pd.DataFrame(map(score, range(options.runs))).mean().to_frame("share"), options.out, "random programs")
    days = noisy(market_days(np.random.default_rng(0)), POWER + PRICES, 0.02, 0)
    tables = {"dispatch alone": days.drop(columns=PRICES), "with prices": days}
    ranges = pd.concat({name: ioc.fit(market(), table).intervals() for name, table in tables.items()}, axis=1)
    output.table(ranges, options.out, "bids")
    print("The true bids:", BIDS)


if __name__ == "__main__":
    main()
