"""A user's arm with every kind of joint, and axes that are not z."""

import numpy as np
import trimesh

URDF = """<?xml version="1.0" encoding="UTF-8"?>
<robot name="crane">
  <link name="base"/>
  <link name="mast">
    <collision><origin xyz="0 0 0.1"/><geometry><sphere radius="0.06"/></geometry></collision>
  </link>
  <link name="boom">
    <collision><origin xyz="0.15 0 0"/><geometry><sphere radius="0.05"/></geometry></collision>
  </link>
  <link name="bracket"/>
  <link name="rod">
    <collision><geometry><sphere radius="0.04"/></geometry></collision>
  </link>
  <link name="hook">
    <collision><origin xyz="0 0.1 0.3"/><geometry><sphere radius="0.04"/></geometry></collision>
  </link>
  <joint name="wrist" type="revolute">
    <parent link="rod"/><child link="hook"/>
    <origin xyz="0.05 0 0" rpy="0.3 -0.2 0.9"/><axis xyz="0 0.6 0.8"/>
    <limit lower="-3" upper="3" velocity="3" effort="1"/>
  </joint>
  <joint name="slew" type="continuous">
    <parent link="base"/><child link="mast"/>
    <origin xyz="0 0 0.1"/><axis xyz="0 0 -1"/><limit velocity="1" effort="1"/>
  </joint>
  <joint name="luff" type="revolute">
    <parent link="mast"/><child link="boom"/>
    <origin xyz="0 0 0.2" rpy="0.1 0 0"/><axis xyz="0 1 0"/>
    <limit lower="-1.5" upper="1.5" velocity="0.5" effort="1"/>
  </joint>
  <joint name="bolt" type="fixed">
    <parent link="boom"/><child link="bracket"/><origin xyz="0.2 0 0" rpy="0 0.2 0.1"/>
  </joint>
  <joint name="extend" type="prismatic">
    <parent link="bracket"/><child link="rod"/><axis xyz="1 0 0"/>
    <limit lower="0" upper="0.3" velocity="0.2" effort="1"/>
  </joint>
</robot>
"""

SCENE = """\
robot:
  urdf: crane.urdf
  self_collision: [[mast, hook]]
workspace: {min: [-1, -1, -0.2], max: [1, 1, 1]}
boxes:
  - {center: [0.5, 0, 0.2], size: [0.2, 0.3, 0.4]}
spheres:
  - {center: [-0.3, 0.4, 0.5], radius: 0.1}
"""


def write_crane(folder, urdf=URDF, scene=SCENE):
    (folder / "crane.urdf").write_text(urdf)
    (folder / "yard.yaml").write_text(scene)
    return folder / "yard.yaml"


WORKSHOP = """\
robot:
  urdf: crane.urdf
  self_collision: [[mast, hook]]
boxes:
  - {center: [0.5, 0, 0.2], size: [0.1, 0.3, 0.4], quaternion: [0.2, 0.1, 0.3, 0.927]}
cylinders:
  - {center: [-0.5, 0.2, 0.4], radius: 0.08, height: 0.4, quaternion: [0.5, 0, 0, 0.866]}
meshes:
  - {file: wedge.stl, scale: 0.001, position: [0, -0.55, 0.3], quaternion: [0, 0.6, 0, 0.8]}
points:
  - {file: scan.npy, radius: 0.01, position: [0, 0.6, 0.5], quaternion: [0.6, 0, 0, 0.8]}
"""


def write_workshop(folder):
    """The crane among every kind of obstacle, with no walls."""
    write_crane(folder)
    trimesh.creation.cone(100, 300, sections=5).export(folder / "wedge.stl")
    np.save(folder / "scan.npy", np.random.default_rng(0).normal(0, [0.1, 0.05, 0.01], (500, 3)))
    (folder / "workshop.yaml").write_text(WORKSHOP)
    return folder / "workshop.yaml"
