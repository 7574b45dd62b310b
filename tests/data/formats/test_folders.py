import json

import numpy as np
import pytest

from tests.data.builders import (
    LFS_POINTER,
    actions_of,
    assert_paired,
    encoded,
    frames_of,
    json_lines,
    numbers_in,
    opened,
    said,
    write,
    write_video,
)

EPISODES = {2: np.arange(5), 10: np.arange(5, 16)}


def write_frames(root, pattern, steps, **fields):
    names = [pattern.format(i=i, **fields) for i in range(len(steps))]
    for name, frame in zip(names, frames_of(steps), strict=True):
        write(root / name, encoded(frame))
    return names


def as_csv(steps, header="action_0,action_1"):
    return header + "\n" + "".join(f"{a},{b}\n" for a, b in actions_of(steps))


def test_a_flat_folder_is_stills_in_natural_order_without_litter(tmp_path):
    write_frames(tmp_path, "frame_{i}.JPG", range(12))
    write(tmp_path / "no extension", encoded(frames_of([12])[0]))
    for litter in (
        ".DS_Store",
        "._a.png",
        "Thumbs.db",
        "__MACOSX/a.png",
        ".ipynb_checkpoints/a.png",
    ):
        write(tmp_path / litter, b"litter")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "up").symlink_to(tmp_path.parent)
    dataset = opened(tmp_path)
    assert (dataset.stills, dataset.problems, len(dataset) > 1) == (True, [], True)
    assert [n for episode in dataset for n in numbers_in(episode["image"][:])] == list(range(13))
    assert len(opened(tmp_path, stills=False)) == 1


def test_class_folders_of_mixed_sizes(tmp_path):
    write_frames(tmp_path, "grüne Tasse/{i}.png", range(2))
    write(tmp_path / "plate/0.png", encoded(frames_of([1], (64, 48))[0]))
    dataset = opened(tmp_path)
    assert [episode.task for episode in dataset] == ["grüne Tasse"] * 2 + ["plate"]
    assert (dataset[2]["image"][0].shape, dataset[2]["image"][:].shape) == (
        (64, 48, 3),
        (1, 32, 96, 3),
    )


def test_a_folder_of_only_vast_images_names_the_limit(tmp_path):
    write(tmp_path / "0.ppm", b"P6 30000 30000 255\n")
    assert "over the limit of 128,000,000 pixels" in said(opened(tmp_path), "error")


def test_keys_that_few_records_have_do_not_fill_every_row(tmp_path):
    names = write_frames(tmp_path, "ep0/{i}.png", range(100))
    records = [{"file_name": n, "action": [i, 0], f"tag{i}x": 1} for i, n in enumerate(names)]
    records[-1] |= {"success": True}
    write(tmp_path / "metadata.jsonl", json_lines(records))
    dataset = opened(tmp_path)
    assert_paired(dataset, [100])
    assert ("success" in dataset[0], len(dataset[0].keys()) < 70) == (True, True)


def test_labels_of_stills(tmp_path):
    names = write_frames(tmp_path / "train", "{i}.png", range(3))
    rows = [f"{name};{i},5;cup" for i, name in enumerate([*names[:2], "gone.png"])]
    write(tmp_path / "train/metadata.csv", "\ufeffFile Name;Angle;label\r\n" + "\r\n".join(rows))
    dataset = opened(tmp_path)
    angles = np.concatenate([episode["angle"][:] for episode in dataset])
    np.testing.assert_array_equal(angles, [0.5, 1.5, np.nan])
    assert (dataset.stills, dataset[0]["label"][0]) == (True, "cup")
    assert all(name in said(dataset, "warning") for name in ("gone.png", "train/2.png"))


