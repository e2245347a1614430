"""The shape of the package, and the examples in its documentation."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import pytest

import ioc_models as ioc
from ioc_models import example
from tests.conftest import back_end
from tests.models import assert_recovers

ROOT = Path(__file__).parents[1]
STEPS = [
    *("errors", "caps", "record", "declaration", "transcription", "data", "problem", "inner", "outer", "kkt_residual"),
    *("formulation", "starts", "methods", "verification", "results", "inference", "storage", "reporting", "result"),
    *("fitting", "solving", "interop", "analysis"),
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imported(folder):
    """What runs, so without the imports that only annotations need."""
    for path in [*(ROOT / folder).rglob("*.py"), *ROOT.glob(f"{folder}.py")]:
        for statement in ast.parse(path.read_text(encoding="utf-8")).body:
            for node in () if ast.unparse(statement).startswith("if TYPE_CHECKING") else ast.walk(statement):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    yield from (getattr(node, "module", None) or alias.name for alias in node.names)


def sections_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_solvers_know_nothing_of_models_or_tables():
    assert not {name.split(".")[0] for name in imported("solvers")} & {"ioc_models", "pandas", "studies"}


@pytest.mark.parametrize("step", STEPS)
def test_each_step_imports_only_earlier_ones(step):
    used = {name.split(".")[1] for name in imported(f"ioc_models/{step}") if name.startswith("ioc_models.")}
    assert used <= set(STEPS[: STEPS.index(step) + 1])
    assert "import ioc_models as" not in "".join(p.read_text("utf-8") for p in ROOT.glob(f"ioc_models/{step}/*.py"))


def test_studies_and_ready_models_use_the_public_api():
    assert {name for name in imported("studies") if name.startswith("ioc_")} <= {"ioc_models", "ioc_models.library"}
    own = {name.split(".")[1] for name in imported("ioc_models/library") if name.startswith("ioc_models.")}
    assert own <= {"declaration", "errors", "library"}


def test_heavy_packages_load_on_first_use():
    script = "import sys, ioc_models; print(*{'pyomo', 'cyipopt', 'matplotlib', 'joblib', 'tqdm'} & set(sys.modules))"
    assert not subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout.strip()


def test_every_public_name_exists_and_is_documented():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [
        name for name in ioc.__all__ if getattr(ioc, name) is None or not re.search(rf"`(ioc\.)?{name}\b", reference)
    ] == []


def test_the_example_recovers_its_cost(capsys):
    assert_recovers(example.main(), {"damping": 0.3, "miss": 0.7, "haste": 0.2, "effort": 0.1}, 0.05)
    assert "8 trials: ok" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::ioc_models.TrustWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    """The blocks of a page run in order, with their own assertions. Its links must lead somewhere."""
    mpl.use("Agg")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for link, section in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        assert not section or section in sections_of(target)
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        for name in re.findall("Cyipopt|PyomoSolver", block) + ["PyomoSolver"] * ("SolverFactory" in block):
            back_end(name)
        exec(compile(block, str(page), "exec"), names)
