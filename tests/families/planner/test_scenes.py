import json
import math
from pathlib import Path

import numpy as np
import pybullet_data
import pytest

from etude.errors import EtudeError
from etude.families.planner.paths import REFERENCE_SCENES
from etude.families.planner.scenes.files import load_scene, write_scene
from tests.families.planner.arms import SCENE, URDF, write_crane, write_workshop

ARM = "robot: panda\n"
WALLS = "workspace: {min: [0, 0], max: [4, 2]}\n"


@pytest.mark.parametrize(("theirs", "ours"), REFERENCE_SCENES.items())
def test_built_in_scenes_have_the_references_obstacles(shared, theirs, ours):
    facts = json.loads((shared / f"scenes/{theirs}.json").read_text())
    plain, extra = load_scene(ours), load_scene(f"{ours}-extra")
    for kind in ("spheres", "boxes"):
        own, more = (
            [s["center"] for s in facts[k][kind]] for k in ("obstacles", "extra_obstacles")
        )
        assert [list(shape.center) for shape in getattr(plain, kind)] == own
        assert [list(shape.center) for shape in getattr(extra, kind)] == own + more
    assert (plain.end_distance, plain.end_clearance) == (facts["min_start_goal_distance"], 0.05)


def test_a_written_scene_needs_no_other_file(tmp_path):
    scene = load_scene(write_crane(tmp_path))
    write_scene(tmp_path / "copy.yaml", scene)
    (tmp_path / "crane.urdf").unlink()
    copy = load_scene(tmp_path / "copy.yaml")
    assert (copy, copy.name) == (scene, "yard")
    assert copy.joint_names == ["slew", "luff", "extend", "wrist"]
    assert (copy.lower, copy.velocity) == ((-math.pi, -1.5, 0, -3), (1, 0.5, 0.2, 3))


def test_meshes_and_points_are_written_into_the_scene(tmp_path):
    scene = load_scene(write_workshop(tmp_path))
    (alone := tmp_path / "alone").mkdir()
    write_scene(alone / "copy.yaml", scene)
    assert load_scene(alone / "copy.yaml") == scene


def test_a_depth_image_is_a_cloud_without_its_missing_pixels():
    image = np.arange(24.0).reshape(2, 4, 3)
    image[0, 1] = np.nan
    listed = np.delete(image.reshape(-1, 3), 1, axis=0).tolist()
    base = load_scene("panda-spheres")
    assert load_scene({"extends": base, "points": image}) == load_scene(
        {"extends": "panda-spheres", "points": listed}
    )


@pytest.mark.parametrize(
    "obstacles",
    [
        {"points": np.broadcast_to(np.float32(1), (1_000_001, 3))},
        {"spheres": [{"center": [1, 1, 1], "radius": 0.1}] * 10**6},
    ],
)
def test_too_many_obstacles_are_refused(obstacles):
    with pytest.raises(EtudeError, match="the limit is"):
        load_scene({"robot": "panda"} | obstacles)


def test_a_scene_extends_another(tmp_path):
    text = (
        "extends: dense2d\nlimits: {velocity: [2, 3]}\nboxes:\n- {center: [0, 0], size: [1e-1, 1]}"
    )
    (tmp_path / "more.yaml").write_text(text.replace("\n", "\r\n"), encoding="utf-16")
    scene, base = load_scene(tmp_path / "more.yaml"), load_scene("dense2d")
    assert (scene.boxes[:-1], scene.spheres) == (base.boxes, base.spheres)
    assert (scene.boxes[-1].size, scene.velocity) == ((0.1, 1), (2, 3))


