"""Simulated movements in a plane, around or towards something whose place is unknown."""

import casadi as ca
import numpy as np

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import PathAgent, agent_from, govern, pair, uniform
from studies.scoreboard.problem import Problem, around

PLACE, VELOCITY, PUSH = ["x", "y"], ["vx", "vy"], ["ax", "ay"]
ENDS = ["start_x", "start_y", "goal_x", "goal_y"]


def squared_distance(place, p, name):
    return (place[0, :] - p[f"{name}_x"]) ** 2 + (place[1, :] - p[f"{name}_y"]) ** 2


def crossing(random, centre, offset, reach):
    """The ends of a line that passes `offset` to the left of `centre`, and the unit vector to its left."""
    angle = random.uniform(-np.pi, np.pi)
    along, left = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    nearest, (before, after) = centre.full().ravel() + offset * left, reach * random.uniform(0.6, 1.4, 2)
    return nearest - before * along, nearest + after * along, left


def detour(start, goal, bulge, count):
    return np.linspace(start, goal, count).T + np.outer(bulge, np.sin(np.linspace(0, np.pi, count)))


def labelled(start, goal):
    return dict(zip(ENDS, [*start, *goal]))


def rover(x, u, t, p):
    return ca.vertcat(x[2:], u - p["friction"] * x[2:]), ca.sumsqr(u) + p["haste"] * squared_distance(x, p, "goal")


def clear_of_pillar(x, p):
    return squared_distance(x, p, "pillar") >= p["radius"] ** 2


def declare_pillar():
    """An omnidirectional robot crosses a hall, on either side of a round pillar that is not on the map."""
    m = ioc.Trajectory(duration=5.0)
    x, u = m.state(PLACE + VELOCITY), m.control(PUSH)
    m.unknown(["friction", "haste", "radius"], lower=0)
    m.unknown(["pillar_x", "pillar_y"])
    m.subject_to([m.at_start(x[:2]) == m.given(ENDS[:2]), m.at_end(x[:2]) == m.given(ENDS[2:])])
    m.subject_to([m.at_start(x[2:]) == 0, m.at_end(x[2:]) == 0, clear_of_pillar(x, m)])
    m.minimize(govern(m, x, u, rover))
    return m


def record_pillar(random):
    truth = around(random, friction=0.5, haste=0.3, radius=0.9) | uniform(random, pillar_x=(2, 8), pillar_y=(2, 8))
    tables = []
    for side in (1, -1) * 3:
        offset = side * random.uniform(0.1, 0.9) * truth["radius"]
        start, goal, left = crossing(random, pair(truth, "pillar"), offset, 4)
        given = labelled(start, goal)
        agent = agent_from(dict(zip(PLACE + VELOCITY, [*start, 0, 0])), PUSH, rover, truth | given, 30, 5.0)
        agent.opti.subject_to([agent.x[:, -1] == [*goal, 0, 0], clear_of_pillar(agent.x, truth)])
        agent.guess(agent.x[:2, :], detour(start, goal, 2 * side * left, 31))
        tables.append(agent.demonstrate(agent.integral).assign(**given))
    return truth, as_trials(tables, PLACE + VELOCITY + ENDS)


def smoothness(velocity, jerk, p):
    return ca.sum1(jerk**2) + p["economy"] * ca.sum1(velocity**2)


def clear_of_bowl(hand, p):
    return ((hand[0, :] - p["bowl_x"]) / p["half_width"]) ** 2 + (
        (hand[1, :] - p["bowl_y"]) / p["half_depth"]
    ) ** 2 >= 1


def declare_bowl():
    """A hand slides smoothly over a table, around an oval bowl whose place and size were not measured."""
    m = ioc.Trajectory(ioc.BSplinePath(5), duration=1.0)
    hand = m.path(PLACE)
    m.unknown(["economy", "half_width", "half_depth"], lower=0)
    m.unknown(["bowl_x", "bowl_y"])
    m.subject_to([m.at_start(hand) == m.given(ENDS[:2]), m.at_end(hand) == m.given(ENDS[2:])])
    m.subject_to([m.at_start(m.der(hand)) == 0, m.at_end(m.der(hand)) == 0, clear_of_bowl(hand, m)])
    m.minimize(m.integral(smoothness(m.der(hand), m.der(hand, 3), m)))
    return m


