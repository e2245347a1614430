import importlib.util
import os
import shutil
import signal
from pathlib import Path

import pytest

import ioc_solvers

OUTSIDE = Path(os.environ.get("IOC_OUTSIDE_DATA", Path(__file__).parents[2] / "shared"))


def require(present, what):
    """Skip a test that lacks something optional, except in CI, where everything is installed."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available")


def pytest_runtest_setup(item):
    # A hook, since a fixture would run after the module's own fixtures have read the data.
    if item.get_closest_marker("outside_data"):
        require((OUTSIDE / "data").is_dir(), "the folder of outside data")


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def back_end(name):
    """The class of a back end, once it is known to be installed."""
    if name == "Cyipopt":
        require(importlib.util.find_spec("cyipopt"), "cyipopt")
    if name == "PyomoSolver":
        require(shutil.which("ipopt"), "the ipopt executable")
    return getattr(ioc_solvers, name)


@pytest.fixture(params=["Ipopt", "Cyipopt", "PyomoSolver"])
def any_solver(request):
    return back_end(request.param)


@pytest.fixture(params=["Ipopt", "Cyipopt"])
def in_process_solver(request):
    return back_end(request.param)
