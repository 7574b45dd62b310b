import json
from pathlib import Path

import numpy as np
import pybullet
import pybullet_data
import pytest
import torch

from benchmarks import planner_recheck as recheck
from etude.families.planner.bspline import bspline_of
from etude.families.planner.config import GuidanceConfig
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.geometry.robots import Kinematics, to_obstacles
from etude.families.planner.guidance import Guide
from etude.families.planner.paths import REFERENCE_SCENES
from etude.families.planner.reference import loose_check
from etude.families.planner.scenes.files import load_scene
from etude.families.planner.scenes.spec import Box, Robot, Scene, Sphere, Workspace
from tests.families.planner.arms import SCENE, write_crane, write_workshop

SCENES = ["dense2d-extra", "panda-spheres-extra", "crane", "workshop"]
SQUARE = Workspace(min=(-1, -1), max=(1, 1))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crane")
    return {"crane": write_crane(folder), "workshop": write_workshop(folder)}


@pytest.fixture
def checker(request, files):
    return checker_of(load_scene(files.get(request.param, request.param)))


def poses(checker, *shape):
    scene = checker.scene
    return np.float32(
        np.random.default_rng(0).uniform(scene.lower, scene.upper, (*shape, scene.dof))
    )


@pytest.mark.parametrize(("theirs", "ours"), REFERENCE_SCENES.items())
def test_distances_match_the_references_probes(shared, theirs, ours):
    probes = json.loads((shared / f"scenes/{theirs}.json").read_text())["sdf_probes"]
    for name, key in [(ours, "obstacles"), (f"{ours}-extra", "with_extra")]:
        found = to_obstacles(load_scene(name), torch.tensor(probes["points"]), 9)
        np.testing.assert_allclose(found, probes[key], atol=3e-6)


def test_the_panda_matches_the_references_probes(shared):
    probes = json.loads((shared / "scenes/panda.json").read_text())["fk_probes"]
    chain, q = checker_of(load_scene("panda-spheres")).chain, torch.tensor(probes["q"])
    for arm in (chain, Kinematics(chain)):
        pose = np.array(probes["ee_pose"])[:, :3]
        np.testing.assert_allclose(arm.pose(q, "ee_link"), pose, atol=2e-6)
        np.testing.assert_allclose(arm.centers(q), probes["sphere_centers"], atol=2e-6)


def test_clearances_match_motion_bench_makers(mbm):
    for problem, scene in mbm:
        found = checker_of(scene).clearance([problem["start"], problem["goal"]])
        least = np.minimum(problem["scene_clearance"], problem["self_clearance"])
        # etude leaves out the base, which may be the nearest at the start.
        assert found[0] > least[0] - 1e-5
        assert found[1] == pytest.approx(least[1], abs=1e-5)


@pytest.mark.parametrize("checker", ["panda-spheres", "crane"], indirect=True)
def test_kinematics_match_pybullets(checker, files):
    panda = Path(pybullet_data.getDataPath()) / "franka_panda/panda.urdf"
    client = pybullet.connect(pybullet.DIRECT)
    body = pybullet.loadURDF(
        str(panda if checker.scene.dof == 7 else files["crane"].with_name("crane.urdf"))
    )
    infos = [pybullet.getJointInfo(body, n) for n in range(pybullet.getNumJoints(body))]
    joints, links = ({info[k].decode(): info[0] for info in infos} for k in (1, 12))
    for q in poses(checker, 20):
        for name, value in zip(checker.scene.joint_names, q.tolist(), strict=True):
            pybullet.resetJointState(body, joints[name], value)
        for link in checker.scene.robot.spheres:
            place, turn = pybullet.getLinkState(body, links[link], 0, 1)[4:6]
            theirs = np.c_[np.reshape(pybullet.getMatrixFromQuaternion(turn), (3, 3)), place]
            np.testing.assert_allclose(checker.chain.pose([q], link)[0], theirs, atol=2e-6)
            np.testing.assert_allclose(Kinematics(checker.chain).pose(q, link), theirs, atol=2e-6)
    pybullet.disconnect(client)


