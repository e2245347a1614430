"""What a fit points out, and the messages for ordinary slips."""

import numpy as np
import pytest

import ioc_models as ioc
from tests.models import approaches, point_mass, shared_forces, squares


def test_a_trial_that_holds_the_error_is_named():
    data = approaches(noise=0.01)
    assert not ioc.fit(point_mass(estimate=True), data).diagnostics.notes
    data["x"] += (data["trial"] == "t2") * 0.2 * np.sin(20 * data["time"])
    assert "lies in trial 't2'." in " ".join(ioc.fit(point_mass(estimate=True), data).diagnostics.notes)


def test_a_misspelt_column_is_pointed_out():
    model = ioc.library.finger_sharing(["index", "middle", "ring"], task="given")
    data = ioc.solve(model, {"index": 0.2, "middle": 0.3, "ring": 0.5}, {"total": [5.0, 9, 14]})
    (note,) = ioc.fit(model, data.rename(columns={"middle": "midle"})).diagnostics.notes
    assert "'middle'" in note
    assert "'midle'" in note


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda fit: fit.intervals("subject"), "by="),
        (lambda fit: fit.intervals(by=["subject", "trial"]), "one column"),
        (lambda fit: ioc.fit(fit.model, fit.data, loss=ioc.Huber), "brackets"),
        (lambda fit: ioc.compare(fit.model, fit.data, truth={"aa": 1}), "truth names aa"),
        (lambda _: ioc.library.finger_sharing(["a", "b", "c"], [0, 1, 2], ioc.Polynomial), r"Polynomial\(4\)"),
    ],
)
def test_a_slip_gets_its_remedy(slip, message):
    with pytest.raises(ioc.ModelError, match=message):
        slip(ioc.fit(squares(), shared_forces(noise=0.1).assign(subject=np.arange(30) % 6)))