@pytest.mark.parametrize(
    ("frames", "sidecar", "cameras"),
    [
        ("ep{n}/{i}.png", "ep{n}/actions.csv", ["image"]),
        ("{n}/frame_{i}.png", "{n}.csv", ["image"]),
        ("ep{n}/{camera}/{i}.png", "ep{n}/data.csv", ["front", "wrist"]),
        ("ep{n}/images/{camera}/{i}.png", "ep{n}/actions.csv", ["front", "wrist"]),
        ("ep{n}/colors/{i}_{camera}.png", "ep{n}/data.csv", ["color_0", "color_1"]),
        ("{camera}/ep{n}/{i}.png", "actions/ep{n}.csv", ["front", "wrist"]),
        ("ep{n}/{camera}_{i}.png", "ep{n}/actions.csv", ["front", "wrist"]),
        ("ep{n}_{i}.png", "ep{n}_actions.csv", ["image"]),
        ("clip {n}.MP4", "clip {n}.csv", ["image"]),
        ("videos/{n}.mkv", "labels/{n}.csv", ["image"]),
        ("ep{n}/{camera}.mp4", "ep{n}/actions.csv", ["front", "wrist"]),
        ("{camera}/{n}.mp4", "{n}.csv", ["front", "wrist"]),
        ("episode_{n}_{camera}.mp4", "episode_{n}.csv", ["front", "wrist"]),
    ],
)
def test_layouts_of_episodes_and_cameras(tmp_path, frames, sidecar, cameras):
    for n, steps in EPISODES.items():
        for camera in cameras:
            if "{i}" in frames:
                write_frames(tmp_path, frames, steps, n=n, camera=camera)
            else:
                write_video(tmp_path / frames.format(n=n, camera=camera), frames_of(steps))
        write(tmp_path / sidecar.format(n=n), as_csv(steps))
    dataset = opened(tmp_path)
    assert_paired(dataset, [5, 11])
    assert (dataset.cameras, dataset.stills) == (cameras, False)
    assert dataset.fps == (None if "{i}" in frames else 10)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("actions.csv", lambda steps: as_csv(steps, "dx,dy")),
        ("log.csv", lambda steps: as_csv(steps, "")),
        ("log.csv", lambda steps: as_csv(steps, "action.x,action.y")),
        ("log.tsv", lambda steps: "action\tnote\n" + "".join(f"[{s}, 0]\tok\n" for s in steps)),
        ("log.json", lambda steps: json.dumps(actions_of(steps).tolist())),
        ("log.json", lambda steps: json.dumps({"actions": steps.tolist(), "size": [32, 96]})),
        ("log.json", lambda steps: json.dumps({"steps": [{"action": [int(s)]} for s in steps]})),
        ("log.jsonl", lambda steps: json_lines({"action": {"x": int(s), "y": 0}} for s in steps)),
    ],
)
def test_forms_of_an_episodes_side_car(tmp_path, name, content):
    for n, steps in EPISODES.items():
        write_frames(tmp_path, "ep{n}/{i}.png", steps, n=n)
        write(tmp_path / f"ep{n}" / name, content(steps))
    assert_paired(opened(tmp_path), [5, 11])


def test_arrays_facts_and_depth_beside_frames(tmp_path):
    write_frames(tmp_path, "ep0/rgb/{i}.png", range(3))
    for i in range(3):
        write(tmp_path / f"ep0/depth/{i}.png", encoded(np.full((4, 4), 900 + i, np.uint16)))
    np.save(tmp_path / "ep0/actions.npy", actions_of(range(3)))
    write(tmp_path / "ep0/meta.json", json.dumps({"task": "wipe", "success": False, "fps": 5}))
    dataset = opened(tmp_path)
    assert_paired(dataset, [3])
    assert (dataset[0].task, dataset[0].success, dataset.fps) == ("wipe", False, 5)
    assert (dataset.cameras, dataset[0]["depth"][2, 0, 0]) == (["rgb"], 902)


def test_a_json_file_for_each_image(tmp_path):
    for i, name in enumerate(write_frames(tmp_path, "ep0/{i}.png", range(4))):
        write((tmp_path / name).with_suffix(".json"), json.dumps({"action": [i, 0]}))
    assert_paired(opened(tmp_path), [4])


