"""Declare the problem that an agent is believed to solve, hand over recordings, and get back its cost."""

from ioc_models import library, starts
from ioc_models.analysis import criteria
from ioc_models.analysis.comparison import compare, multistart
from ioc_models.analysis.objective import objective
from ioc_models.analysis.planning import plan
from ioc_models.analysis.projected import check_conditions, rank_costs
from ioc_models.analysis.resampling import bootstrap
from ioc_models.analysis.uniqueness import check_uniqueness
from ioc_models.analysis.validation import compare_pooling, cross_validate, select
from ioc_models.data.readers.files import read
from ioc_models.data.readers.muscles import read_muscles
from ioc_models.data.segments import cut_movement, split_cycles
from ioc_models.declaration.bases import BSpline, Exponential, Functions, Polynomial
from ioc_models.declaration.model import Model, Static
from ioc_models.declaration.trajectory import Trajectory
from ioc_models.declaration.transcriptions import BSplinePath, Collocation, Discrete, PolynomialPath, Shooting
from ioc_models.errors import DataError, FitError, ModelError, TrustWarning
from ioc_models.fitting import fit
from ioc_models.formulation.trial import Trial
from ioc_models.interop.opti import from_opti
from ioc_models.interop.pyomo_bridge import from_pyomo, to_pyomo
from ioc_models.methods.additive import ANIO, NOP
from ioc_models.methods.bilevel import Bilevel
from ioc_models.methods.kkt_residual import KKTResidual
from ioc_models.methods.one_level import OneLevel
from ioc_models.methods.projection import Projection
from ioc_models.methods.search import Search
from ioc_models.methods.suboptimality import Suboptimality
from ioc_models.problem.losses import Huber
from ioc_models.reporting import plots
from ioc_models.reporting.singularity import singularity_map
from ioc_models.result import Fit, load
from ioc_models.solving import solve
from ioc_models.starts.given import Start
from ioc_solvers import CasadiSolver, Cyipopt, Ipopt, PyomoSolver, SolverError

__all__ = [
    "ANIO",
    "NOP",
    "BSpline",
    "BSplinePath",
    "Bilevel",
    "CasadiSolver",
    "Collocation",
    "Cyipopt",
    "DataError",
    "Discrete",
    "Exponential",
    "Fit",
    "FitError",
    "Functions",
    "Huber",
    "Ipopt",
    "KKTResidual",
    "Model",
    "ModelError",
    "OneLevel",
    "Polynomial",
    "PolynomialPath",
    "Projection",
    "PyomoSolver",
    "Search",
    "Shooting",
    "SolverError",
    "Start",
    "Static",
    "Suboptimality",
    "Trajectory",
    "Trial",
    "TrustWarning",
    "bootstrap",
    "check_conditions",
    "check_uniqueness",
    "compare",
    "compare_pooling",
    "criteria",
    "cross_validate",
    "cut_movement",
    "fit",
    "from_opti",
    "from_pyomo",
    "library",
    "load",
    "multistart",
    "objective",
    "plan",
    "plots",
    "rank_costs",
    "read",
    "read_muscles",
    "select",
    "singularity_map",
    "solve",
    "split_cycles",
    "starts",
    "to_pyomo",
]
