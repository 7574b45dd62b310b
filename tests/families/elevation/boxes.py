"""Boxes with a red lid and a blue bottom, whose elevation even a random backbone can see."""

import numpy as np
import trimesh

import etude

RED, BLUE, GREY = (255, 0, 0, 255), (0, 0, 255, 255), (150, 150, 150, 255)


def box(extents=(1, 1, 1), up=(0, 0, 1)):
    mesh = trimesh.creation.box(extents)
    mesh.unmerge_vertices()
    facing = (mesh.face_normals @ up).round().astype(int)
    mesh.visual.vertex_colors = np.array([GREY, RED, BLUE], np.uint8)[facing].repeat(3, axis=0)
    return mesh


def write_boxes(folder, count):
    folder.mkdir()
    for number, extents in enumerate(np.random.default_rng(0).uniform(0.9, 1.1, (count, 3))):
        box(extents).export(folder / f"box-{number}.ply")
    return folder


def share_of(color, picture):
    """Of the object's pixels, those in which the colour's channel stands out."""
    pixels = picture[picture[..., 3] > 0, :3].astype(int)
    return np.mean(pixels[:, np.argmax(color[:3])] > pixels[:, 1] + 20)


def train(data, out, preset="elevation-tiny", **changes):
    plain = {"data": data, "out": out, "device": "cpu", "tracking.tensorboard": False}
    return etude.train_preset(preset, **plain | changes).folder
