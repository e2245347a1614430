"""A model as text."""

import casadi as ca
import numpy as np
import pytest

import ioc_models as ioc
from tests.models import approaches, point_mass


def test_a_model_prints_as_it_was_declared(tmp_path):
    assert [" ".join(line.split()) for line in str(point_mass()).splitlines()[1:]] == [
        "states x",
        "controls u",
        "givens target",
        "unknowns w >= 0",
        "minimise integral(w*(x - target)^2 + u^2)",
        "dynamics x' = u",
        "subject to at_start(x) == its recorded value",
    ]
    ioc.fit(point_mass(), approaches()).report(tmp_path / "fit.html")
    assert "integral(w*(x - target)^2 + u^2)" in (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "no cost yet" in str(ioc.Static())


@pytest.mark.parametrize("seed", range(10))
def test_a_printed_expression_has_the_value_of_the_declared_one(seed):
    random, m = np.random.default_rng(seed), ioc.Static()
    x = m.variable(["a", "b"])
    operations = [
        lambda p, q: p + q,
        lambda p, q: p - q,
        lambda p, q: p * q,
        lambda p, q: p / (2 + q**2),
        lambda p, q: (-p) ** 3 - 2 * ca.sin(q),
    ]

    def drawn(depth):
        return (
            operations[random.integers(5)](drawn(depth - 1), drawn(depth - 1))
            if depth
            else [x[0], x[1], ca.SX(-1.5)][random.integers(3)]
        )

    m.minimize(cost := drawn(3) + x[0])
    text = next(line for line in str(m).splitlines() if "minimise" in line).replace("minimise", "").replace("^", "**")
    assert eval(text, {"a": 0.7, "b": -1.3, "sin": np.sin}) == pytest.approx(
        float(ca.Function("f", [x], [cost])([0.7, -1.3])), rel=1e-4, abs=1e-4
    )
