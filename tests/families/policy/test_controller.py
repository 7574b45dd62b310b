"""The control loop: on a scripted policy, where each action is known, and on a trained one."""

import threading
from dataclasses import replace

import numpy as np
import pytest

import etude
from etude.data.cached import state_of
from etude.families.policy.guards import check_state
from etude.families.policy.interface import Interface, Prediction
from etude.families.policy.robot import ranges
from etude.families.skills.config import Wrap
from tests.families.policy.reach import SPEED, Reach

JOINTS = ("pan.pos", "lift.pos", "elbow.pos")
ARM = Interface(
    cameras={"observation.images.top": (8, 8, 3)},
    state={"observation.state": 3},
    state_names={"observation.state": JOINTS},
    action_names=(*JOINTS, "base.vel"),
    execute=4,
    fps=50,
    state_range=((-100, 100),) * 3,
    start_range=((-5, 5), (-99, -90), (80, 90)),
    action_range=((-100, 100),) * 3 + ((-1, 1),),
    is_position=(True, True, True, False),
    follows=(0, 1, 2, -1),
    largest_step=(5, 5, 5, 1),
)
HOME = np.float32([0, -95, 85])


class Ramp:
    """From the state that it is given, it turns the first joint by `speed` at each step."""

    def __init__(self, interface=ARM, speed=1.0):
        self.interface, self.speed, self.open = interface, speed, threading.Event()
        self.open.set()

    def infer(self, steps, prompt, rng):
        self.open.wait(5)
        chunk = np.tile([*steps[-1]["observation.state"], 0.5], (16, 1))
        chunk[:, 0] += self.speed * np.arange(1, 17)
        return Prediction(chunk)


def look(state, tick=0):
    return {"top": np.full((8, 8, 3), tick, np.uint8), "observation.state": state}


def drive(controller, ticks, state=HOME, frozen=False):
    actions = []
    for tick in range(ticks):
        actions.append(controller.step(look(state, 0 if frozen else tick)))
        state = actions[-1][:3]
    return np.array(actions)


@pytest.mark.parametrize("how", [{"background": False, "latency": n} for n in (0, 3, 7)] + [{}])
def test_latency_neither_repeats_nor_skips_an_action(how):
    with etude.Controller(Ramp(), **how) as controller:
        np.testing.assert_allclose(drive(controller, 40)[:, 0], np.arange(1, 41), atol=1e-4)
        assert not controller.clamps


def test_a_latency_past_the_chunk_holds_and_then_raises():
    controller = etude.Controller(Ramp(), background=False, latency=16)
    actions = drive(controller, 17)
    np.testing.assert_array_equal(actions[-1], [16, -95, 85, 0])
    with pytest.raises(etude.EtudeError, match="chunks cover only 16"):
        drive(controller, 9)


def test_an_angle_that_wraps_is_blended_and_limited_the_short_way():
    class Turning(Ramp):
        def infer(self, steps, prompt, rng):
            chunk = super().infer(steps, prompt, rng).actions
            chunk[:, 0] = (chunk[:, 0] + rng.normal() + 100) % 200 - 100
            return Prediction(chunk)

    arm = replace(ARM, action_wraps=(Wrap(index=0, turn=200, start=-100, mean=0),))
    pan = drive(etude.Controller(Turning(arm, speed=3), background=False), 200)[:, 0]
    assert np.abs(pan).max() <= 100
    assert 0 < (np.diff(pan) % 200).min() < (np.diff(pan) % 200).max() < 5.001


def test_steps_and_ranges_are_limited_and_counted():
    controller = etude.Controller(Ramp(speed=40), background=False)
    pan = drive(controller, 30)[:, 0]
    np.testing.assert_array_equal(pan, np.arange(5, 155, 5).clip(max=100))
    assert controller.clamps["step"] == 19
    assert controller.clamps["range"] > 10


def test_a_stalled_policy_gives_a_hold_and_an_error_and_never_an_old_chunk():
    policy = Ramp()
    with etude.Controller(policy, timeout=0.2) as controller:
        actions = list(drive(controller, 1))
        policy.open.clear()
        with pytest.raises(etude.EtudeError, match="not answered"):  # noqa: PT012
            for tick in range(1, 200):
                actions.append(controller.step(look(actions[-1][:3], tick)))
        policy.open.set()
    actions = np.array(actions)
    assert (np.diff(actions[:, 0]) >= 0).all()
    np.testing.assert_array_equal(actions[-1], [*actions[-2, :3], 0])


def test_any_failure_of_the_policy_gives_a_hold_and_then_an_error():
    policy = Ramp()
    controller = etude.Controller(policy, background=False)
    state = drive(controller, 4)[-1, :3]
    policy.speed = None
    np.testing.assert_array_equal(controller.step(look(state, 4)), [*state, 0])
    with pytest.raises(etude.EtudeError, match="The policy failed: TypeError"):
        controller.step(look(state, 5))


