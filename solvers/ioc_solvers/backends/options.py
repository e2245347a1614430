"""What every route to IPOPT shares: default options, warm-start options and the meaning of its messages."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ioc_solvers.nlp import Iterate, Nlp, SolverError, Status

_DEFAULTS: dict[str, Any] = {
    "print_level": 0,
    "sb": "yes",
    "tol": 1e-10,
    "acceptable_tol": 1e-7,
    "acceptable_iter": 5,
    "max_iter": 500,
    "nlp_scaling_method": "none",  # an Nlp brings its own scales
    "bound_relax_factor": 0.0,  # a model may be undefined just outside its bounds
    "mu_init": 1e-3,
    "kappa_d": 1.0,  # holds a variable that nothing decides near its scale, where the default lets it drift to 1e5
    "bound_push": 1e-4,
    "bound_frac": 1e-4,
    "bound_mult_init_method": "mu-based",
    # Variables that many patterns share make dense columns, on which the default ordering is superlinear.
    "mumps_pivot_order": 6,
    "mumps_permuting_scaling": 0,
}
_WARM: dict[str, Any] = {
    "warm_start_init_point": "yes",
    "mu_init": 1e-9,
    "warm_start_bound_push": 1e-10,
    "warm_start_bound_frac": 1e-10,
    "warm_start_slack_bound_push": 1e-10,
    "warm_start_slack_bound_frac": 1e-10,
    "warm_start_mult_bound_push": 1e-11,
}
# An external cost is only as exact as the solves inside it, and may have kinks. It is done when it stops falling.
_EXTERNAL: dict[str, Any] = {
    "acceptable_tol": 1e10,
    "acceptable_obj_change_tol": 1e-8,
    "mu_init": 1e-7,
    "acceptable_iter": 3,
    "acceptable_constr_viol_tol": 1e-9,
    "max_soc": 0,
    "watchdog_shortened_iter_trigger": 0,
}


def ipopt_options(nlp: Nlp, start: Iterate, chosen: Mapping[str, Any]) -> dict[str, Any]:
    warm, external = _WARM if start.multipliers is not None else {}, _EXTERNAL if nlp.external else {}
    return {**_DEFAULTS, **warm, **external, **plain(chosen)}


def stalled(kkt_error: float) -> Status:
    """A solver that finds no further step may be at the optimum, or lost on a badly scaled problem."""
    return "solved" if kkt_error < 1e-6 else "failed"


def status_of(message: str, kkt_error: float) -> Status:
    """Each interface words IPOPT's return codes differently, but with the same key words."""
    words = message.lower().replace("_", " ")
    if "invalid option" in words:
        raise SolverError(f"IPOPT refuses one of its options ({message}). A linear_solver such as ma57 needs HSL.")
    if any(word in words for word in ("maximum", "max num", "limit", "exceeded")):
        return "limit"
    if "infeasib" in words:
        return "infeasible"
    if "too small" in words or "very little progress" in words:
        return stalled(kkt_error)
    solved = ("succe", "acceptable", "optimal solution", "feasible point")
    return "solved" if any(word in words for word in solved) and "restoration" not in words else "failed"


def plain(options: Mapping[str, Any]) -> dict[str, Any]:
    """Solvers take Python's own numbers, and not NumPy's."""
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}


def described(kind: str, options: Mapping[str, Any], *names: str) -> str:
    """A back end as it would be typed."""
    return f"{kind}({', '.join([*map(repr, names), *(f'{key}={value!r}' for key, value in options.items())])})"


@cache
def loaded_ipopt(interface: str) -> str:
    """Which IPOPT an interface runs. The first library that a process loads serves CasADi and cyipopt alike."""
    maps = Path("/proc/self/maps")
    lines = maps.read_text().splitlines() if maps.exists() else []
    libraries = {"/".join(Path(line.split(maxsplit=5)[-1]).parts[-2:]) for line in lines if "/libipopt" in line}
    return f"IPOPT through {interface}" + (f" ({', '.join(sorted(libraries))})" if libraries else "")
