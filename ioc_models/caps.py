"""Size limits, set well above real use so that a slip of the keyboard cannot exhaust the machine."""

from numbers import Integral

from ioc_models.errors import ModelError

STEPS = 10_000
PIECES = 2_500
PATH_DEGREE = 30
SPLINE_PIECES = 500
QUADRATURE_NODES = 10_000
DERIVATIVE_ORDER = 6
SEMIDEFINITE_ROWS = 12
KNOTS = 50
BASIS_SIZE = 30
NAMES = 200_000
UNKNOWNS = 2_000
ROWS = 5_000_000
PROBLEM_SIZE = 50_000_000  # trials times the variables and constraints of one trial
FILE_BYTES = 2**30
WORKERS = 1024
RUNS = 100_000


def whole_number(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ModelError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
    return int(value)
