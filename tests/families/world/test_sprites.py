"""Sprites: the geometry by two routes, and a camera that pans, learned through the engine."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import etude
from etude.data.recording import Recording, write_lerobot
from etude.errors import ConfigError, DataError
from etude.families.world.classifiers.images import Blobs
from etude.families.world.dynamics.config import SpritesConfig
from etude.families.world.dynamics.sprites import network, warp
from etude.families.world.dynamics.sprites.camera import Camera
from etude.families.world.dynamics.sprites.contacts import Contacts
from etude.families.world.dynamics.sprites.hues import HuePrior
from etude.sim import push
from etude.workflows.presets import resolve

STATE = "observation.state"


def view(scene, x):
    return scene[:, x : x + 32]


@pytest.fixture(scope="module")
def panning(tmp_path_factory):
    """A wide camera slides over a scene of its own in each episode. A tall one stands still."""
    rng = np.random.default_rng(0)

    def episode(_):
        coarse = torch.tensor(rng.random((1, 3, 4, 16)), dtype=torch.float32)
        scene = F.interpolate(coarse, (24, 96), mode="bilinear")[0].movedim(0, -1)
        scene, actions = (255 * scene).byte().numpy(), rng.integers(-2, 3, size=14)
        places = 32 + np.cumsum(actions) - actions
        columns = {
            "wrist": np.stack([view(scene, x) for x in places]),
            "side": np.stack([scene[:, :16]] * len(places)),
            STATE: np.float32(places[:, None]),
            "action": np.float32(actions[:, None]) / 4,
        }
        return Recording("", columns)

    folder = tmp_path_factory.mktemp("panning")
    write_lerobot(folder / "data", map(episode, range(20)), fps=10, robot_type="slider")
    quick = {"steps": 70, "lr": 0.01, "microbatch_size": None, "eval_every": 0, "ema.decay": None}
    etude.train_preset(
        "world-tiny", data=folder / "data", out=folder / "run", cameras=["wrist", "side"], **quick
    )
    return folder


def test_it_follows_a_moving_camera_beside_a_fixed_one_in_scenes_that_it_never_saw(panning):
    figures = etude.evaluate(panning / "run").to_dict()

    assert "24×32 and 24×16" in figures["method"]
    assert figures["psnr"] > figures["psnr_repeat_last"] + 5
    assert figures["action_sensitivity"] > 5
    assert not (panning / "run/tokenizer").exists()


def test_the_state_that_a_policy_sees_follows_the_actions(panning):
    env = etude.load(panning / "run").as_env(panning / "data")
    env.reset(seed=0)
    seen = [env.step(np.float32([action / 4]))[0][STATE].item() for action in (2, 2, -1, 0)]
    assert seen == pytest.approx([34, 36, 35, 35], abs=0.3)


def test_from_one_frame_the_robot_moves_at_once_and_stops_at_its_limit(tmp_path):
    """Smooth commands are as well predicted by the last motion, which a first frame lacks."""
    rng = np.random.default_rng(0)

    def episode(speed):
        actions = speed * np.float32(np.sin(np.arange(40) / 6 + rng.uniform(0, 7)))[:, None]
        frames = np.zeros((40, 8, 8, 3), np.uint8)
        return Recording("", {"top": frames, STATE: actions.cumsum(0) - actions, "action": actions})

    write_lerobot(tmp_path / "data", map(episode, [1] * 8), fps=10, robot_type="slider")
    flags = {"data": tmp_path / "data", "steps": 1, "lr": 0, "val_fraction": 0}
    run = etude.train_preset("world-tiny", out=tmp_path / "run", **flags)
    env = etude.load(run.folder).as_env(tmp_path / "data", max_steps=40)
    env.reset(seed=0)
    seen = [env.step(np.float32([0.8]))[0][STATE].item() for _ in range(30)]

    assert seen[:3] == pytest.approx([0.8, 1.6, 2.4], abs=0.1)
    highest = max(each[STATE][:].max() for each in etude.open_dataset(tmp_path / "data"))
    assert highest - 0.05 < seen[-1] <= highest

    flags |= {"init": run.folder, "out": tmp_path / "wider", "data": tmp_path / "fast"}
    write_lerobot(flags["data"], map(episode, [3] * 8), fps=10, robot_type="slider")
    limits = etude.load(etude.train_preset("world-tiny", **flags).folder).network.motion.state
    assert limits.high.item() > 2 * highest


def test_the_success_classifier_is_told_within_half_a_pixel_how_far_puck_is_from_goal(push_data):
    episodes = list(etude.open_dataset(push_data))
    clips = torch.tensor(np.stack([e[push.CAMERA][:][[0, -3, -2, -1]] for e in episodes])) / 255
    puck, goal = np.split(np.stack([e[push.LAYOUT][:][-3:] for e in episodes]), 2, axis=2)
    torch.manual_seed(0)
    blobs = Blobs((push.SIZE, push.SIZE))
    blobs.fit(clips)
    # Features that are logarithms of squared distances, turned back into pixels.
    measured = ((blobs(clips[:, 0], clips[:, 1:]) - 1).exp() - 1e-3).abs().sqrt() * 31.5
    true = push.SIZE * np.linalg.norm(puck - goal, axis=2, keepdims=True)

    assert true.std() > 1
    assert np.median(np.abs(measured.numpy() - true), axis=(0, 1)).min() < 0.5


def test_unmoved_sprites_give_back_a_frame_of_any_size(panning):
    camera = etude.load(panning / "run").network.cameras[0]
    frames = torch.rand(2, 3, 45, 70, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        drawn = camera.draw(camera.cut(frames).images, torch.eye(3).expand(2, 1, 3, 3, 3))
    assert (drawn[:, 0, :3] - frames).abs().mean() < 0.01


def test_the_state_is_optional_and_checked(panning):
    model, episode = etude.load(panning / "run"), etude.open_dataset(panning / "data")[0]
    frames, state = {key: episode[key][:2] for key in ("wrist", "side")}, episode[STATE][:2]
    given, guessed = (model.imagine(frames, episode.actions[:4], state=s) for s in (state, None))

    assert (given["wrist"] != guessed["wrist"]).any()
    for imagined in (given, guessed):
        assert np.abs(imagined["wrist"].astype(int) - episode["wrist"][2:5]).mean() < 12
    with pytest.raises(DataError, match=r"state must have shape \(2, 1\)"):
        model.imagine(frames, episode.actions[:4], state=np.zeros((2, 3)))


def test_a_long_rollout_at_full_speed_stays_finite(panning):
    model, episode = etude.load(panning / "run"), etude.open_dataset(panning / "data")[0]
    frames = {key: episode[key][:1] for key in ("wrist", "side")}
    assert model.imagine(frames, np.full((300, 1), 50))["wrist"][-1].any()


def test_contact_with_the_right_constants_is_the_physics_of_push_against_a_wall_too():
    contacts, wall = Contacts((1, 2), state=2), 1 - 2 * push.PUCK_RADIUS - 0.75
    contacts.joints.weight.data = torch.tensor([[-1, 0, 0, 0, 0], [1, 0.7, 0, 0, 0.7]])
    contacts.pairs.weight.data = torch.tensor([[-1, 0, 0], [1, 0, 1 / 3], [-1, 0, 0], [-1, 0, 0]])
    contacts.walls.weight.data = torch.tensor(
        [[-wall, -wall, wall, wall, 1, 1], [0] * 4 + [-1] * 2]
    )
    log_areas = 2 * (2 * torch.tensor([[[push.PUCK_RADIUS, push.PUSHER_RADIUS]]])).log()
    env, rng, errors, blocked = push.PushEnv(), np.random.default_rng(0), [], 0

    def centroids():
        return 2 * torch.view_as_real(torch.tensor([[[env.puck, env.pusher]]]).cfloat()) - 1

    for _ in range(800):
        towards = np.exp(2j * np.pi * rng.random())
        env.puck = complex(rng.choice([0.5, 1 - push.PUCK_RADIUS]), 0.5)
        env.pusher = env.puck - push.CONTACT * towards
        if towards.real < 0.2:
            continue
        before, action = centroids(), towards * np.exp(1j * rng.uniform(-1, 1))
        env.step(action := np.float32([action.real, action.imag]))
        moved, change = contacts(torch.zeros(1, 1)).move(
            before, before, log_areas, torch.tensor(action)[None]
        )
        errors.append((before + moved - centroids()).norm(dim=3).max().item() * push.SIZE / 2)
        assert change[0].tolist() == pytest.approx((moved[0, 0, 1] / 0.07).tolist(), abs=0.01)
        blocked += change.norm() < 0.5

    assert blocked > 10
    assert np.median(errors) < 0.03
    assert max(errors) < 0.6


def test_a_wall_that_two_cameras_see_stops_the_robot_and_does_not_throw_it_back():
    contacts, at_wall = Contacts((2, 1), state=1), torch.tensor([0.75, 0]).expand(1, 2, 1, 2)
    contacts.joints.weight.data[:] = torch.tensor([1, 1, 0])
    contacts.walls.weight.data[:, 4:] = 1
    solids = contacts(moving=torch.zeros(2, 1))
    moved, change = solids.move(at_wall, at_wall, torch.zeros(1, 2, 1), torch.ones(1, 1))
    assert moved.abs().max() < 1e-3
    assert change.item() == pytest.approx(0, abs=0.01)


def test_what_a_sprite_hid_is_filled_in_from_around_it_and_keeps_none_of_its_colour():
    image = torch.tensor([0.2, 0.2, 0.3])[None, :, None, None].repeat(1, 1, 48, 64)
    image[..., 8:40, 24:56] = torch.tensor([0.9, 0.8, 0.1])[:, None, None]
    camera = Camera(SpritesConfig(sprites=2), (48, 64), condition=1)
    camera.fit(image)
    camera.colours.weight.data *= 3
    away = torch.eye(3).repeat(1, 1, 2, 1, 1)
    away[..., 1, 0, 2] = 3
    with torch.no_grad():
        drawn = camera.draw(camera.cut(image).images, away)[:, 0, :3]
    assert (drawn - image[..., :1, :1]).abs().max() < 0.02


def test_only_an_object_of_its_own_hue_must_keep_its_sprite_and_keep_it_to_itself():
    table, can, shade, hand = [0.6, 0.5, 0.5], [0.9, 0.7, 0.1], [0.5, 0.4, 0.1], [0.1, 0.1, 0.1]
    colours, prior = torch.tensor([table, can, shade, hand]), HuePrior(4)
    prior.fit(colours)
    image = colours.repeat_interleave(torch.tensor([60, 9, 3, 18]), dim=0).T[None]

    def loss(*sprites):
        owners = torch.tensor(sprites).repeat_interleave(torch.tensor([60, 9, 3, 18]))
        return prior(image, F.one_hot(owners, 4).T[None].float()).item()

    assert loss(0, 1, 2, 3) == loss(0, 1, 1, 0) == 0
    assert loss(0, 0, 0, 3) > loss(0, 1, 1, 1) > 0


def test_objects_of_like_hues_do_not_claim_each_others_pixels():
    colours, prior = torch.tensor([[0.5] * 3, [0.9, 0.1, 0.1], [0.9, 0.4, 0.1]]), HuePrior(3)
    prior.fit(colours)
    image, masks = (each.repeat_interleave(3, dim=1)[None] for each in (colours.T, torch.eye(3)))

    assert prior.weights.tolist() == [0, 1, 1]
    assert prior(image, masks).item() == 0


def test_training_finds_the_hue_of_pushs_puck(push_data, tmp_path):
    flags = {"steps": 1, "network.sprites": 5, "network.resolution": 64, "val_fraction": 0}
    run = etude.train_preset("world-tiny", data=push_data, out=tmp_path, judge=False, **flags)
    prior = etude.load(run.folder).network.cameras[0].prior
    orange = torch.tensor([232, 106, 51]) / 255

    assert (prior.hues[prior.weights > 0] - (orange - orange.mean())).norm(dim=1).min() < 0.1


def test_every_fourth_step_unrolls_as_many_frames_as_the_longest_episode_has(
    panning, tmp_path, monkeypatch
):
    monkeypatch.setattr(network, "_SHORT", 3)
    unrolled, image_losses = [], network.SpriteDynamics._image_losses

    def noted(self, sprites, start, path, actions, clips):
        unrolled.append(actions.shape[1])
        return image_losses(self, sprites, start, path, actions, clips)

    monkeypatch.setattr(network.SpriteDynamics, "_image_losses", noted)
    flags = {"steps": 9, "unroll": 500, "microbatch_size": None, "val_fraction": 0}
    etude.train_preset("world-tiny", data=panning / "data", out=tmp_path, **flags)

    assert unrolled == [1, 1, 1, 2, 14, 2, 3, 3, 14]


def test_gathering_samples_as_grid_sample_does():
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(2, 4, 5, 7, generator=generator, requires_grad=True)
    grid = (1.5 * torch.randn(2, 3, 11, 2, generator=generator)).requires_grad_()
    results = [route(images, grid) for route in (warp.sample, warp.sample_by_gathering)]
    gradients = [torch.autograd.grad(each.square().sum(), (images, grid)) for each in results]

    torch.testing.assert_close(*results)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(5, 9), (12, 16), (30, 41)])
def test_resizing_is_torchs_own(size):
    images = torch.rand(2, 3, 12, 20, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(images, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(warp.resized(images, size), expected)


def test_sources_undo_a_homography():
    generator = torch.Generator().manual_seed(0)
    homography = torch.eye(3) + 0.1 * torch.randn(3, 3, generator=generator)
    points = torch.rand(9, 2, generator=generator)
    moved = F.pad(points, (0, 1), value=1) @ homography.T
    torch.testing.assert_close(warp.sources(homography, moved[:, :2] / moved[:, 2:]), points)


@pytest.mark.parametrize(
    "flags", [{"parent.size": 32}, {"tokenizer": "t"}, {"network.recall": True}]
)
def test_a_setting_of_tokens_gives_the_preset_over_tokens(flags):
    own, latent = (vars(resolve(name, flags)) for name in ("world-small", "world-latent"))
    assert own == latent | {"preset": "world-small"}
    with pytest.raises(ConfigError, match=r"does nothing here|no setting"):
        resolve("world-small", flags | {"network.architecture": "sprites"})
