"""The delay function of the Sioux Falls network, from its published equilibrium flows.

The folder holds SiouxFalls_net.tntp, SiouxFalls_trips.tntp and SiouxFalls_flow.tntp, of the Transportation Networks for
Research Core Team (github.com/bstabler/TransportationNetworks). Those flows were computed with the factor 0.15 and the
power 4.
"""

import re
import time

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output


def equilibrium(links, trips):
    """Beckmann's program. `trips` has a row for each origin, and the flows by origin are hidden."""
    nodes, count = len(trips), len(links)
    leaving = np.eye(nodes)[links["from"]].T - np.eye(nodes)[links["to"]].T
    m = ioc.Static()
    factor, power = m.unknown("factor", lower=0), m.unknown("power", lower=1)
    flow, total = m.variable([f"flow {k}" for k in range(count)], lower=0), 0
    for origin, wanted in enumerate(trips):
        own = m.variable([f"from {origin} on {k}" for k in range(count)], lower=0)
        supply = np.eye(nodes)[origin] * wanted.sum() - wanted
        m.subject_to(ca.sparsify(ca.DM(leaving[1:])) @ own == supply[1:])
        total += own
    m.subject_to(flow == total)
    capacity, free_time = ca.DM(links["capacity"].to_numpy()), ca.DM(links["time"].to_numpy())
    m.minimize(ca.dot(free_time, flow + factor * capacity / (power + 1) * (flow / capacity) ** (power + 1)))
    return m


def main():
    options = output.arguments(__doc__, "traffic", folder=(None, "with the three files"))
    table = np.loadtxt(options.folder / "SiouxFalls_net.tntp", comments=["<", "~", ";"])
    ends = table[:, :2].astype(int) - 1
    links = pd.DataFrame({"from": ends[:, 0], "to": ends[:, 1], "capacity": table[:, 2], "time": table[:, 4]})
    trips = np.array(re.findall(r":\s*([\d.]+);", (options.folder / "SiouxFalls_trips.tntp").read_text()), float)
    flows = np.loadtxt(options.folder / "SiouxFalls_flow.tntp", skiprows=1)[:, 2]
    began = time.perf_counter()
    model = equilibrium(links, trips.reshape(ends.max() + 1, -1))
    fit = ioc.fit(model, pd.DataFrame([flows]).add_prefix("flow "))
    print(f"From declaration to verdict: {time.perf_counter() - began:.1f} s\n{fit}")
    output.table(fit.estimates.to_frame(), options.out, "delay function")


if __name__ == "__main__":
    main()
