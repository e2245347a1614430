"""A worked example on simulated data: `python -m ioc_models.example`."""

import casadi as ca
import numpy as np

import ioc_models as ioc


def main() -> ioc.Fit:
    m = ioc.Trajectory(duration=3.0)
    x, torque = m.state(["angle", "speed"]), m.control("torque")
    damping = m.unknown("damping", lower=0)
    m.dynamics(x, ca.vertcat(x[1], torque - 4 * ca.sin(x[0]) - damping * x[1]))
    m.match(m.at_start(x), estimate=True)
    costs = {"miss": (x[0] - ca.pi) ** 2, "haste": x[1] ** 2, "effort": torque**2}
    m.minimize(m.weighted({name: m.integral(cost) for name, cost in costs.items()}))

    truth = {"damping": 0.3, "miss": 0.7, "haste": 0.2, "effort": 0.1}
    data = ioc.solve(m, truth, {"angle": np.linspace(0.5, 2.5, 8), "speed": 0.0})
    data[["angle", "speed", "torque"]] += np.random.default_rng(0).normal(0, 0.03, (len(data), 3))

    fit = ioc.fit(m, data)
    print(f"Eight simulated pendulum swing-ups, made with {truth}.\n\n{fit}")
    return fit


if __name__ == "__main__":
    main()
