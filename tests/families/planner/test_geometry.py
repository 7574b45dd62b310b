import json
from pathlib import Path

import numpy as np
import pybullet
import pybullet_data
import pytest
import torch

from benchmarks import planner_recheck as recheck
from etude.families.planner.geometry.space import space_of
from etude.families.planner.paths import REFERENCE_SCENES
from etude.families.planner.reference import loose_check
from etude.families.planner.scenes.files import load_scene
from etude.families.planner.scenes.spec import Box, Robot, Scene, Sphere, Workspace
from tests.families.planner.arms import SCENE, write_crane

SCENES = ["dense2d-extra", "panda-spheres-extra", "crane"]


@pytest.fixture(scope="module")
def crane(tmp_path_factory):
    return write_crane(tmp_path_factory.mktemp("crane"))


@pytest.fixture
def space(request, crane):
    return space_of(load_scene(crane if request.param == "crane" else request.param))


def poses(space, *shape):
    share = torch.rand(*shape, len(space.lower), generator=torch.Generator().manual_seed(0))
    return torch.lerp(space.lower, space.upper, share)


@pytest.mark.parametrize(("theirs", "ours"), REFERENCE_SCENES.items())
def test_distances_match_the_references_probes(shared, theirs, ours):
    probes = json.loads((shared / f"scenes/{theirs}.json").read_text())["sdf_probes"]
    for name, key in [(ours, "obstacles"), (f"{ours}-extra", "with_extra")]:
        found = space_of(load_scene(name)).obstacles.distance(torch.tensor(probes["points"]).T)
        np.testing.assert_allclose(found, probes[key], atol=3e-6)


def test_the_panda_matches_the_references_probes(shared):
    probes = json.loads((shared / "scenes/panda.json").read_text())["fk_probes"]
    arm, q = space_of(load_scene("panda-spheres")).robot, torch.tensor(probes["q"])
    np.testing.assert_allclose(
        arm.pose(q, "ee_link"), np.array(probes["ee_pose"])[:, :3], atol=2e-6
    )
    centers = arm.place(q.T).centers.permute(2, 1, 0)
    np.testing.assert_allclose(centers, probes["sphere_centers"], atol=2e-6)


@pytest.mark.parametrize("space", ["panda-spheres", "crane"], indirect=True)
def test_kinematics_match_pybullets(space, crane):
    is_panda = space.scene.dof == 7
    folder = Path(pybullet_data.getDataPath()) / "franka_panda" if is_panda else crane.parent
    client = pybullet.connect(pybullet.DIRECT)
    body = pybullet.loadURDF(str(folder / ("panda.urdf" if is_panda else "crane.urdf")))
    infos = [pybullet.getJointInfo(body, n) for n in range(pybullet.getNumJoints(body))]
    joints, links = ({info[k].decode(): info[0] for info in infos} for k in (1, 12))
    for q in poses(space, 20):
        for name, value in zip(space.scene.joint_names, q.tolist(), strict=True):
            pybullet.resetJointState(body, joints[name], value)
        for link in space.scene.robot.spheres:
            place, turn = pybullet.getLinkState(body, links[link], 0, 1)[4:6]
            theirs = np.c_[np.reshape(pybullet.getMatrixFromQuaternion(turn), (3, 3)), place]
            np.testing.assert_allclose(space.robot.pose(q, link), theirs, atol=2e-6)
    pybullet.disconnect(client)


@pytest.mark.parametrize("space", SCENES, indirect=True)
def test_clearance_is_exact_where_it_matters_and_never_too_large(space):
    q = poses(space, 3000)
    true, quick = recheck.clearances(space.scene, q), space.clearance(q, 0.02).numpy()
    np.testing.assert_allclose(space.clearance(q), true, atol=2e-6)
    np.testing.assert_allclose(quick.clip(max=0.02), true.clip(max=0.02), atol=2e-6)
    assert (quick <= true + 2e-6).all()


