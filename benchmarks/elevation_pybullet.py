"""Views from a renderer that shares no code with etude's: PyBullet's, with its default light."""

import numpy as np
import pybullet
import trimesh

from etude.data.cached import id_hash

SIZE, FIELD_OF_VIEW = 224, 39.6


def views_of(path, count):
    """Pairs of an elevation from −30° to 80° and a picture of a z-up mesh, grey on white."""
    mesh, rng = trimesh.load_mesh(path), np.random.default_rng(id_hash(path.stem))
    centre = mesh.bounds.mean(axis=0)
    scale = 1 / np.linalg.norm(mesh.vertices - centre, axis=1).max()
    client = pybullet.connect(pybullet.DIRECT)
    shape = pybullet.createVisualShape(
        pybullet.GEOM_MESH, fileName=str(path), meshScale=[scale] * 3, rgbaColor=[0.7, 0.7, 0.7, 1]
    )
    pybullet.createMultiBody(baseVisualShapeIndex=shape, basePosition=-scale * centre)
    lens = pybullet.computeProjectionMatrixFOV(FIELD_OF_VIEW, 1, 0.1, 10)
    views = []
    for elevation, azimuth in rng.uniform([-30, 0], [80, 360], (count, 2)):
        # PyBullet's pitch is negative when the camera is above.
        pose = pybullet.computeViewMatrixFromYawPitchRoll([0] * 3, 3.3, azimuth, -elevation, 0, 2)
        image = pybullet.getCameraImage(SIZE, SIZE, pose, lens, renderer=pybullet.ER_TINY_RENDERER)
        views.append((elevation, np.asarray(image[2], np.uint8).reshape(SIZE, SIZE, 4)[..., :3]))
    pybullet.disconnect(client)
    return views
