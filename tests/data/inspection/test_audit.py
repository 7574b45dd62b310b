"""A small arm with two cameras and two tasks, and each fault planted in one of its episodes."""

import json
import shlex
from dataclasses import replace
from functools import cache
from html.parser import HTMLParser

import numpy as np
import pytest
from faults import FAULTS, Demo, Planter

from etude.data.config import DataConfig, PickConfig
from etude.data.episode import Dataset, Episode
from etude.data.inspection.findings import inspect_dataset
from etude.data.split import open_corpus
from tests.data.builders import write, write_video

TASKS = ["reach"] * 6 + ["wipe"] * 6
SPOILED = 3


@cache
def demos():
    """The second task is twice as long, and takes place elsewhere. Joints lag by two steps."""
    random = np.random.default_rng(0)
    scenes = random.integers(30, 160, (2, 6, 8, 3), np.uint8).repeat(6, 1).repeat(6, 2)
    recorded = []
    for task in TASKS:
        length = random.integers(60, 70) * (1 + (task == "wipe"))
        knots = np.linspace(0, length, length // 10)
        sides = (-1) ** np.arange(len(knots))
        goals = [sides * random.uniform(0.2, 0.5, len(knots)) for _ in range(2)]
        phase = np.interp(np.arange(length + 2) + random.uniform(0, 4), knots, range(len(knots)))
        eased = phase - np.sin(2 * np.pi * phase) / (2 * np.pi)
        path = np.stack([np.interp(eased, range(len(knots)), goal) for goal in goals], axis=1)
        state = path[:-2] + random.normal(0, 0.001, (length, 2))
        rows, columns = np.mgrid[:36, :48]
        x, y = (24 + 25 * state[:, 0, None, None]), (18 + 20 * state[:, 1, None, None])
        hand = np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 12)[..., None]
        (row, column), laid = random.integers(0, 28, 2), scenes.copy()
        laid[:, row : row + 8, column : column + 8] = (250, 220, 0)  # The object, somewhere new.
        views = [(scene + hand * (255 - scene)).astype(np.uint8) for scene in laid]
        place = 1 + 3 * (task == "wipe")
        recorded.append(
            Demo(place + state, place + path[2:], dict(zip(("top", "side"), views, strict=True)))
        )
    return recorded


def spoiled(fault, level=1):
    """The demonstrations, with one changed."""
    clean = demos()
    planter = Planter([d.state for d in clean[:6]], [d.action for d in clean[:6]], [(0, 0)], True)
    demo = clean[0 if fault == "duplicate" else SPOILED]
    if fault == "swapped":
        demo = replace(demo, cameras={"top": demo.cameras["side"], "side": demo.cameras["top"]})
    else:
        before = [clean[SPOILED - 1]] if fault == "stale_frame" else []
        demo = getattr(planter, fault)(demo, FAULTS[fault][1][level], *before)
    return [*clean[:SPOILED], demo, *clean[SPOILED + 1 :]]


def audited(recorded, tasks=TASKS, state=("state",), action="action"):
    episodes = [
        Episode(str(i), len(d), {"state": d.state, "action": d.action, **d.cameras}, task, action)
        for i, (d, task) in enumerate(zip(recorded, tasks, strict=False))
    ]
    dataset = Dataset(
        source="arm",
        format="test",
        episodes=episodes,
        cameras=list(recorded[0].cameras),
        state_keys=list(state),
        action_key=action,
        fps=10,
        fingerprint="",
    )
    return inspect_dataset(dataset)[0]


def numbers_only(change):
    return [replace(change(i, demo), cameras={}) for i, demo in enumerate(demos())]


def test_sound_episodes_of_two_tasks_are_described_and_not_flagged():
    found = audited(demos())
    assert (found.flagged_episodes, found.warnings, found.not_checked) == ({}, [], [])
    assert (found.action_kind, found.action_lag, found.moving_cameras) == ("position", 2, [])
    assert found.video_lags == {"top": 0, "side": 0}
    assert found.idle_share < 0.05


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_in_its_episode_alone(fault):
    found = audited(spoiled(fault))
    assert list(found.flagged_episodes) == [str(SPOILED)]
    assert FAULTS[fault][0] in {flag.kind for flag in found.flags}


