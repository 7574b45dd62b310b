"""A camera that the robot carries: its geometry beside an arm's, and what it learns of a table."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import etude
from etude.data.recording import Recording, write_lerobot
from etude.families.world.dynamics.sprites.egomotion import EgoMotion, carried, plane_speeds
from etude.families.world.dynamics.sprites.kinematics import Kinematics

STATE, FOCAL_LENGTH = "observation.state", 1.6
# Each joint's axis, a point on it, and how far it slides, as a camera 1 above the table sees them.
JOINTS = torch.tensor(
    [
        [[0, 0, 1], [0, -1.5, 0], [0, 0, 0]],
        [[1, 0, 0], [0, -1.0, -0.3], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0.2, 0, -1]],
        [[0, 0.6, 0.8], [0.1, 0, 0], [0, 0, 0]],
    ]
)
ON_TABLE = torch.tensor([[-0.1, 0.1, 1], [0.2, 0.1, 1], [0, -0.2, 1]])


def points_of(points, state):
    """By Rodrigues's formula for vectors, one joint after another."""
    for (axis, pivot, slide), angle in zip(JOINTS, state, strict=True):
        across = torch.linalg.cross(axis[None], points - pivot)
        inward = torch.linalg.cross(axis[None], across)
        points = points + angle.sin() * across + (1 - angle.cos()) * inward + angle * slide
    return points


def pixels_of(points, state):
    points = points_of(points, state)
    return FOCAL_LENGTH * points[:, :2] / points[:, 2:]


@pytest.fixture
def arm():
    axes, pivots, slides = JOINTS.unbind(dim=1)
    at_table = torch.linalg.cross(axes, torch.tensor([0, 0, 1]) - pivots) + slides
    moves = at_table * torch.tensor([FOCAL_LENGTH, FOCAL_LENGTH, 1]) / 2
    kinematics = Kinematics(cameras=1, joints=len(JOINTS)).requires_grad_(False)
    kinematics.screws.weight.copy_(torch.cat([axes, moves], dim=1).flatten())
    return kinematics


def chain_of(arm):
    return arm(moving=torch.ones(1, 1), lags=torch.zeros(1, 1))


def views_at(arm, states):
    return chain_of(arm).views(states, 0 * states)


def mapped(pixels, homographies):
    places = F.pad(pixels, (0, 1), value=1) @ homographies[:, 0].mT
    return places[..., :2] / places[..., 2:]


def test_a_pixel_leads_to_the_same_place_on_the_table_from_any_pose(arm):
    states = 0.2 * torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
    pixels = torch.stack([pixels_of(ON_TABLE, state) for state in states])
    onto_table = arm.viewpoint(views_at(arm, states), 0).onto_levels(torch.zeros(1))

    assert pixels.std(dim=0).min() > 0.2
    true = FOCAL_LENGTH * ON_TABLE[:, :2].expand(20, -1, -1)
    torch.testing.assert_close(mapped(pixels, onto_table), true, atol=2e-3, rtol=0)


def test_a_fingers_mirror_image_in_the_table_leads_back_to_the_finger(arm):
    states = 0.2 * torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
    finger, corners = torch.tensor([0.05, 0.1, 0.25]), [points_of(ON_TABLE, s) for s in states]
    a, b, c = torch.stack(corners).unbind(dim=1)
    normal = F.normalize(torch.linalg.cross(b - a, c - a))
    image = finger + 2 * normal * ((a - finger) * normal).sum(dim=1, keepdim=True)
    pixels = FOCAL_LENGTH * image[:, None, :2] / image[:, None, 2:]
    onto_robot = arm.viewpoint(views_at(arm, states), 0).onto_robot(finger[2:])

    assert pixels.std(dim=0).min() > 0.1
    true = finger[:2].expand(20, 1, -1)
    torch.testing.assert_close(mapped(pixels, onto_robot), true, atol=2e-3, rtol=0)


