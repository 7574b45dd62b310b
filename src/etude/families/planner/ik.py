"""Inverse kinematics: damped least squares from many seeds at once (Sugihara 2011)."""

import math
from dataclasses import dataclass

import numpy as np

from etude.errors import ConfigError
from etude.families.planner.geometry.checker import Checker
from etude.families.planner.scenes.poses import rotation_of
from etude.families.planner.scenes.spec import Measured, Quaternion, Triple, require_unit

METRES, DEGREES = 5e-4, 0.5
"""The most that a solution may miss by. It is usually a hundred times nearer."""

_SEEDS, _STEPS = 64, 30
_ROUNDS = 40
_PLENTY = 8
"""The search stops when the solutions and the rounds add up to this."""
_DISTINCT = 0.02
"""As a share of the diagonal of the limits."""


@dataclass(frozen=True, kw_only=True)
class Pose(Measured):
    """Of the arm's tip, in the frame of its root."""

    position: Triple
    quaternion: Quaternion | None = None
    """Without one, the tip may point anywhere."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quaternion:
            require_unit(self.quaternion, "the goal")


def solutions(
    checker: Checker, pose: Pose, start: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Distinct free configurations, (n, dof), that reach a pose, the nearest to the start first."""
    scene, reached, least = checker.scene, [], (math.inf, 0.0, 0.0)
    found = np.empty((0, scene.dof))
    for attempt in range(_ROUNDS):
        seeds = rng.uniform(scene.lower, scene.upper, (_SEEDS, scene.dof))
        if attempt == 0:  # Half of the first lie between the start and their draws.
            shares = np.linspace(0, 2, _SEEDS).clip(max=1)[:, None]
            seeds = start + shares * (seeds - start)
        q, metres, degrees = _descend(checker, pose, seeds)
        misses = np.maximum(metres / METRES, degrees / DEGREES)
        least = min(least, min(zip(misses, metres, degrees, strict=True)))
        reached.append(q := _turned_towards(start, q[misses <= 1], checker))
        found = np.concatenate([found, q[checker.clearance(q, 2 * checker.touch) > checker.touch]])
        if len(found) and len(found) + attempt >= _PLENTY:
            break
    if len(found):
        return _distinct(checker, found, start)

    tip = scene.robot.tip_link
    if len(q := np.concatenate(reached)):
        contact = checker.collision(q[checker.clearance(q, scene.aimed_clearance).argmax()])
        raise ConfigError(
            f"The goal pose is unreachable in {scene.name}: {tip} gets there only with a "
            f"collision. At best {contact}. Choose another goal."
        )
    turn = f" and {least[2]:.2g}°" if pose.quaternion else ""
    remedy = "Leave out its quaternion" if turn and scene.dof < 6 else "Choose another goal"
    raise ConfigError(
        f"The goal pose is unreachable: within the joints' limits, {tip} gets no nearer than "
        f"{least[1]:.2g} m{turn}. {remedy}."
    )


def _descend(checker: Checker, pose: Pose, q: np.ndarray) -> tuple[np.ndarray, ...]:
    """The configurations after some steps, and the metres and degrees that they miss by."""
    chain, (lower, upper) = checker.chain, checker.exact_limits
    frame, mount = chain.mount(checker.scene.robot.tip_link)
    lever = 0.2 * checker.scene.robot.reach if pose.quaternion else 0.0  # Metres for a radian.
    target = rotation_of(pose.quaternion or (0, 0, 0, 1))
    slides, moves = chain.slides[:, None], np.arange(len(lower)) < frame
    for step in range(_STEPS + 1):
        frames = chain.frames(q)
        tip = frames[:, frame] @ mount
        shift, turn = pose.position - tip[..., 3], _rotation_vector(target @ tip[..., :3].mT)
        if step == _STEPS:
            break
        axes, origins = frames[:, 1:, :, 2], frames[:, 1:, :, 3]
        linear = np.where(slides, axes, np.cross(axes, tip[:, None, :, 3] - origins))
        jacobian = np.concatenate([linear, lever * axes * ~slides], axis=2) * moves[:, None]
        error = np.concatenate([shift, lever * turn], axis=1)[..., None]
        downhill = (jacobian @ error)[..., 0]
        held = ((q <= lower) & (downhill < 0)) | ((q >= upper) & (downhill > 0))
        jacobian *= ~held[..., None]
        damping = (0.1 * error.mT @ error + 1e-6) * np.eye(6)
        q = q + (jacobian @ np.linalg.solve(jacobian.mT @ jacobian + damping, error))[..., 0]
        q = q.clip(lower, upper)
    degrees = np.degrees(np.linalg.norm(turn, axis=1)) * bool(pose.quaternion)
    return q, np.linalg.norm(shift, axis=1), degrees


def _rotation_vector(rotations: np.ndarray) -> np.ndarray:
    twice_sine = (rotations - rotations.mT)[:, [2, 0, 1], [1, 2, 0]]
    size = np.linalg.norm(twice_sine, axis=1, keepdims=True)
    angle = np.arctan2(size, np.einsum("nii->n", rotations)[:, None] - 1)
    return np.where(size > 1e-12, twice_sine / (size + 1e-300), [1, 0, 0]) * angle


def _turned_towards(start: np.ndarray, q: np.ndarray, checker: Checker) -> np.ndarray:
    """Less any whole turns that the limits let a joint save."""
    lower, upper = checker.exact_limits
    turned = q - math.tau * np.round((q - start) / math.tau)
    return np.where(~checker.chain.slides & (lower <= turned) & (turned <= upper), turned, q)


def _distinct(checker: Checker, found: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Also without those that have much less clearance than others."""
    gaps = checker.clearance(found, checker.scene.aimed_clearance)
    found, kept = found[gaps >= gaps.max() / 2], []
    while len(found):
        kept.append(found[np.linalg.norm(found - start, axis=1).argmin()])
        found = found[np.linalg.norm(found - kept[-1], axis=1) > _DISTINCT * checker.scene.span]
    return np.array(kept)
