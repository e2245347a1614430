"""Declare the problem that an agent is believed to solve, hand over recordings, and get back its cost."""

from ioc_models.data.files import read
from ioc_models.data.segments import cut_movement, split_cycles
from ioc_models.declaration.bases import BSpline, Exponential, Functions, Polynomial
from ioc_models.declaration.model import Model, Static
from ioc_models.declaration.trajectory import Trajectory
from ioc_models.declaration.transcriptions import BSplinePath, PolynomialPath, Shooting
from ioc_models.errors import DataError, FitError, ModelError, TrustWarning
from ioc_models.fitting import fit
from ioc_models.inverse.losses import Huber
from ioc_models.methods.additive import ANIO, NOP
from ioc_models.methods.bilevel import Bilevel
from ioc_models.methods.kkt_residual import KKTResidual
from ioc_models.methods.one_level import OneLevel
from ioc_models.methods.projection import Projection
from ioc_models.methods.trial import Trial
from ioc_models.results.fit import Fit
from ioc_models.solving import solve
from ioc_solvers import CasadiSolver, Cyipopt, Ipopt, PyomoSolver, SolverError
