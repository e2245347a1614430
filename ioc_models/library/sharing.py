"""How a load is shared among fingers or muscles."""

from collections.abc import Sequence
from typing import Literal

import casadi as ca

from ioc_models.declaration.bases import Basis
from ioc_models.declaration.model import Static
from ioc_models.errors import ModelError


def finger_sharing(
    fingers: Sequence[str],
    positions: Sequence[float] | None = None,
    basis: Basis | None = None,
    task: Literal["matched", "estimated", "given"] = "matched",
) -> Static:
    """Forces that make a total and, given the fingers' `positions`, a moment.

    These are matched to each row's own forces, estimated for each row, or given in columns `total` and `moment`.
    The cost is weighted squares, named by finger, or with a `basis` free-form.
    """
    if positions is not None and len(positions) != len(fingers):
        raise ModelError(f"Give one position for each of the {len(fingers)} fingers.")
    if task not in ("matched", "estimated", "given"):
        raise ModelError(f'task must be "matched", "estimated" or "given", not {task!r}.')
    m = Static()
    forces = m.variable(fingers)
    made = ca.sum1(forces) if positions is None else ca.DM([[1.0] * len(fingers), list(positions)]) @ forces
    if task == "given":
        m.subject_to(made == m.given(["total", "moment"][: made.numel()]))
    else:
        m.match(made, estimate=task == "estimated" or None)
    m.minimize(m.additive(forces, basis) if basis else m.weighted(dict(zip(fingers, ca.vertsplit(forces**2)))))
    return m


def muscle_sharing(
    muscles: Sequence[str],
    joints: Sequence[str],
    *,
    exponent: float | Literal["free"] = 2,
    passive: bool = False,
    tonic: bool = False,
) -> Static:
    """Activations from 0 to 1 that make each joint's torque at the least weighted sum of powers.

    Each row gives `{joint}_torque`, `{muscle}_gain` (the force at full activation), `{muscle}_{joint}_arm` and, with
    `passive`, `{muscle}_passive`. It records the activation `{muscle}`, or the force `{muscle}_force`.
    With `tonic`, each cost is least at an unknown level `{muscle}_tonic`, as for muscles that co-contract.
    """
    if exponent != "free" and not exponent > 1:
        raise ModelError(f'The exponent must be above 1, or "free", not {exponent!r}.')
    m = Static()
    activations = m.variable(muscles, lower=0, upper=1)
    forces = m.given([f"{muscle}_gain" for muscle in muscles]) * activations
    if passive:
        forces += m.given([f"{muscle}_passive" for muscle in muscles])
    m.output([f"{muscle}_force" for muscle in muscles], forces)
    for joint in joints:
        arms = m.given([f"{muscle}_{joint}_arm" for muscle in muscles])
        m.subject_to(ca.dot(arms, forces) == m.given(f"{joint}_torque"), f"on the {joint} torque")
    power = m.unknown("exponent", lower=1.1, upper=10, guess=2) if exponent == "free" else exponent
    costs = activations**power
    if tonic:
        gaps = activations - m.unknown([f"{muscle}_tonic" for muscle in muscles], lower=0, upper=1, guess=0.05)
        costs = gaps**2 if exponent == 2 else (gaps**2 + 1e-10) ** (power / 2)
    # Two muscles that cost nothing could share their load in any way.
    m.minimize(m.weighted(dict(zip(muscles, ca.vertsplit(costs))), least=1e-5 / len(muscles)))
    return m
