"""The weights of a seven-joint arm, read from a URDF, recovered from simulated reaches."""

import time

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output
from studies.arms import with_noise

JOINTS = [f"joint{k}" for k in range(7)]
WEIGHTS = {"torque": 0.02, "acceleration": 0.18, "hand_velocity": 0.8}


def chain_urdf(links):
    """A serial arm along x. Each link is (axis, length, mass, centre, inertia), and the last one ends in "tip"."""
    parts, parent, offset = ['<robot name="arm"><link name="base"/>'], "base", 0.0
    for k, (axis, length, mass, centre, inertia) in enumerate(links):
        parts.append(
            f'<link name="link{k}"><inertial><origin xyz="{centre} 0 0" rpy="0 0 0"/><mass value="{mass}"/>'
            f'<inertia ixx="{inertia / 4}" iyy="{inertia}" izz="{inertia}" ixy="0" ixz="0" iyz="0"/></inertial></link>'
            f'<joint name="joint{k}" type="revolute"><parent link="{parent}"/><child link="link{k}"/>'
            f'<origin xyz="{offset} 0 0" rpy="0 0 0"/><axis xyz="{axis}"/>'
            '<limit lower="-3" upper="3" effort="100" velocity="10"/></joint>'
        )
        parent, offset = f"link{k}", length
    tip = (
        f'<joint name="end" type="fixed"><parent link="{parent}"/><child link="tip"/><origin xyz="{offset} 0 0" '
        'rpy="0 0 0"/></joint>'
    )
    return "".join([*parts, '<link name="tip"/>', tip, "</robot>"])


def reaches(folder, count):
    axes = ["0 0 1", "0 1 0", "1 0 0", "0 1 0", "1 0 0", "0 1 0", "0 0 1"]
    sizes = zip(axes, [0.05, 0.15, 0.15, 0.12, 0.12, 0.05, 0.08], [1.5, 1.5, 1.2, 1, 0.8, 0.5, 0.4])
    (folder / "arm.urdf").write_text(
        chain_urdf([(axis, length, mass, length / 2, 0.01 * mass) for axis, length, mass in sizes])
    )
    robot = ioc.library.Robot(folder / "arm.urdf", JOINTS, "tip")
    m = ioc.Trajectory(ioc.PolynomialPath(5, nodes=12), duration=1.0)
    q = m.path(JOINTS)
    m.subject_to(
        [
            m.at_start(q) == m.given([f"first{k}" for k in range(7)]),
            m.at_end(q) == m.given([f"last{k}" for k in range(7)]),
        ]
    )
    m.subject_to(ca.vertcat(m.at_start(m.der(q)), m.at_end(m.der(q))) == 0)
    m.minimize(m.weighted(ioc.library.movement_costs(m, robot, q, list(WEIGHTS))))
    ends = pd.DataFrame(
        np.random.default_rng(0).uniform(-1, 1, (count, 14)),
        columns=[f"{end}{k}" for end in ("first", "last") for k in range(7)],
    )
    return m, ioc.solve(m, WEIGHTS, ends)


def main():
    options = output.arguments(__doc__, "robot", trials=(8, "reaches"))
    model, clean = reaches(options.out, options.trials)
    began = time.perf_counter()
    noisy = ioc.fit(model, with_noise(clean, JOINTS, np.radians(0.5), 0))
    print(
        f"The fit with noise took {time.perf_counter() - began:.1f} s, after the simulation had built the derivatives."
    )
    columns = {"truth": pd.Series(WEIGHTS), "no noise": ioc.fit(model, clean).estimates, "noise 0.5°": noisy.estimates}
    output.table(pd.concat([pd.DataFrame(columns), noisy.intervals()], axis=1), options.out, "weights")


if __name__ == "__main__":
    main()
