"""Simulated rockets, gliders, ships and loads."""

import casadi as ca
import numpy as np

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import agent_from, govern, pair, uniform
from studies.scoreboard.problem import Problem, around

GRAVITY = 9.81
ORBIT = ["radius", "radial", "tangential"]
SHOALS = ["near", "far"]
RIG = ["x", "y", "heading", "hitch"]
JOINTS = ["shoulder", "elbow", "shoulder_rate", "elbow_rate"]
TORQUES = ["shoulder_torque", "elbow_torque"]


def rocket(x, throttle, t, p):
    drag, thrust = p["drag"] * x[1] ** 2 * ca.exp(-x[0] / p["scale_height"]), p["thrust"] * throttle
    return ca.vertcat(x[1], (thrust - drag) / x[2] - GRAVITY, -thrust / p["exhaust"]), p["wear"] * throttle**2


def declare_rocket():
    """A sounding rocket leaves its pad from rest and spends its fuel for height in thinning air, in SI units."""
    m = ioc.Trajectory(duration=45.0)
    x, throttle = m.state(["height", "speed", "mass"], lower=0), m.control("throttle", 0, 1)
    m.unknown(["thrust", "exhaust", "drag", "scale_height", "wear"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.subject_to(m.at_end(x[2]) >= m.given("dry_mass"))
    m.minimize(govern(m, x, throttle, rocket) - m.at_end(x[0]))
    return m


def record_rocket(random):
    truth = around(random, 1.15, thrust=1.2e4, exhaust=2000, scale_height=8000) | around(random, drag=0.04, wear=60)
    tables = []
    for mass in random.uniform(220, 320, 4):
        dry_mass = mass * random.uniform(0.5, 0.6)
        agent = agent_from({"height": 0, "speed": 0, "mass": mass}, ["throttle"], rocket, truth, 30, 45.0)
        agent.opti.subject_to([agent.opti.bounded(0, agent.u, 1), agent.x[2, -1] >= dry_mass])
        agent.opti.subject_to(ca.vec(agent.x[:, 1:]) >= 0)
        agent.guess(agent.x[:2, :], np.linspace([0, 0], [1e4, 400], 31).T)
        agent.guess(agent.u, 0.5)
        tables.append(agent.demonstrate(agent.integral - agent.x[0, -1]).assign(dry_mass=dry_mass))
    return truth, as_trials(tables, ["height", "speed", "mass", "dry_mass"])


def transfer(x, pitch, t, p):
    """In astronomical units, and years over 2π."""
    radius, radial, tangential = ca.vertsplit(x)
    push = p["thrust"] / (1 - p["flow"] * t)
    outward = tangential**2 / radius - p["attraction"] / radius**2 + push * ca.sin(pitch)
    return ca.vertcat(radial, outward, push * ca.cos(pitch) - radial * tangential / radius), 1


def circular(x, p):
    return [x[0] == p["goal"], x[1] == 0, x[2] ** 2 * p["goal"] == p["attraction"]]


def declare_transfer():
    """An ion engine that never rests is steered to a wider circular orbit in the least time. Its angle is hidden."""
    m = ioc.Trajectory(duration="free")
    x, pitch = m.state(ORBIT, lower=[0, -np.inf, 0]), m.control("pitch")
    m.unknown(["thrust", "flow", "attraction"], lower=0)
    m.given("goal")
    m.match(m.at_start(x), estimate=True)
    m.subject_to(circular(m.at_end(x), m))
    m.minimize(govern(m, x, pitch, transfer))
    return m


def record_transfer(random):
    truth, tables = around(random, 1.2, thrust=0.14, flow=0.07, attraction=1.0), []
    for goal in random.uniform(1.35, 1.7, 4):
        start = uniform(random, radius=(0.95, 1.05), radial=(-0.02, 0.02))
        start["tangential"] = np.sqrt(truth["attraction"] / start["radius"])
        agent = agent_from(start, ["pitch"], transfer, truth, 30)
        agent.opti.subject_to([*circular(agent.x[:, -1], truth | {"goal": goal}), agent.duration >= 1])
        agent.guess(agent.x[0, :], np.linspace(1, goal, 31))
        agent.guess(agent.u, np.r_[np.linspace(0.4, 1.8, 15), np.linspace(-1.8, -0.6, 15)])
        agent.opti.set_initial(agent.duration, 3.3)
        tables.append(agent.demonstrate(agent.integral).assign(goal=goal))
    return truth, as_trials(tables, [*ORBIT, "goal"])


def glider(x, push, t, p):
    """Speed is traded for height, and the sink rate follows a polar."""
    speed = x[2]
    air = p["updraught"] * ca.exp(-(((x[0] - p["centre"]) / p["width"]) ** 2)) + p["background"]
    sink = p["profile"] * speed**3 + 9 / speed
    return ca.vertcat(speed, air - sink - speed * push / GRAVITY, push), p["smoothness"] * push**2


def declare_glider():
    """A sailplane keeps its height by slowing in an unseen thermal and hurrying through the sinking air around."""
    m = ioc.Trajectory(duration=80.0)
    x, push = m.state(["distance", "height", "speed"], lower=[-np.inf, -np.inf, 15]), m.control("push")
    m.unknown(["updraught", "width", "profile", "smoothness"], lower=0)
    m.unknown(["centre", "background"])
    m.match(m.at_start(x), estimate=True)
    m.subject_to([m.at_end(x[0]) == m.given("finish"), m.at_end(x[2]) == 28])
    m.minimize(govern(m, x, push, glider) - m.at_end(x[1]))
    return m


def record_glider(random):
    truth = around(random, 1.3, updraught=2.5, width=250, profile=3e-5, smoothness=1.5, background=-0.6)
    truth, tables = truth | uniform(random, centre=(900, 1500)), []
    for _ in range(5):
        start = uniform(random, distance=(0, 300), height=(950, 1050), speed=(24, 34))
        finish = start["distance"] + random.uniform(2000, 2500)
        agent = agent_from(start, ["push"], glider, truth, 40, 80.0)
        agent.opti.subject_to([agent.x[0, -1] == finish, agent.x[2, -1] == 28, agent.x[2, :] >= 15])
        agent.guess(agent.x[0, :], np.linspace(start["distance"], finish, 41))
        tables.append(agent.demonstrate(agent.integral - agent.x[1, -1]).assign(finish=finish))
    return truth, as_trials(tables, ["distance", "height", "speed", "finish"])


def ferry(x, u, t, p):
    """In kilometres and minutes. The control is the velocity through the water."""
    return u + ca.vertcat(p["shear"] * x[1], 0), ca.sumsqr(u)


def clear_water(x, p):
    return [ca.sum1((x - pair(p, name)) ** 2) >= p[f"{name}_radius"] ** 2 for name in SHOALS]


def declare_ferry():
    """A ferry saves fuel in a current that grows across a sound, and keeps clear of two uncharted shoals."""
    m = ioc.Trajectory(duration=40.0)
    x, u = m.state(["x", "y"]), m.control(["east", "north"])
    m.unknown(["shear", "near_x", "near_y", "far_x", "far_y"])
    m.unknown(["near_radius", "far_radius"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.subject_to([m.at_end(x) == m.given(["port_x", "port_y"]), *clear_water(x, m)])
    m.minimize(govern(m, x, u, ferry))
    return m


def record_ferry(random):
    truth = uniform(random, near_x=(2.7, 3.3), near_y=(-0.6, -0.3), far_x=(6.7, 7.3), far_y=(0.3, 0.6))
    truth, tables = truth | around(random, 1.15, near_radius=1.1, far_radius=1.1, shear=-0.012), []
    along = np.linspace(0, 10, 41)
    # Lanes pass on both sides of each shoal, or its centre would trade against its radius.
    for sides in ((1, -1), (1, -1), (1, 1), (1, 1), (-1, -1), (-1, -1)):
        first, last = (truth[f"{n}_y"] + side * random.uniform(0.3, 0.8) for n, side in zip(SHOALS, sides))
        agent = agent_from({"x": 0, "y": first}, ["east", "north"], ferry, truth, 40, 40.0)
        agent.opti.subject_to([agent.x[:, -1] == [10, last], *clear_water(agent.x, truth)])
        abeam = [truth[f"{n}_y"] + 1.2 * side * truth[f"{n}_radius"] for n, side in zip(SHOALS, sides)]
        across = np.interp(along, [0, truth["near_x"], truth["far_x"], 10], [first, *abeam, last])
        agent.guess(agent.x, np.array([along, across]))
        tables.append(agent.demonstrate(agent.integral).assign(port_x=10.0, port_y=last))
    return truth, as_trials(tables, ["x", "y", "port_x", "port_y"])


def trailer(x, turn, p):
    """The pose is the trailer's. The tractor reverses at 1 m/s, and `turn` is its rate of yaw."""
    heading, hitch = x[2], x[3]
    yaw = -ca.sin(hitch) / p["length"]
    rates = ca.vertcat(-ca.cos(hitch) * ca.cos(heading), -ca.cos(hitch) * ca.sin(heading), yaw, turn - yaw)
    return rates, {"offset": (x[1] - p["lane"]) ** 2, "skew": heading**2, "steering": turn**2}


def weigh(m, x, rates, costs):
    m.dynamics(x, rates)
    return m.weighted({name: m.integral(cost) for name, cost in costs.items()})


def summed(rates, costs, p):
    return rates, sum(p[name] * cost for name, cost in costs.items())


def shares(weights):
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def declare_trailer():
    """A driver backs a trailer into a lane, and folds the hitch only so far. The trailer's axle alone is tracked."""
    m = ioc.Trajectory(duration=24.0)
    x, turn = m.state(RIG), m.control("turn")
    m.unknown(["length", "fold"], lower=0)
    m.unknown("lane")
    m.match(m.at_start(x), estimate=True)
    m.subject_to([x[3] <= m["fold"], x[3] >= -m["fold"]])
    m.minimize(weigh(m, x, *trailer(x, turn, m)))
    return m


def record_trailer(random):
    truth = shares(around(random, offset=0.01, skew=0.1, steering=1.0))
    truth, tables = truth | around(random, 1.2, length=6.0, fold=0.5, lane=-2.0), []
    for side in (1, -1, 1, -1, 1, -1):
        start = {"x": random.uniform(22, 26), "y": truth["lane"] + side * random.uniform(2, 7)}
        start |= uniform(random, heading=(-0.25, 0.25), hitch=(-0.15, 0.15))
        agent = agent_from(start, ["turn"], lambda x, u, t, p: summed(*trailer(x, u, p), p), truth, 30, 24.0)
        agent.opti.subject_to(agent.opti.bounded(-truth["fold"], agent.x[3, :], truth["fold"]))
        tables.append(agent.demonstrate(agent.integral))
    return truth, as_trials(tables, ["x", "y"])


def hoist(x, torque, p):
    """Each link is 0.5 m long, with its mass at its tip: 3 kg at the elbow, and the payload at the hand."""
    load, rates = p["payload"], x[2:]
    own, coupling, swing = load / 4, load / 4 * ca.cos(x[1]), load / 4 * ca.sin(x[1])
    inertia = ca.blockcat([[0.75 + 2 * own + 2 * coupling, own + coupling], [own + coupling, own]])
    reach = GRAVITY / 2 * load * ca.cos(x[0] + x[1])
    weight = ca.vertcat(GRAVITY / 2 * (3 + load) * ca.cos(x[0]) + reach, reach)
    coriolis = swing * ca.vertcat(-x[3] * (2 * x[2] + x[3]), x[2] ** 2)
    accelerations = ca.solve(inertia, torque - weight - coriolis - p["friction"] * rates)
    costs = {"shoulder_effort": torque[0] ** 2, "elbow_effort": torque[1] ** 2, "haste": ca.sumsqr(rates)}
    return ca.vertcat(rates, accelerations), costs


def declare_hoist():
    """A two-link arm under torque control lifts an unknown payload from rest to rest. Only angles are recorded."""
    m = ioc.Trajectory(duration=1.25)
    x, torque = m.state(JOINTS), m.control(TORQUES)
    m.unknown(["payload", "friction"], lower=0)
    m.match(m.at_start(x[:2]), estimate=True)
    m.subject_to([m.at_start(x[2:]) == 0, m.at_end(x[2:]) == 0])
    m.subject_to(m.at_end(x[:2]) == m.given(["shoulder_goal", "elbow_goal"]))
    m.minimize(weigh(m, x, *hoist(x, torque, m)))
    return m


def record_hoist(random):
    truth = shares(around(random, shoulder_effort=0.03, elbow_effort=0.1, haste=1.0))
    truth, tables = truth | around(random, payload=1.5, friction=0.8), []
    for _ in range(5):
        start = uniform(random, shoulder=(-1.5, -0.6), elbow=(0.3, 1.5)) | dict.fromkeys(JOINTS[2:], 0)
        goal = uniform(random, shoulder_goal=(0.2, 1.2), elbow_goal=(0.3, 1.8))
        end = [*goal.values(), 0, 0]
        agent = agent_from(start, TORQUES, lambda x, u, t, p: summed(*hoist(x, u, p), p), truth, 25, 1.25)
        agent.opti.subject_to(agent.x[:, -1] == end)
        agent.guess(agent.x, np.linspace(list(start.values()), end, 26).T)
        tables.append(agent.demonstrate(agent.integral).assign(**goal))
    return truth, as_trials(tables, [*JOINTS[:2], *goal])


PROBLEMS = [
    Problem(
        "rocket",
        "estimated start on a bound, hidden controls, unknown dynamics, known bounds, SI magnitudes",
        declare_rocket,
        record_rocket,
        ["height", "speed", "mass"],
    ),
    Problem("transfer", "free time, hidden controls, unknown dynamics", declare_transfer, record_transfer, ORBIT),
    Problem(
        "glider",
        "unknown place, negative unknowns, hidden controls, unknown dynamics, SI magnitudes",
        declare_glider,
        record_glider,
        ["distance", "height", "speed"],
    ),
    Problem(
        "ferry",
        "two obstacles, several minima, negative unknowns, hidden controls",
        declare_ferry,
        record_ferry,
        ["x", "y"],
        noise=0.01,
    ),
    Problem(
        "trailer",
        "weighted cost, unknown state bound, hidden states, hidden controls, unstable dynamics, negative unknowns",
        declare_trailer,
        record_trailer,
        ["x", "y"],
        noise=0.01,
    ),
    Problem(
        "hoist",
        "weighted cost, hidden states, hidden controls, unknown dynamics",
        declare_hoist,
        record_hoist,
        JOINTS[:2],
    ),
]