def test_a_chunk_from_before_a_bad_observation_is_dropped():
    controller = etude.Controller(Ramp(), background=False)
    drive(controller, 2)
    with pytest.raises(etude.EtudeError, match="finite"):
        controller.step(look([np.nan] * 3))
    assert controller.step(look([-2, -95, 85], 3))[0] == -1


def test_joints_by_name_feed_only_one_key():
    keys = {"observation.state": JOINTS, "observation.velocity": JOINTS}
    arm = Interface(state=dict.fromkeys(keys, 3), state_names=keys)
    with pytest.raises(etude.EtudeError, match="velocity names the same joints"):
        etude.Controller(Ramp(arm)).step(dict.fromkeys(JOINTS, 0.0))


def test_a_shut_gripper_is_not_taken_for_radians():
    ends = ((-2, 2),) * 3
    arm = Interface(state={"s": 4}, state_range=(*ends, (0, 100)), start_range=(*ends, (90, 100)))
    assert check_state(np.zeros(4), arm) is None


def test_a_frozen_camera_stops_a_moving_robot_but_not_a_resting_one():
    drive(etude.Controller(Ramp(speed=0), background=False), 60, frozen=True)
    with pytest.raises(etude.EtudeError, match=r"images.top has given the same frame for 25"):
        drive(etude.Controller(Ramp(), background=False), 60, frozen=True)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (look(np.radians(HOME)), "radians where the data has degrees"),
        (look(HOME * 4096 / 360 + 2048), r"\.pos is .*servo ticks where the data has degrees"),
        (look([0, np.nan, 85]), "finite"),
        ({"observation.state": HOME}, "no key 'observation.images.top'"),
        ({"top": look(HOME)["top"], "pan.pos": 0, "lift.pos": -95}, "lacks elbow.pos"),
    ],
)
def test_a_wrong_first_observation_is_refused(observation, message):
    controller = etude.Controller(Ramp())
    with pytest.raises(etude.EtudeError, match=message):
        controller.step(observation)
    assert controller.step(look(HOME))[0] == 1


def test_another_rate_is_refused():
    with pytest.raises(etude.EtudeError, match=r"30 steps a second.*had 50"):
        etude.Controller(Ramp(), fps=30)


def test_named_joints_in_any_order_give_the_same_motion():
    joints = dict(reversed(list(zip(JOINTS, HOME.tolist(), strict=True))))
    looks = [look(HOME), look(joints), joints | {"top": look(HOME)["top"]}]
    controllers = [etude.Controller(Ramp()) for _ in looks]
    for controller, observation in zip(controllers, looks, strict=True):
        action = controller.named(controller.step(observation))
        assert action == {"pan.pos": 1, "lift.pos": -95, "elbow.pos": 85, "base.vel": 0.5}


@pytest.mark.parametrize(
    "name", ["cr5_banana", "g1_real_small_v30", "g1_real_v21", "gr1_sim_v20", "pusht_human"]
)
def test_no_held_out_start_of_a_real_recording_is_refused_but_other_units_are(shared, name):
    dataset = etude.open_dataset(shared / "data" / name)
    states = [state_of(dataset[n], dataset.state_keys) for n in range(min(len(dataset), 50))]
    for number, own in enumerate(states):
        others = states[:number] + states[number + 1 :]
        every, starts = np.concatenate(others), np.array([each[0] for each in others])
        interface = Interface(
            state=dataset.state_widths,
            state_range=ranges(every.min(0), every.max(0)),
            start_range=ranges(starts.min(0), starts.max(0)),
        )
        check_state(own[0], interface)
        with pytest.raises(etude.EtudeError, match="likely cause"):
            check_state(np.degrees(own[0]), interface)


def test_a_trained_policy_knows_its_robot_and_reaches_through_a_latency(reach_run):
    controller = etude.Controller(reach_run, prompt="Go to it.", background=False, latency=2)
    assert controller.interface.is_position[:2] == (True, True)
    assert controller.interface.follows[:2] == (0, 1)
    assert controller.interface.largest_step == pytest.approx((SPEED, SPEED, 0), abs=1e-3)
    reached = alarms = 0
    for seed in range(1000, 1010):
        env, won = Reach(), False
        observation, _ = env.reset(seed=seed)
        controller.reset()
        for _ in range(24):
            observation, *_, info = env.step(controller.step(observation))
            won |= info["is_success"]
        reached, alarms = reached + won, alarms + controller.alarm
    assert reached >= 9
    assert alarms <= 3
    controller.reset()
    controller.step({"hand": [500, 500], "mark": [750, 250]})
    assert controller.alarm


def test_act_refuses_other_units_unless_told_not_to(reach_run):
    policy, far = etude.load(reach_run), {"hand": [5e5, 5e5], "mark": [5e5, 5e5]}
    with pytest.raises(etude.EtudeError, match=r"\] is 5e\+05.*millimetres"):
        policy.act(far, "Go to it.")
    policy.check_state = False
    assert policy.act(far, "Go to it.").shape == (3,)