def test_a_published_urdf_takes_spheres_from_a_file(tmp_path):
    urdf = Path(pybullet_data.getDataPath()) / "franka_panda/panda.urdf"
    spheres = "collision_spheres:\n  panda_hand:\n  - {center: [0, 0, 0], radius: 0.1}"
    (tmp_path / "spheres.yml").write_text(spheres)
    robot = f"robot: {{urdf: {urdf}, spheres: spheres.yml}}\n"
    (tmp_path / "cell.yaml").write_text(robot + "workspace: {min: [-2, -2, -2], max: [2, 2, 2]}")
    assert load_scene(tmp_path / "cell.yaml").joint_names == load_scene("panda-spheres").joint_names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spheres: []", "no workspace"),
        (WALLS + "sphere: []", "Did you mean spheres"),
        (WALLS + "spheres: [{center: [1, 1, 1], radius: 1}]", "needs 2 numbers"),
        (WALLS + "spheres: [{center: [1, .nan], radius: 1}]", "finite"),
        (WALLS + "spheres: [{center: [1, 1], radius: -1}]", "radius must be above 0"),
        (WALLS + "boxes: [{center: [1, 1], size: [1, 1], rounding: 0.6}]", "from 0 to 0.5"),
        (WALLS + "boxes: [{center: [1, 1]}]", "boxes.0.size"),
        (WALLS + "limits: {velocity: [1, 0]}", "y needs"),
        (WALLS + "robot: ur5", "robot must be"),
        (WALLS + "robot: {tip: hand}", "robot.urdf, which is not given"),
        (WALLS + "robot: panda", "3 numbers"),
        (WALLS + "format_version: 2", "Upgrade"),
        (WALLS + "boxes: [{center: [1, 1], size: [1, 1], quaternion: [1, 0, 0, 0]}]", "about z"),
        (WALLS + "limits: {acceleration: [1, 0]}", "acceleration must be above 0"),
        (ARM + "boxes: [{center: [1, 1, 1], size: [1, 1, 1], quaternion: [0, 0, 0, 0]}]", "of 0"),
        (ARM + "cylinders: [{center: [1, 1, 1], radius: 1, height: 0}]", "height must be above"),
        (ARM + "meshes: [{file: bin.stl}]", r"no file .*bin\.stl"),
        (ARM + "meshes: [scene.yaml]", "cannot be read"),
        (ARM + "points: scan.npy", r"scan\.npy"),
        (ARM + "points: [[1, 2], [3, 4]]", "rows of 3 numbers"),
        (ARM + "held: {link: hand, spheres: [{center: [0, 0, 0], radius: 1}]}", "no link hand"),
        ("extends: scene.yaml", "extends itself"),
        ("workspace: {min: [0, 0], max: [0, 1]}", "larger max"),
    ],
)
def test_a_wrong_scene_is_explained(tmp_path, text, message):
    (tmp_path / "scene.yaml").write_text(text)
    with pytest.raises(EtudeError, match=rf"scene\.yaml.*{message}"):
        load_scene(tmp_path / "scene.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('<sphere radius="0.05"/>', '<mesh filename="boom.stl"/>', "boom.stl, which is missing"),
        ('<sphere radius="0.05"/>', '<capsule radius="0.05"/>', "capsule"),
        ('<sphere radius="0.05"/>', '<box size="90 90 300"/>', "boom: .* millimetres"),
        ('<child link="bracket"/>', '<child link="hook"/>', "same name or child"),
        ('<axis xyz="0 1 0"/>', '<axis xyz="0 1 0"/><mimic joint="slew"/>', "luff mimics slew"),
        ("  self_c", "  locked: {luff: 2}\n  self_c", "luff cannot be locked at 2"),
        ('xyz="0.2 0 0"', 'xyz="0,2 0 0"', "decimal points"),
        ('xyz="0.2 0 0"', 'xyz="${length} 0 0"', "xacro"),
        ("</robot>", "", "not valid XML"),
        ('type="prismatic"', 'type="floating"', "extend must be"),
        ('<parent link="base"/>', '<parent link="hook"/>', "loop"),
        ('velocity="0.5"', "", "luff needs"),
        ("[[mast, hook]]", "[[mast, hok]]", "Did you mean hook"),
        ("[[mast, hook]]", "[[hook, hook]]", "hook with itself"),
        ("[[mast, hook]]", "[[mast, hook]]\n  radius: 0.1", "enlarge its spheres"),
        ("[[mast, hook]]", "[[base, hook]]", "base has no spheres"),
    ],
)
def test_a_wrong_arm_is_explained(tmp_path, old, new, message):
    with pytest.raises(EtudeError, match=message):
        load_scene(write_crane(tmp_path, URDF.replace(old, new), SCENE.replace(old, new)))
