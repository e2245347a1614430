"""Torques and hand positions against Pinocchio."""

import importlib
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ioc_models as ioc
from tests.conftest import require

EXAMPLES = Path(sysconfig.get_path("purelib")) / "cmeel.prefix/share/example-robot-data/robots"


def assert_agrees(path, hand, random):
    require(importlib.util.find_spec("pinocchio"), "Pinocchio")
    pin = importlib.import_module("pinocchio")
    model = pin.buildModelFromUrdf(str(path))
    data, names = model.createData(), list(model.names)[1:]
    mimics = {j.get("name"): j.find("mimic") for j in ElementTree.parse(path).findall("joint[mimic]")}
    single = [name for name in names if model.joints[model.getJointId(name)].nv == 1]
    joints = [name for name in random.permutation(single).tolist() if name not in mimics]
    joints = joints[: max(len(joints) - 1, 1)]
    ratios, shifts = np.zeros((model.nv, len(joints))), np.zeros(model.nv)
    for name in single:
        row, mimic = model.joints[model.getJointId(name)].idx_v, getattr(mimics.get(name), "attrib", {})
        ratios[row] = float(mimic.get("multiplier", 1)) * (np.array(joints) == mimic.get("joint", name))
        shifts[row] = float(mimic.get("offset", 0))
    robot, (q, dq, ddq) = ioc.library.Robot(path, joints, hand), random.normal(size=(3, len(joints)))
    configuration = pin.integrate(model, pin.neutral(model), ratios @ q + shifts)
    torques = ratios.T @ pin.rnea(model, data, configuration, ratios @ dq, ratios @ ddq)
    pin.framesForwardKinematics(model, data, configuration)
    assert robot.torques(q, dq, ddq).full().ravel() == pytest.approx(torques, abs=1e-9)
    assert robot.hand(q).full().ravel() == pytest.approx(data.oMf[model.getFrameId(hand)].translation, abs=1e-9)


def random_urdf(random, count=9):
    def three():
        return " ".join(map(str, random.normal(size=3)))

    def sometimes(text):
        return text if random.random() < 0.8 else ""

    kinds = ["revolute", "continuous", "prismatic", "fixed", "planar", "floating"]
    parts = ['<?xml version="1.0" encoding="ISO-8859-1"?><robot name="é"><link name="l0"/>']
    for k, kind in enumerate(["revolute", *random.choice(kinds, count - 1, p=[0.25, 0.2, 0.3, 0.15, 0.05, 0.05])], 1):
        root = random.normal(size=(3, 3))
        inertia = " ".join(f'i{"xyz"[i]}{"xyz"[j]}="{(root @ root.T)[i, j]}"' for i, j in zip(*np.triu_indices(3)))
        origins = [sometimes(f'<origin xyz="{three()}" ' + sometimes(f'rpy="{three()}"') + "/>") for _ in range(2)]
        mimic = '<mimic joint="j1" multiplier="-1.5" offset="0.2"/>' * (k % 4 == 0 and kind in kinds[:3])
        parts += [
            f'<link name="l{k}">',
            sometimes(f'<inertial>{origins[0]}<mass value="{random.uniform(1, 3)}"/><inertia {inertia}/></inertial>'),
            f'</link><joint name="j{k}" type="{kind}"><parent link="l{random.integers(max(k - 2, 0), k)}"/>',
            f'<child link="l{k}"/>{origins[1]}{mimic}<limit lower="-9" upper="9" effort="1" velocity="1"/>',
            sometimes(f'<axis xyz="{three()}"/>') + "</joint>",
        ]
    return "".join(parts) + "</robot>"


@pytest.mark.parametrize("seed", range(12))
def test_random_trees(seed, tmp_path):
    random = np.random.default_rng(seed)
    (tmp_path / "tree.urdf").write_text(random_urdf(random), "latin-1")
    assert_agrees(tmp_path / "tree.urdf", "l9", random)


@pytest.mark.parametrize(
    ("path", "hand"),
    [
        ("panda_description/urdf/panda.urdf", "panda_leftfinger"),
        ("ur_description/urdf/ur5_robot.urdf", "ee_link"),
        ("baxter_description/urdf/baxter.urdf", "left_gripper"),
        ("tiago_description/robots/tiago.urdf", "arm_7_link"),
    ],
)
def test_public_robots(path, hand):
    require((EXAMPLES / path).exists(), "example-robot-data")
    assert_agrees(EXAMPLES / path, hand, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("old", "new", "joints", "words"),
    [
        ("", "", ["j1", "elbow"], "not elbow"),
        ("</robot>", "", ["j1"], "does not describe a robot"),
        ("</robot>", '<link name="loose"/></robot>', ["j1"], "no single tree"),
        ('<child link="l1"/>', '<child link="gone"/>', ["j1"], "lacks 'gone'"),
    ],
)
def test_faults_are_named(tmp_path, old, new, joints, words):
    (tmp_path / "tree.urdf").write_text(random_urdf(np.random.default_rng(0)).replace(old, new), "latin-1")
    with pytest.raises(ioc.ModelError, match=words):
        ioc.library.Robot(tmp_path / "tree.urdf", joints, "l9")
