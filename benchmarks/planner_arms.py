"""Arms go round a post from their URDF alone, and pybullet measures their real meshes' clearance.

With no argument they are pybullet's own. The start and the goal are drawn so that the straight line
between them hits the post. Times are CPU time, and fitting is timed only if it is not cached.

python benchmarks/planner_arms.py [URDF...]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pybullet
import pybullet_data
import trimesh
import yourdfpy

import etude
from etude.families.planner.bspline import evenly_spaced
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.problems import draw_ends
from etude.families.planner.scenes import urdf

STOCK = ("franka_panda/panda.urdf", "kuka_iiwa/model.urdf", "xarm/xarm6_with_gripper.urdf")
PROBLEMS, POSES = 5, 100


def for_pybullet(path, folder):
    """A copy with no macros or packages, and only the collision shapes."""
    if path.is_relative_to(pybullet_data.getDataPath()):
        return path
    read = urdf.Urdf(path, {})
    for collision in (each for own in read.collisions.values() for each in own):
        if mesh := collision.geometry.mesh:
            copy = folder / f"{id(mesh)}.obj"
            trimesh.load_mesh(read.mesh_file(mesh.filename)).export(copy)
            mesh.filename = str(copy)
    links = [yourdfpy.Link(name, collisions=own) for name, own in read.collisions.items()]
    robot = yourdfpy.Robot("arm", links, list(read.joints.values()))
    copy = yourdfpy.URDF(robot, build_scene_graph=False, load_meshes=False)
    (folder / "arm.urdf").write_bytes(copy.write_xml_string())
    return folder / "arm.urdf"


def measure(path, folder):
    began = time.process_time()
    arm = etude.load_scene({"robot": {"urdf": path}})
    fitting, reach = time.process_time() - began, arm.robot.reach
    post = {
        "center": [0.33 * reach, 0, 0.25 * reach],
        "radius": 0.03 * reach,
        "height": 0.5 * reach,
    }
    scene = etude.load_scene({"extends": arm, "cylinders": [post]})
    rng = np.random.default_rng(0)
    drawn = [draw_ends(checker_of(scene), scene.end_clearance, rng) for _ in range(60 * PROBLEMS)]
    problems = np.array(drawn, float)
    blocked = checker_of(arm).is_free(problems) & ~checker_of(scene).is_free(problems)

    pybullet.resetSimulation()
    body = pybullet.loadURDF(str(for_pybullet(path, folder)), useFixedBase=True)
    center = post.pop("center")
    shape = pybullet.createCollisionShape(pybullet.GEOM_CYLINDER, **post)
    obstacle = pybullet.createMultiBody(0, shape, basePosition=center)
    infos = [pybullet.getJointInfo(body, n) for n in range(pybullet.getNumJoints(body))]
    joints, seconds, gaps = {info[1].decode(): info[0] for info in infos}, [], []
    for start, goal in problems[blocked][:PROBLEMS]:
        began = time.process_time()
        plan = etude.plan(start, goal, scene)
        seconds.append(time.process_time() - began)
        for q in evenly_spaced(plan.positions, POSES):
            for joint, value in zip(plan.joints, q, strict=True):
                pybullet.resetJointState(body, joints[joint], value)
            gaps += [point[8] for point in pybullet.getClosestPoints(body, obstacle, 0.1)]
    count, median = sum(map(len, arm.robot.spheres.values())), np.median(seconds)
    print(
        f"\n{path.parent.name}/{path.name}: {scene.dof} joints; {count} spheres with "
        f"{1000 * arm.robot.excess:.1f} mm of excess in {fitting:.1f} s; {len(seconds)} plans in a "
        f"median {1000 * median:.0f} ms; pybullet's least gap {1000 * min(gaps):.1f} mm"
    )


if __name__ == "__main__":
    pybullet.connect(pybullet.DIRECT)
    for name in sys.argv[1:] or [Path(pybullet_data.getDataPath(), name) for name in STOCK]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(name), Path(scratch))
