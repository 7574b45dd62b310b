"""Arms from their URDF alone."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import pybullet
import pybullet_data
import pytest
import trimesh
from scipy.spatial import ConvexHull

import etude
from etude.errors import ConfigError
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.scenes import sphere_fit
from tests.families.planner.arms import URDF

STOCK = Path(pybullet_data.getDataPath())
XACRO = """<robot xmlns:xacro="http://www.ros.org/wiki/xacro" name="pincer">
  <xacro:include filename="$(find parts)/joint.xacro"/>
  <xacro:arg name="length" default="0.2"/>
  <link name="base"/>
  <xacro:part name="a" parent="base" xyz="0 0 0.1" axis="0 0 1"/>
  <xacro:part name="b" parent="a" xyz="0 0 $(arg length)"/>
  <xacro:part name="c" parent="b" xyz="0 0 0.2"/>
  <xacro:part name="left" parent="c" xyz="0 0.05 0.2" axis="-1 0 0"/>
  <xacro:part name="right" parent="c" xyz="0 -0.05 0.2" axis="1 0 0" follows="left_joint"/>
</robot>"""
MACRO = """<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="part" params="name parent xyz axis:='0 1 0' follows:=''">
    <link name="${name}"><collision><origin xyz="0 0 0.05"/><geometry>
      <mesh filename="package://parts/rod.stl" scale="0.001 0.001 0.001"/>
    </geometry></collision></link>
    <joint name="${name}_joint" type="revolute">
      <parent link="${parent}"/><child link="${name}"/><origin xyz="${xyz}"/><axis xyz="${axis}"/>
      <limit lower="0" upper="${pi / 2}" velocity="1"/>
      <xacro:if value="${follows != ''}"><mimic joint="${follows}"/></xacro:if>
    </joint>
  </xacro:macro>