def test_one_listing_divides_a_flat_folder_into_episodes(tmp_path):
    steps = np.random.default_rng(0).permutation(9).tolist()
    names = write_frames(tmp_path, "images/{i}.png", steps)
    records = [
        {"file_name": name.replace("/", "\\"), "episode": s // 5, "frame": s % 5, "action": [s, 0]}
        for name, s in zip(names, steps, strict=True)
    ]
    write(tmp_path / "metadata.jsonl", json_lines(records))
    dataset = opened(tmp_path)
    assert_paired(dataset, [5, 4])
    assert dataset[1].actions[:, 0].tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize("form", ["row for each video", "row for each step", "by episode"])
def test_one_listing_for_all_videos(tmp_path, form):
    records = []
    for n, steps in EPISODES.items():
        write_video(tmp_path / f"episode_{n}.mp4", frames_of(steps))
        own = {"episode": n} if form == "by episode" else {"file_name": f"episode_{n}.mp4"}
        actions = actions_of(steps).tolist()
        for action in [actions] if form == "row for each video" else actions:
            records.append(own | {"action": action, "task": f"task {n}"})
    write(tmp_path / "metadata.jsonl", json_lines(records))
    dataset = opened(tmp_path)
    assert_paired(dataset, [5, 11])
    assert dataset[1].task == "task 10"


@pytest.mark.parametrize(("rate", "unit"), [(30, None), (25, None), (47, 1), (47, 1000)])
def test_actions_at_a_higher_rate_than_the_video(tmp_path, rate, unit):
    write_video(tmp_path / "a.mp4", frames_of(range(10)))
    seconds = np.arange(rate) / rate
    log = {"actions": seconds.tolist()} | (
        {"time": ((seconds + 99) * unit).tolist()} if unit else {}
    )
    write(tmp_path / "a.json", json.dumps(log))
    dataset = opened(tmp_path / "a.mp4")
    assert dataset[0].actions[:, 0] == pytest.approx(np.arange(10) / 10, abs=0.55 / rate)
    assert any("differ in number" in note for note in dataset.notes)


def test_faults_are_named(tmp_path):
    for n in range(4):
        write_video(tmp_path / f"{n}.mp4", frames_of(range(8)))
        write(tmp_path / f"{n}.csv", as_csv(np.arange(8 if n else 4)))
    write(tmp_path / "1.mp4", LFS_POINTER)
    write(tmp_path / "2.csv", as_csv(np.arange(8)).replace("3.0,", "3.O,"))
    errors = said(opened(tmp_path), "error")
    assert "Episode 0 has 8 frames, but 4 rows of action" in errors
    assert "1.mp4 is a Git LFS pointer" in errors
    assert "2.csv, row 4: action_0 is '3.O'" in errors


@pytest.mark.parametrize("name", ["../secret.png", "/secret.png", "file:///secret.png"])
def test_a_side_car_cannot_name_a_file_outside(tmp_path, name):
    write_frames(tmp_path, "set/{i}.png", range(2))
    write(tmp_path / "set/metadata.csv", f"file_name,label\n0.png,x\n{name},x\n")
    assert "outside the data set" in said(opened(tmp_path / "set"), "error")


@pytest.mark.parametrize(
    "name", ["1.png", "images/1.png", "../images/1.png", "{root}/images/1.png"]
)
def test_a_side_car_may_name_a_file_inside_in_any_way(tmp_path, name):
    write_frames(tmp_path, "images/1.png", [0])
    write(tmp_path / "labels/all.csv", f"file_name,label\n{name.format(root=tmp_path)},cup\n")
    dataset = opened(tmp_path)
    assert (dataset.problems, dataset[0]["label"][0]) == ([], "cup")


def test_what_lies_beside_stills_stops_nothing_but_is_mentioned(tmp_path):
    for folder in ("images", "masks"):
        write_frames(tmp_path / folder, "take{i}.png", range(2))
    for name in ("config.json", "metadata.csv", "images/IMG_3.HEIC"):
        write(tmp_path / name, "{a,b\n1,2\n")
    dataset = opened(tmp_path)
    assert (dataset.stills, len(dataset), said(dataset, "error")) == (True, 2, "")
    assert all(name in said(dataset, "warning") for name in ("config", "metadata", "IMG_3"))
    assert "no photographs: masks" in " ".join(dataset.notes)
