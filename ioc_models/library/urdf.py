"""The kinematic tree and the inertias of a URDF. Everything else in the file plays no part in dynamics."""

import os
from collections import defaultdict
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from ioc_models.errors import ModelError, listed

Numbers = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Link:
    """A link with the joint that carries it, in that joint's frame. `turn` and `offset` place it in its parent's.

    The joint's position is `ratio` times that of the joint `leader`, plus `shift`. Most joints lead themselves.
    """

    name: str
    parent: str
    joint: str
    kind: str
    turn: Numbers
    offset: Numbers
    axis: Numbers
    leader: str
    ratio: float
    shift: float
    mass: float
    centre: Numbers
    inertia: Numbers  # about the centre


def _numbers(element: ElementTree.Element | None, path: str, key: str, default: str) -> Numbers:
    """Where the specification makes an element or an attribute optional."""
    found = None if element is None else element.find(path)
    values = np.array((default if found is None else found.get(key, default)).split(), float)
    if len(values) != len(default.split()) or not np.isfinite(values).all():
        raise ValueError(
            f"{path} {key} of {getattr(element, 'attrib', {}).get('name')!r} needs {len(default.split())} numbers"
        )
    return values


def _rotation(roll_pitch_yaw: Numbers) -> Numbers:
    from scipy.spatial.transform import Rotation

    matrix = Rotation.from_euler("xyz", roll_pitch_yaw).as_matrix()
    return np.where(np.abs(matrix) < 1e-15, 0.0, matrix)


def _link(joint: ElementTree.Element, link: ElementTree.Element, parent: str) -> Link:
    xx, xy, xz, yy, yz, zz = (
        _numbers(link, "inertial/inertia", f"i{k}", "0")[0] for k in ("xx", "xy", "xz", "yy", "yz", "zz")
    )
    frame, name, kind = (
        _rotation(_numbers(link, "inertial/origin", "rpy", "0 0 0")),
        joint.attrib["name"],
        joint.attrib["type"],
    )
    axis, mimic = _numbers(joint, "axis", "xyz", "1 0 0"), joint.find("mimic")
    if not axis.any() and kind != "fixed":
        raise ValueError(f"the axis of {name!r} is zero")
    return Link(
        link.attrib["name"],
        parent,
        name,
        kind,
        _rotation(_numbers(joint, "origin", "rpy", "0 0 0")),
        _numbers(joint, "origin", "xyz", "0 0 0"),
        axis / (np.linalg.norm(axis) or 1.0),
        name if mimic is None else mimic.attrib["joint"],
        _numbers(joint, "mimic", "multiplier", "1")[0],
        _numbers(joint, "mimic", "offset", "0")[0],
        _numbers(link, "inertial/mass", "value", "0")[0],
        _numbers(link, "inertial/origin", "xyz", "0 0 0"),
        frame @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ frame.T,
    )


def read_urdf(path: str | os.PathLike[str]) -> tuple[str, list[Link]]:
    """The root's name, and the other links with each after its parent."""
    try:
        robot = ElementTree.parse(path).getroot()
        if any("xacro" in child.tag for child in robot.iter()):
            raise ValueError("it holds xacro macros, which must be expanded first")
        links = {link.attrib["name"]: link for link in robot.findall("link")}
        children = defaultdict[str, list[Link]](list)
        for joint in robot.findall("joint"):
            parent, child = (joint.findall(f"{side}[@link]")[0].attrib["link"] for side in ("parent", "child"))
            children[parent].append(_link(joint, links[child], parent))
        carried = [link.name for own in children.values() for link in own]
        roots = [name for name in links if name not in carried]
        if len(roots) != 1 or len(set(carried)) < len(carried):
            raise ValueError(f"its links make no single tree. Those without a parent are {listed(roots)}")
    except OSError as error:
        raise ModelError(f"There is no URDF file {path} to read: {error.strerror}.") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        problem = f"a joint or a link lacks {error}" if isinstance(error, LookupError) else error
        raise ModelError(f"{path} does not describe a robot: {problem}.") from None
    order = list(children[roots[0]])
    for link in order:
        order.extend(children[link.name])
    return roots[0], order