</robot>"""


@pytest.fixture
def pincer(tmp_path):
    """A xacro file that takes its macro and its mesh from another package."""
    for package in ("pincer/urdf", "parts"):
        (tmp_path / package).mkdir(parents=True)
    (tmp_path / "parts/joint.xacro").write_text(MACRO)
    trimesh.creation.box([20, 20, 100]).export(tmp_path / "parts/rod.stl")
    (path := tmp_path / "pincer/urdf/pincer.urdf.xacro").write_text(XACRO)
    return {"urdf": path, "tolerance": 0.01}


def arm(robot):
    return etude.load_scene({"robot": robot}).robot


@pytest.mark.parametrize("size", [(0.2, 0.1, 0.03), (0.1, 0.1, 0)])
def test_spheres_cover_a_hull_and_stick_out_no_more_than_they_say(size):
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.5, 0.5, (30, 3)) * size + 5
    spheres, excess = sphere_fit.cover(points, 0.008)
    hull = ConvexHull(points, qhull_options="QJ")
    surface = (
        rng.dirichlet([0.5] * 3, (len(hull.simplices), 200)) @ points[hull.simplices]
    ).reshape(-1, 3)
    assert (
        (np.linalg.norm(surface[:, None] - spheres[:, :3], axis=2) <= spheres[:, 3])
        .any(axis=1)
        .all()
    )
    beyond = spheres[:, :3] @ hull.equations[:, :3].T + hull.equations[:, 3] + spheres[:, 3:]
    assert beyond.max() - 1e-4 < excess < 0.00801


def test_fitted_spheres_are_cached(monkeypatch):
    first = sphere_fit.cover(points := sphere_fit.cylinder(0.03, 0.1), 0.01)
    monkeypatch.setattr(sphere_fit, "_fitted", None)
    assert np.array_equal(sphere_fit.cover(points, 0.01)[0], first[0])


@pytest.mark.parametrize(
    ("name", "bent"),
    [
        ("franka_panda/panda.urdf", [0.3, 0, -1.8, 0, 2.1, 0.8]),
        ("kuka_iiwa/model.urdf", [0.7, 0, -1.3, 0, 1, 0]),
        ("xarm/xarm6_with_gripper.urdf", [0.2, -1.3, 0, 1.1, 0]),
    ],
)
def test_a_stock_arm_goes_round_a_post_and_pybullet_finds_its_meshes_clear(name, bent):
    post = {"center": [0.5, 0, 0.3], "radius": 0.04, "height": 0.6}
    floor = {"center": [0, 0, -0.05], "size": [3, 3, 0.1]}
    robot = {"urdf": STOCK / name, "tolerance": 0.02}  # Coarse, to be quick.
    scene = etude.load_scene({"robot": robot, "cylinders": [post], "boxes": [floor]})
    plan = etude.plan([-1, *bent], [1, *bent], scene)

    client = pybullet.connect(pybullet.DIRECT)
    body = pybullet.loadURDF(str(STOCK / name), useFixedBase=True)
    shape = pybullet.createCollisionShape(pybullet.GEOM_CYLINDER, radius=0.04, height=0.6)
    obstacle = pybullet.createMultiBody(0, shape, basePosition=post["center"])
    infos = [pybullet.getJointInfo(body, n) for n in range(pybullet.getNumJoints(body))]
    joints = {info[1].decode(): info[0] for info in infos}

    def gaps(positions):
        for q in positions:
            for joint, value in zip(plan.joints, q, strict=True):
                pybullet.resetJointState(body, joints[joint], value)
            yield min(point[8] for point in pybullet.getClosestPoints(body, obstacle, 9))

    assert min(gaps(np.linspace(*plan.ends, 20))) < 0 < min(gaps(plan.positions)) < 0.04
    pybullet.disconnect(client)


def test_xacro_packages_and_a_gripper_that_may_be_open_or_shut(pincer):
    robot = arm(pincer | {"xacro_args": {"length": 0.3}})
    assert [joint.name for joint in robot.moving] == ["a_joint", "b_joint", "c_joint"]
    assert (robot.moving[1].xyz, robot.tip_link) == ((0, 0, 0.3), "c")
    assert 0 < robot.excess < 0.0101

    def touches(robot, point):
        scene = etude.load_scene({"robot": robot, "points": [point]})
        return checker_of(scene).clearance([0, 0, 0]) < 0

    shut, halfway, opened = [0, -0.05, 0.8], [0, -0.12, 0.77], [0, -0.15, 0.7]
    assert all(touches(pincer, point) for point in (shut, halfway, opened))
    locked = pincer | {"locked": {"left_joint": math.pi / 2}}
    assert [touches(locked, point) for point in (shut, halfway, opened)] == [False, False, True]


def test_a_housing_slides_past_the_base_but_its_arm_cannot_swing_into_it(tmp_path):
    (urdf := tmp_path / "hub.urdf").write_text("""<robot>
      <link name="base"><collision><geometry><box size="0.2 0.2 0.1"/></geometry></collision></link>
      <link name="arm">
        <collision><geometry><sphere radius="0.097"/></geometry></collision>
        <collision>
          <origin xyz="0 0 0.2"/><geometry><box size="0.02 0.02 0.2"/></geometry>
        </collision>
      </link>
      <joint name="pan" type="continuous">
        <parent link="base"/><child link="turret"/><origin xyz="0 0 0.15"/><axis xyz="0 0 1"/>
        <limit velocity="1"/>
      </joint>
      <joint name="lift" type="continuous">
        <parent link="turret"/><child link="arm"/><limit velocity="1"/>
      </joint>
    </robot>""")
    scene = etude.load_scene({"robot": {"urdf": urdf, "tolerance": 0.01}})
    assert etude.plan([0, -1.5], [2, 1.5], scene).success
    with pytest.raises(ConfigError, match=r"arm is .* deep in base"):
        etude.plan([0, 0], [0, 3], scene)


def test_an_srdf_disables_pairs(pincer, tmp_path):
    (srdf := tmp_path / "pincer.srdf").write_text(
        '<robot><disable_collisions link1="left" link2="a"/></robot>'
    )
    assert set(arm(pincer | {"srdf": srdf}).self_collision) == {("a", "c"), ("a", "right")}
    srdf.write_text('<robot><disable_collisions link1="x" link2="y"/></robot>')
    with pytest.raises(ConfigError, match="for the links of"):
        arm(pincer | {"srdf": srdf})


def test_two_arms_on_one_base_need_a_tip_and_the_other_locked(tmp_path):
    joints = "".join(
        f'<link name="{child}"><collision><geometry><sphere radius="0.05"/></geometry></collision>'
        f'</link><joint name="to_{child}" type="revolute"><parent link="{parent}"/>'
        f'<child link="{child}"/><origin xyz="0 {y} 0"/><limit upper="1" velocity="1"/></joint>'
        for side, y in {"left": 0.2, "right": -0.2}.items()
        for parent, child in pairwise(["base", *(f"{side}{n}" for n in range(3))])
    )
    (urdf := tmp_path / "two.urdf").write_text(f'<robot><link name="base"/>{joints}</robot>')
    with pytest.raises(ConfigError, match=r"forks at to_left0 and to_right0.*robot\.tip"):
        arm({"urdf": urdf})
    locked = {f"to_right{n}": 0 for n in range(3)}
    robot = arm({"urdf": urdf, "tip": "left2", "locked": locked})
    assert (len(robot.moving), len(robot.spheres), robot.excess) == (3, 6, 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<robot ", '<robot xmlns="http://www.ros.org" '),
        ('rpy="0.1 0 0"', f'quat_xyzw="{math.sin(0.05)} 0 0 {math.cos(0.05)}"'),
        (
            '<link name="base"/>',
            '<link name="base"><visual><geometry><torus/></geometry></visual></link>',
        ),
        ("<geometry>", "<geometry><!-- ${old} -->"),
    ],
)
def test_other_spellings_give_the_same_arm(tmp_path, old, new):
    (tmp_path / "plain.urdf").write_text(URDF)
    (tmp_path / "other.urdf").write_text(URDF.replace(old, new), encoding="utf-16")
    assert arm({"urdf": tmp_path / "other.urdf"}) == arm({"urdf": tmp_path / "plain.urdf"})
