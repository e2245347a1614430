"""Linear programs, and a network whose hidden flows are not unique."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from studies import programs, traffic
from studies.scoreboard.problem import Problem, around


def _market(random):
    bids = around(random, 1.1, **programs.BIDS)
    return bids, programs.market_days(random, bids=bids)


def _blend(random):
    program = programs.RandomProgram(0)
    program.random, program.truth[:] = random, random.dirichlet(np.full(len(program.truth), 3.0))
    return program.truth.to_dict(), program.rows(40)


# Two origins reach one destination by six parallel roads.
_ROADS = pd.DataFrame({"from": 2, "to": 3, "capacity": [2, 3, 1, 4, 2, 5], "time": [1, 1.5, 0.8, 2, 1.2, 1.8]})
_LINKS = pd.concat([_ROADS, pd.DataFrame({"from": [0, 1], "to": 2, "capacity": 30, "time": 1})], ignore_index=True)
_FLOWS = [f"flow {k}" for k in range(len(_ROADS))]


def _equilibrium():
    return traffic.equilibrium(_LINKS, np.outer([12, 16, 0, 0], [0, 0, 0, 1]))


def _roads(random):
    """Every road that is used takes the same time."""
    truth = around(random, factor=1.3, power=4) | {"factor": 0.15 * 1.5 ** random.uniform(-1, 1)}

    def flows(time):
        return _ROADS["capacity"] * (np.maximum(time / _ROADS["time"] - 1, 0) / truth["factor"]) ** (1 / truth["power"])

    return truth, pd.DataFrame([flows(brentq(lambda time: flows(time).sum() - 28, 0, 1e3)).tolist()], columns=_FLOWS)


PROBLEMS = [
    Problem("market", "static, linear program, prices", programs.market, _market, programs.POWER + programs.PRICES),
    Problem("blend", "static, linear program", programs.RandomProgram(0).model, _blend, programs.RandomProgram(0).x),
    Problem("roads", "static, hidden flows that are not unique, unknown exponent", _equilibrium, _roads, _FLOWS),
]
