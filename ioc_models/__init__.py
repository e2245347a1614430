"""Declare the problem that an agent is believed to solve, hand over recordings, and get back its cost."""

import importlib
from typing import TYPE_CHECKING, Any

from ioc_models.declaration.bases import BSpline, Exponential, Functions, Polynomial
from ioc_models.declaration.model import Model, Static
from ioc_models.declaration.trajectory import Trajectory
from ioc_models.declaration.transcriptions import BSplinePath, PolynomialPath, Shooting
from ioc_models.errors import DataError, FitError, ModelError, TrustWarning
from ioc_models.fitting import fit
from ioc_models.inverse.losses import Huber
from ioc_models.results.fit import Fit
from ioc_models.solving import solve
from ioc_solvers import CasadiSolver, Cyipopt, Ipopt, PyomoSolver, SolverError

if TYPE_CHECKING:
    from ioc_models import library
    from ioc_models.analysis import criteria
    from ioc_models.analysis.comparison import compare, multistart
    from ioc_models.analysis.planning import plan
    from ioc_models.analysis.projected import check_conditions, rank_costs
    from ioc_models.analysis.resampling import bootstrap
    from ioc_models.analysis.uniqueness import check_uniqueness
    from ioc_models.analysis.validation import compare_pooling, cross_validate, select
    from ioc_models.data.files import read
    from ioc_models.data.segments import cut_movement, split_cycles
    from ioc_models.formulation.trial import Trial
    from ioc_models.methods.additive import ANIO, NOP
    from ioc_models.methods.bilevel import Bilevel
    from ioc_models.methods.kkt_residual import KKTResidual
    from ioc_models.methods.one_level import OneLevel
    from ioc_models.methods.projection import Projection
    from ioc_models.pyomo_bridge import from_pyomo, to_pyomo
    from ioc_models.results import plots
    from ioc_models.results.fit import load
    from ioc_models.results.singularity import singularity_map

__all__ = [
    "ANIO",
    "NOP",
    "BSpline",
    "BSplinePath",
    "Bilevel",
    "CasadiSolver",
    "Cyipopt",
    "DataError",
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
    "Shooting",
    "SolverError",
    "Static",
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
    "from_pyomo",
    "library",
    "load",
    "multistart",
    "plan",
    "plots",
    "rank_costs",
    "read",
    "select",
    "singularity_map",
    "solve",
    "split_cycles",
    "to_pyomo",
]

# What a plain fit does not need is imported on first use.
_MODULES = {
    "Trial": "formulation.trial",
    "OneLevel": "methods.one_level",
    "KKTResidual": "methods.kkt_residual",
    "Bilevel": "methods.bilevel",
    "ANIO": "methods.additive",
    "NOP": "methods.additive",
    "criteria": "analysis.criteria",
    "library": "library",
    "plots": "results.plots",
    "compare": "analysis.comparison",
    "multistart": "analysis.comparison",
    "check_uniqueness": "analysis.uniqueness",
    "plan": "analysis.planning",
    "check_conditions": "analysis.projected",
    "rank_costs": "analysis.projected",
    "bootstrap": "analysis.resampling",
    "singularity_map": "results.singularity",
    "compare_pooling": "analysis.validation",
    "cross_validate": "analysis.validation",
    "select": "analysis.validation",
    "read": "data.files",
    "cut_movement": "data.segments",
    "split_cycles": "data.segments",
    "Projection": "methods.projection",
    "from_pyomo": "pyomo_bridge",
    "to_pyomo": "pyomo_bridge",
    "load": "results.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    return module if name in ("criteria", "library", "plots") else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