def record_bowl(random):
    truth = around(random, 1.3, economy=2000, half_width=0.1, half_depth=0.07)
    truth, tables = truth | uniform(random, bowl_x=(-0.2, 0.2), bowl_y=(0.3, 0.5)), []
    for side in (1, -1) * 4:
        start, goal, left = crossing(random, pair(truth, "bowl"), side * random.uniform(0.01, 0.05), 0.27)
        agent = PathAgent(2, 1.0, degree=5, pieces=5, points=6)
        agent.rest_at(0.0, start)
        agent.rest_at(1.0, goal)
        agent.opti.subject_to(clear_of_bowl(agent.at(agent.nodes), truth))
        agent.opti.set_initial(agent.coefficients, detour(start, goal, 0.2 * side * left, 10))
        cost = agent.integral(smoothness(agent.at(agent.nodes, 1), agent.at(agent.nodes, 3), truth))
        tables.append(agent.demonstrate(cost / 1e3, PLACE, 31).assign(**labelled(start, goal)))
    return truth, as_trials(tables, PLACE + ENDS)


def pedestrian(x, u, t, p):
    unease = p["unease"] * ca.exp(-squared_distance(x, p, "bystander") / (2 * p["space"] ** 2))
    return ca.vertcat(x[2:], u), ca.sumsqr(u) + p["economy"] * ca.sumsqr(x[2:]) + unease


def declare_pedestrian():
    """Pedestrians keep out of the personal space of a bystander, whom the tracker does not see."""
    m = ioc.Trajectory(duration=7.0)
    x, u = m.state(PLACE + VELOCITY), m.control(PUSH)
    m.unknown(["economy", "unease", "space"], lower=0)
    m.unknown(["bystander_x", "bystander_y"])
    m.match(m.at_start(x), estimate=True)
    m.subject_to(m.at_end(x[:2]) == m.given(ENDS[2:]))
    m.minimize(govern(m, x, u, pedestrian))
    return m


def record_pedestrian(random):
    truth = around(random, economy=0.5, unease=3, space=0.7) | uniform(random, bystander_x=(3, 9), bystander_y=(-4, 4))
    tables = []
    for side in (1, -1) * 3:
        start, goal, left = crossing(random, pair(truth, "bystander"), side * random.uniform(0.05, 0.9), 4.5)
        velocity = (goal - start) / 7 + random.normal(0, 0.15, 2)
        agent = agent_from(dict(zip(PLACE + VELOCITY, [*start, *velocity])), PUSH, pedestrian, truth, 25, 7.0)
        agent.opti.subject_to(agent.x[:2, -1] == goal)
        agent.guess(agent.x[:2, :], detour(start, goal, 1.5 * side * left, 26))
        tables.append(agent.demonstrate(agent.integral).assign(**labelled(start, goal)))
    return truth, as_trials(tables, PLACE + ENDS[2:])


def relay(place, acceleration, p):
    data_rate = ca.log(1 + p["range"] ** 2 / (20**2 + squared_distance(place, p, "sensor")))
    return ca.sum1(acceleration**2) - p["reward"] * data_rate


def declare_relay():
    """A drone, 20 m up, bends its flight towards a sensor on the ground to collect more of its data."""
    m = ioc.Trajectory(ioc.PolynomialPath(9, nodes=32), duration=40.0)
    place = m.path(PLACE)
    m.unknown(["reward", "range"], lower=0)
    m.unknown(["sensor_x", "sensor_y"])
    m.subject_to([m.at_start(place) == m.given(ENDS[:2]), m.at_end(place) == m.given(ENDS[2:])])
    m.subject_to([m.at_start(m.der(place)) == 0, m.at_end(m.der(place)) == 0])
    m.minimize(m.integral(relay(place, m.der(place, 2), m)))
    return m


def record_relay(random):
    truth = around(random, reward=1.5, range=60) | uniform(random, sensor_x=(100, 400), sensor_y=(-300, 300))
    tables = []
    for side in (1, -1) * 3:
        start, goal, _ = crossing(random, pair(truth, "sensor"), side * random.uniform(30, 110), 130)
        agent = PathAgent(2, 40.0, degree=9, pieces=1, points=32)
        agent.rest_at(0.0, start)
        agent.rest_at(40.0, goal)
        agent.opti.set_initial(agent.coefficients, np.linspace(start, goal, 10).T)
        cost = agent.integral(relay(agent.at(agent.nodes), agent.at(agent.nodes, 2), truth))
        tables.append(agent.demonstrate(cost, PLACE, 31).assign(**labelled(start, goal)))
    return truth, as_trials(tables, PLACE + ENDS)


PROBLEMS = [
    Problem(
        "pillar", "hard obstacle, several minima, unknown dynamics", declare_pillar, record_pillar, PLACE + VELOCITY
    ),
    Problem("bowl", "hard obstacle, several minima, spline path", declare_bowl, record_bowl, PLACE, noise=0.01),
    Problem(
        "pedestrian",
        "soft obstacle, several minima, hidden states",
        declare_pedestrian,
        record_pedestrian,
        PLACE,
        noise=0.01,
    ),
    Problem("relay", "attractor, several minima, polynomial path", declare_relay, record_relay, PLACE),
]