def test_a_camera_that_nears_a_raised_plane_sees_its_points_where_a_pinhole_would(arm):
    states = torch.linspace(0, 1, 40)[:, None] * torch.tensor([0.1, -0.1, 0.4, 0.8])
    chain, points = chain_of(arm), ON_TABLE - torch.tensor([0, 0, 0.2])
    planes = arm.planes(views_at(arm, states[:1]), torch.tensor([[0.2]]))
    seen = F.pad(pixels_of(points, states[0]), (0, 1), value=1)
    for before, after in pairwise(states[:, None]):
        speed = plane_speeds(planes, chain.twists(before, 0 * before, after - before))
        planes, seen = carried(planes, speed), seen @ torch.linalg.matrix_exp(speed[0, 0, 0]).T

    assert planes.norm() > 2 / 0.8, "it is at less than half the distance"
    true = pixels_of(points, states[-1])
    torch.testing.assert_close(seen[:, :2] / seen[:, 2:], true, atol=0.03, rtol=0.03)


def test_a_wrist_camera_moves_despite_its_gripper_and_a_fixed_one_rests_despite_the_arm():
    torch.manual_seed(0)
    first, other = torch.rand(2, 16, 3, 24, 32)
    wrist, fixed = other.clone(), first.clone()
    wrist[..., 16:, :], fixed[..., 16:, :] = first[..., 16:, :], other[..., 16:, :]
    wrist[:7] = first[:7]
    ego = EgoMotion((2, 1), 8, features=1, state=1, actions=1)
    ego.kinematics.screws.weight.data.normal_()
    ego.fit(0, first, wrist)
    ego.fit(1, first, fixed)
    views = ego.chain().views(torch.ones(1, 1), torch.zeros(1, 1))[0]
    assert [view.equal(torch.eye(4)) for view in views] == [False, True]


def test_a_start_from_a_fixed_camera_lets_the_new_one_move(tmp_path):
    rng = np.random.default_rng(0)

    def trained(name, views, **flags):
        def episode(_):
            frames = np.broadcast_to(rng.integers(256, size=(views, 8, 8, 3)), (14, 8, 8, 3))
            return Recording("", {"top": np.uint8(frames), "action": rng.random((14, 1), "f")})

        write_lerobot(tmp_path / name, map(episode, range(2)), fps=10, robot_type="slider")
        flags |= {"data": tmp_path / name, "steps": 1, "val_fraction": 0}
        run = etude.train_preset("world-tiny", out=tmp_path / f"{name}-run", **flags)
        return etude.load(run.folder).network.motion.ego.moving.item()

    assert not trained("fixed", 1)
    assert trained("wrist", 14, init=tmp_path / "fixed-run")


def errors_after_a_pan(folder, with_state):
    """Relative to repeating a frame: in what the true frame showed, and in the rest."""
    rng = np.random.default_rng(0)
    coarse = torch.tensor(rng.random((1, 3, 4, 16)), dtype=torch.float32)
    table = F.interpolate(coarse, (24, 96), mode="bilinear")[0].movedim(0, -1)
    table = (255 * table).byte().numpy()

    def episode(start, actions):
        places = start + np.cumsum(actions) - actions
        columns = {"wrist": np.stack([table[:, x : x + 32] for x in places])}
        columns |= {STATE: np.float32(places[:, None])} if with_state else {}
        return columns | {"action": np.float32(actions[:, None])}

    starts = rng.integers(21, 44, size=20)
    actions = rng.choice([-1, 1], size=(20, 1)) * rng.integers(1, 4, size=(20, 8))
    recordings = [Recording("", episode(*each)) for each in zip(starts, actions, strict=True)]
    write_lerobot(folder / "data", recordings, fps=10, robot_type="slider")
    quick = {"steps": 80, "lr": 0.01, "microbatch_size": None, "eval_every": 0, "ema.decay": None}
    flags = {"data": folder / "data", "out": folder / "run", "val_fraction": 0, "unroll": 6}
    model = etude.load(etude.train_preset("world-tiny", **flags, **quick).folder)
    true = episode(24, np.full(8, 3))
    state = true[STATE][:2] if with_state else None
    imagined = model.imagine(true["wrist"][:2], true["action"][:-1], state=state)[-1]

    errors, repeating = (
        np.abs(each - 1.0 * true["wrist"][-1]) for each in (imagined, true["wrist"][1])
    )
    return [errors[part].mean() / repeating[part].mean() for part in (np.s_[:, :14], np.s_[:, 14:])]


def test_it_pans_over_a_table_and_with_a_state_knows_what_lies_out_of_view(tmp_path):
    seen, mapped = errors_after_a_pan(tmp_path / "state", with_state=True)
    seen_without, guessed = errors_after_a_pan(tmp_path / "none", with_state=False)

    assert max(seen, seen_without) < 0.25
    assert mapped < guessed / 2
