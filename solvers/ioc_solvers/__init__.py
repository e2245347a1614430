"""Nonlinear programs held as repeated patterns, their exact derivatives, and the solvers that take them."""

from ioc_solvers.arrays import Array
from ioc_solvers.assembly import Assembly, Pattern
from ioc_solvers.backends.casadi_nlpsol import CasadiSolver, Ipopt
from ioc_solvers.backends.cyipopt_problem import Cyipopt
from ioc_solvers.backends.pyomo_solver import PyomoSolver
from ioc_solvers.family import Family, Iterates
from ioc_solvers.kernel import Kernel
from ioc_solvers.nlp import Block, Iterate, Nlp, Solution, Solver, SolverError

__all__ = [
    "Array",
    "Assembly",
    "Block",
    "CasadiSolver",
    "Cyipopt",
    "Family",
    "Ipopt",
    "Iterate",
    "Iterates",
    "Kernel",
    "Nlp",
    "Pattern",
    "PyomoSolver",
    "Solution",
    "Solver",
    "SolverError",
]