@pytest.mark.parametrize("checker", SCENES, indirect=True)
def test_clearance_is_exact_up_to_what_is_asked(checker):
    q = poses(checker, 1500)
    true = recheck.clearances(checker.scene, q)
    np.testing.assert_allclose(checker.clearance(q), true, atol=2e-6)
    np.testing.assert_allclose(checker.clearance(q, 0.02), true.clip(max=0.02), atol=2e-6)


@pytest.mark.parametrize("checker", SCENES[:3], indirect=True)
def test_no_sphere_outruns_the_bound_on_its_travel(checker):
    q, chain = poses(checker, 2000), checker.chain
    for joint, change in enumerate(0.05 * np.eye(q.shape[1])):
        moved = chain.centers(np.minimum(q + change, checker.scene.upper)) - chain.centers(q)
        furthest, bound = (
            np.linalg.norm(moved, axis=2).max(axis=0),
            0.05 * chain.spheres[chain.solid, 4 + joint],
        )
        assert (furthest <= bound + 1e-6).all()
        assert furthest.max() > 0.5 * bound.max()


@pytest.mark.parametrize("checker", SCENES, indirect=True)
def test_the_proof_agrees_with_a_dense_check(checker):
    a, b = poses(checker, 2, 400)
    edges = np.stack([a, a + 0.3 * (b - a)], axis=1)
    edges = edges[(checker.clearance(edges) > 0).all(axis=1)][:40]
    least = np.array([recheck.least_clearance(checker.scene, edge, 8e-3) for edge in edges])
    free = checker.is_free(edges)
    assert 0 < free.sum() < len(free)
    assert (least[free] > 0).all()
    assert (least[~free] < 4e-3).all()


def test_a_wall_thinner_than_any_step_is_found():
    checker = checker_of(
        Scene(workspace=SQUARE, boxes=(Box(center=(0.3137, 0.0), size=(1e-5, 1.0)),))
    )
    paths = [[[-0.9, y], [0.9, y]] for y in (0.0, 0.499, 0.501, np.nan, 1.5)]
    assert checker.is_free(paths).tolist() == [False, False, True, False, False]


def test_a_tube_is_proved_as_a_whole():
    disc = Sphere(center=(0.0, 0.0), radius=0.1)
    checker = checker_of(Scene(robot=Robot(radius=0.05), workspace=SQUARE, spheres=(disc,)))
    path = [[[-0.5, 0.16], [0.5, 0.16]]]
    free = [checker.is_free(path, tube=np.array([[0, width]]))[0] for width in (0.009, 0.0101)]
    assert free == [True, False]


def test_the_strict_check_knows_radii_and_self_collision():
    checker = checker_of(load_scene("panda-spheres-extra"))
    q = poses(checker, 2000)
    still = np.stack([q, q], axis=1)
    loose, strict = loose_check(checker, torch.from_numpy(still))[0].numpy(), checker.is_free(still)
    assert not (strict & ~loose).any()
    assert (loose & ~strict).sum() > 0.3 * loose.sum()
    assert any(" in panda_link2" in checker.collision(pose) for pose in q[loose & ~strict])


@pytest.mark.parametrize("checker", SCENES, indirect=True)
def test_guidance_frees_paths_that_graze(checker):
    a, b = poses(checker, 2, 4000)
    a = a[checker.clearance(a) > 0.02]
    b = b[: len(a)]
    spline, config = bspline_of(24, 64), GuidanceConfig(probes=64)
    lines = a[:, None] + 0.3 * spline.places[:, None] * (b - a)[:, None]
    gaps = checker.clearance(spline.basis @ lines, 0.03)
    lines = lines[(gaps[:, [0, -1]] > 0.02).all(axis=1) & (abs(gaps.min(axis=1) + 0.015) < 0.015)][
        :12
    ]
    guided = np.concatenate([Guide(checker, spline, config)(line[None], 20) for line in lines])
    assert len(lines) > 3
    assert checker.is_free(spline.basis @ guided).mean() > 0.7


def test_unlisted_self_collision_covers_all_links_that_are_apart(tmp_path):
    scene = write_crane(tmp_path, scene=SCENE.replace("  self_collision: [[mast, hook]]\n", ""))
    chain = checker_of(load_scene(scene)).chain
    pairs = {(chain.names[a], chain.names[b]) for a, b, _ in chain.pairs}
    assert pairs == {("mast", "rod"), ("mast", "hook"), ("boom", "hook")}