@pytest.mark.parametrize("space", SCENES, indirect=True)
def test_no_sphere_outruns_the_bound_on_its_travel(space):
    q, robot = poses(space, 4000).T, space.robot
    for change in 0.05 * torch.eye(len(q))[..., None]:
        moved = robot.place((q.T + change.T).clamp(max=space.upper).T).centers
        furthest = (moved - robot.place(q).centers).norm(dim=0).max()
        assert 0.5 * robot.travel(change) < furthest <= robot.travel(change) + 1e-6


@pytest.mark.parametrize("space", SCENES, indirect=True)
def test_the_proof_agrees_with_a_dense_check(space):
    a, b = poses(space, 2, 400)
    edges = torch.stack([a, a.lerp(b, 0.3)], dim=1)
    edges = edges[(space.clearance(edges) > 0).all(dim=1)][:60]
    least = np.array([recheck.least_clearance(space.scene, edge, 4e-3) for edge in edges])
    free = space.is_free(edges).numpy()
    assert 0 < free.sum() < len(free)
    assert (least[free] > 0).all()
    assert (least[~free] < 2e-3).all()


def test_a_wall_thinner_than_any_step_is_found():
    foil = Box(center=(0.3137, 0.0), size=(1e-5, 1.0))
    space = space_of(Scene(workspace=Workspace(min=(-1, -1), max=(1, 1)), boxes=(foil,)))
    paths = torch.tensor([[[-0.9, y], [0.9, y]] for y in (0.0, 0.499, 0.501, torch.nan, 1.5)])
    assert space.is_free(paths).tolist() == [False, False, True, False, False]


def test_a_draft_may_graze_but_never_passes_through():
    disc = Sphere(center=(0.0, 0.0), radius=1e-3)
    square = Workspace(min=(-1, -1), max=(1, 1))
    space = space_of(Scene(robot=Robot(radius=0.05), workspace=square, spheres=(disc,)))
    paths = torch.tensor(
        [[[-x, y], [x, y]] for x, y in [(0.03, 0.052), (0.03, 0.045), (0.9, 0.02)]]
    )
    assert space.is_free(paths).tolist() == [True, False, False]
    assert space.is_free(paths, graze=0.03).tolist() == [True, True, False]


def test_the_strict_check_knows_radii_and_self_collision():
    space = space_of(load_scene("panda-spheres-extra"))
    q = poses(space, 2000)
    still = q[:, None].expand(-1, 2, -1)
    loose, strict = loose_check(space, still)[0], space.is_free(still)
    assert not (strict & ~loose).any()
    assert (loose & ~strict).sum() > 0.3 * loose.sum()
    assert any(" in panda_link2" in space.collision(pose) for pose in q[loose & ~strict])


@pytest.mark.parametrize("space", SCENES, indirect=True)
def test_the_way_out_is_the_gradient(space):
    q = poses(space, 1500).T.clone().requires_grad_()
    centers = space.robot.place(q).centers
    points, reach = centers.flatten(1), space.robot.radii[:, None] + 0.02
    distances = [space.obstacles.distance(points)[None], points - space.obstacles.low]
    distances = torch.cat([*distances, space.obstacles.high - points])
    total = (reach - distances.unflatten(1, centers.shape[1:])).relu().square().sum(dim=(0, 1))
    for pair in space.robot.pairs:
        total = total + (0.02 - space.robot.between(centers, *pair)[0]).relu().square().sum((0, 1))
    [gradient] = torch.autograd.grad(total.sum(), q)

    depth, push = space.intrusion(q.detach(), 0.02)
    agrees = ((push + gradient / 2).abs().amax(dim=0) < 1e-5) & ((depth - total).abs() < 1e-5)
    # Midway between two obstacles, the grid may name the other.
    assert agrees[total > 0].float().mean() > 0.8


def test_unlisted_self_collision_covers_all_links_that_are_apart(tmp_path):
    scene = write_crane(tmp_path, scene=SCENE.replace("  self_collision: [[mast, hook]]\n", ""))
    pairs = {(a.name, b.name) for a, b in space_of(load_scene(scene)).robot.pairs}
    assert pairs == {("mast", "rod"), ("mast", "hook"), ("boom", "hook")}
