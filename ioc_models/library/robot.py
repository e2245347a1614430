"""A robot from its URDF."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import casadi as ca

from ioc_models.errors import ModelError, listed
from ioc_models.library.urdf import Link, read_urdf

_MOVABLE = ("revolute", "continuous", "prismatic")


@dataclass(frozen=True)
class _Motion:
    """Of a link, in its own frame. Its place is in the root's."""

    spin: ca.SX
    spin_rate: ca.SX
    acceleration: ca.SX
    orientation: ca.SX
    position: ca.SX


def _turn(link: Link, angle: ca.SX) -> ca.SX:
    """From the link's frame to its parent's, by Rodrigues' formula."""
    axis = ca.SX(ca.DM(link.axis))
    along = axis @ axis.T
    return ca.SX(ca.DM(link.turn)) @ (along + (ca.SX.eye(3) - along) * ca.cos(angle) + ca.skew(axis) * ca.sin(angle))


def _moved(parent: _Motion, link: Link, q: ca.SX) -> tuple[_Motion, ca.SX, ca.SX]:
    """For the joint's position, speed and acceleration: the link's motion, and its turn and offset in its parent."""
    slides, axis = float(link.kind == "prismatic"), ca.SX(ca.DM(link.axis))
    turning, sliding = (1 - slides) * q, slides * q
    turn, offset = _turn(link, turning[0]), ca.DM(link.offset) + ca.DM(link.turn) @ axis * sliding[0]
    spin, carried = (
        turn.T @ parent.spin,
        ca.cross(parent.spin_rate, offset) + ca.cross(parent.spin, ca.cross(parent.spin, offset)),
    )
    motion = _Motion(
        spin + axis * turning[1],
        turn.T @ parent.spin_rate + axis * turning[2] + ca.cross(spin, axis * turning[1]),
        turn.T @ (parent.acceleration + carried) + axis * sliding[2] + 2 * ca.cross(spin, axis * sliding[1]),
        parent.orientation @ turn,
        parent.position + parent.orientation @ offset,
    )
    return motion, turn, offset


def _inertial_wrench(link: Link, motion: _Motion) -> ca.SX:
    """The force, and beside it the moment about the link's origin."""
    centre, inertia = ca.SX(ca.DM(link.centre)), ca.SX(ca.DM(link.inertia))
    force = link.mass * (
        motion.acceleration + ca.cross(motion.spin_rate, centre) + ca.cross(motion.spin, ca.cross(motion.spin, centre))
    )
    return ca.horzcat(
        force, inertia @ motion.spin_rate + ca.cross(motion.spin, inertia @ motion.spin) + ca.cross(centre, force)
    )


class Robot:
    """A robot fixed to the ground, with gravity along −z. `joints` orders the positions, and `hand` names a link.

    A joint that is not listed stays at zero, or follows the one that it mimics.
    """

    def __init__(self, urdf: str | os.PathLike[str], joints: Sequence[str], hand: str, gravity: float = 9.81) -> None:
        root, links = read_urdf(urdf)
        movable = {link.joint: link for link in links if link.kind in _MOVABLE}
        if wrong := [name for name in joints if name not in movable or list(joints).count(name) > 1]:
            raise ModelError(
                f"List each joint once, and only those that turn or slide along one axis, not {listed(wrong)}. "
                f"In {urdf}, those are {listed(list(movable), 30)}."
            )
        if hand not in (names := [root, *(link.name for link in links)]):
            raise ModelError(f"{urdf} has no link {hand!r}. It has {listed(names, 30)}.")
        q, dq, ddq = (ca.SX.sym(name, len(joints)) for name in ("q", "dq", "ddq"))
        positions = {name: _position(name, movable, dict(zip(joints, ca.vertsplit(q)))) for name in movable}
        # The recursive Newton-Euler algorithm, with gravity as an acceleration of the root.
        still = ca.SX.zeros(3)
        motions, places = {root: _Motion(still, still, ca.SX(ca.DM([0, 0, gravity])), ca.SX.eye(3), still)}, {}
        for link in links:
            ratios = ca.gradient(position := positions.get(link.joint, ca.SX(0)), q)
            own = ca.vertcat(position, ca.dot(ratios, dq), ca.dot(ratios, ddq))
            motions[link.name], *places[link.name] = _moved(motions[link.parent], link, own)
        wrenches = {root: ca.SX.zeros(3, 2)} | {link.name: _inertial_wrench(link, motions[link.name]) for link in links}
        torques = ca.SX.zeros(len(joints))
        for link in reversed(links):
            (turn, offset), wrench = places[link.name], wrenches[link.name]
            effort = ca.dot(ca.SX(ca.DM(link.axis)), wrench[:, int(link.kind != "prismatic")])
            torques += ca.gradient(positions.get(link.joint, ca.SX(0)), q) * effort
            wrench = turn @ wrench
            wrenches[link.parent] += ca.horzcat(wrench[:, 0], wrench[:, 1] + ca.cross(offset, wrench[:, 0]))
        self._torques = ca.Function("torques", [q, dq, ddq], [ca.cse(torques)])
        self._hand = ca.Function("hand", [q], [motions[hand].position])

    def torques(self, q: ca.SX, dq: ca.SX, ddq: ca.SX) -> ca.SX:
        return self._torques.call([q, dq, ddq])[0]

    def hand(self, q: ca.SX) -> ca.SX:
        return self._hand.call([q])[0]


def _position(joint: str, movable: Mapping[str, Link], listed_joints: Mapping[str, ca.SX]) -> ca.SX:
    if joint in listed_joints or joint not in movable or (link := movable[joint]).leader == joint:
        return listed_joints.get(joint, ca.SX(0))
    others = {name: each for name, each in movable.items() if name != joint}  # so that a loop of mimics ends
    return link.ratio * _position(link.leader, others, listed_joints) + link.shift