def test_a_flag_gives_the_dimension_and_the_step():
    recorded = numbers_only(lambda _, demo: replace(demo, state=demo.state.copy()))
    recorded[8].state[40, 1] += 0.9
    found = audited(recorded)
    assert [(f.episode, f.key, f.dimension, f.steps) for f in found.flags] == [
        ("8", "state", 1, (40, 40))
    ]
    assert found.flagged_episodes["8"][0].startswith("state[1] spikes by 0.")


def test_a_task_of_two_episodes_may_differ_from_the_rest():
    assert audited(numbers_only(lambda _, demo: demo)[:8]).flags == []


def test_wrapped_angles_and_flipped_quaternions_are_no_jumps():
    def turned(index, demo):
        angle = demo.state[:, :1] + (2.2 if index < 6 else -1.5)
        quaternion = np.hstack([np.cos(angle / 2), np.sin(angle / 2) * [0.6, 0, 0.8]])
        if index == 2:
            quaternion[20:30] *= -1
            angle = np.where(angle > np.pi, angle - 2 * np.pi, angle)
        return replace(demo, state=np.hstack([angle, quaternion]))

    assert audited(numbers_only(turned)).flags == []


def test_a_habit_of_the_recorder_is_one_warning_and_excludes_nothing():
    found = audited([demo.filmed(demo.frames * 0) for demo in demos()])
    assert found.flagged_episodes == {}
    assert [w.partition(" (")[0] for w in found.warnings] == [
        "top is all black in 12 of 12 episodes checked"
    ]


def test_a_camera_that_moves_is_told_and_not_checked_for_knocks():
    def panning(demo):
        shifts = (30 * demo.state[:, 0]).astype(int)
        return np.stack([np.roll(f, s, 1) for f, s in zip(demo.frames, shifts, strict=True)])

    found = audited([demo.filmed(panning(demo)) for demo in demos()[:6]])
    assert found.moving_cameras == ["top"]
    assert "Whether top was knocked, as it moves with the robot." in found.not_checked


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("count", "steps", "keys", "unchecked"),
    [
        (2, 30, {}, "needs 5 sound ones, not 2"),
        (6, 30, {"state": ()}, "which need a state"),
        (6, 30, {"action": None}, "no continuous actions"),
        (6, 30, {"state": (), "action": None}, "no states or continuous actions"),
        (6, 1, {}, "Whether top lags"),
        (6, 2, {}, "Whether top lags"),
        (6, 4, {}, "Whether top lags"),
    ],
)
def test_what_cannot_be_checked_is_said(count, steps, keys, unchecked):
    found = audited([demo.at(np.arange(steps)) for demo in demos()[:count]], **keys)
    assert unchecked in " ".join(found.not_checked)


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_from_lossy_videos_to_the_page_and_the_flag_to_paste(tmp_path, cli):
    task, odd = "</span><script>alert(1)</script>", "it's <b> 3"
    for index, demo in enumerate(spoiled("frozen")[:6]):
        folder = tmp_path / "set" / (odd if index == SPOILED else f"take {index}")
        write_video(folder / "top.mp4", demo.frames, g="10")
        np.savez(folder / "steps.npz", state=demo.state, action=demo.action)
        write(folder / "meta.json", json.dumps({"task": task}))
    outcome = cli("inspect", tmp_path / "set", "--html", tmp_path / "audit.html")
    flag, *ids = shlex.split(outcome.out.splitlines()[-1])
    assert (outcome.code, flag, ids) == (0, "--pick.exclude", [odd])
    config = DataConfig(data=(str(tmp_path / "set"),), pick=PickConfig(exclude=tuple(ids)))
    assert len(open_corpus(config).datasets[0]) == 5

    page = Tags((tmp_path / "audit.html").read_text("utf-8"))
    counts = [page.tags.count(tag) for tag in ("article", "video", "rect", "script", "b")]
    assert counts == [6, 6, 2, 1, 0]
    assert task in page.text
    assert page.text.index(f"Episode {odd}") < page.text.index("Episode take 0")
