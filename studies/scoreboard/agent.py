"""Optimal demonstrations from plain CasADi, so that no recording comes from the library that is scored."""

import casadi as ca
import numpy as np
import pandas as pd

_SUBSTEPS = 4
_IPOPT = {"print_level": 0, "sb": "yes", "tol": 1e-10, "max_iter": 2000, "bound_relax_factor": 0}


def solved(opti):
    opti.solver("ipopt", {"print_time": False, "expand": True, "show_eval_warnings": False}, _IPOPT)
    return opti.solve()


class Agent:
    """One trial in continuous time, by RK4 on several steps between each two samples.

    Add constraints through `opti`, `x`, `u` and `duration`.
    `equations(x, u, t)` returns the states' rates and the running cost. Without a `duration`, the agent chooses it.
    """

    def __init__(self, states, controls, equations, intervals, duration=None):
        self.opti, self._names, steps = ca.Opti(), [*states, *controls], intervals * _SUBSTEPS
        self.x, self.u = self.opti.variable(len(states), steps + 1), self.opti.variable(len(controls), steps)
        self.duration = self.opti.variable() if duration is None else duration
        self._phases = np.linspace(0, 1, steps + 1)
        x, u, t, h = ca.SX.sym("x", len(states)), ca.SX.sym("u", len(controls)), ca.SX.sym("t"), ca.SX.sym("h")
        slope, change = ca.SX.zeros(len(states) + 1), 0
        for part, weight in ((0, 1), (0.5, 2), (0.5, 2), (1, 1)):
            slope = ca.vertcat(*equations(x + part * h * slope[:-1], u, t + part * h))
            change += weight * h / 6 * slope
        step = ca.Function("step", [x, u, t, h], [x + change[:-1], change[-1]]).map(steps)
        times = self.duration * ca.DM(self._phases[:-1]).T
        reached, costs = step(self.x[:, :-1], self.u, times, self.duration / steps)
        self.opti.subject_to(self.x[:, 1:] == reached)
        self.integral = ca.sum2(costs)

    def guess(self, variables, values):
        """A number, or evenly spaced values for each row."""
        rows, places = np.atleast_2d(values), np.linspace(0, 1, variables.shape[1])
        spread = np.array([np.interp(places, np.linspace(0, 1, len(row)), row) for row in rows])
        self.opti.set_initial(variables, np.broadcast_to(spread, variables.shape))

    def demonstrate(self, cost):
        """The minimum that IPOPT reaches. A control is the mean of the steps on either side, so the ends have none."""
        self.opti.minimize(cost)
        solution = solved(self.opti)
        x, u = (np.reshape(solution.value(each), each.shape) for each in (self.x, self.u))
        u = np.pad((u[:, 1:] + u[:, :-1]) / 2, ((0, 0), (1, 1)), constant_values=np.nan)
        table = pd.DataFrame(np.vstack([x, u]).T, columns=self._names)
        return table.assign(time=self._phases * float(solution.value(ca.MX(self.duration)))).iloc[::_SUBSTEPS]


def as_trials(tables, columns):
    """One table with these columns, `time` and `trial`."""
    return pd.concat([table[[*columns, "time"]].assign(trial=k) for k, table in enumerate(tables)], ignore_index=True)
