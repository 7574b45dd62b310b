"""A lamp that takes the colour of the last action: plain to learn, but not to guess.

Its state is that colour, and the reward is the action less one. Blue twice in a row is a success.
"""

from dataclasses import replace

import numpy as np

from etude.data.recording import Recording, write_lerobot
from etude.storage.settings import override
from etude.workflows.presets import resolve
from etude.workflows.training import train_config

LATENT, TOKENS = "world-latent-tiny", "world-tokens-tiny"
COLOURS = np.uint8(40 + 180 * np.eye(3))


def lit(colours):
    return np.broadcast_to(COLOURS[colours][..., None, None, :], (*np.shape(colours), 16, 32, 3))


def colours_of(frames):
    return frames.mean(axis=(-3, -2)).argmax(axis=-1).tolist()


def record_lamp(folder, lengths=(12,) * 10, classes=(0, 1, 2), echo=False):
    """With `echo`, a second camera shows each colour one step late."""
    rng = np.random.default_rng(0)

    def episode(length):
        choices = rng.integers(3, size=length + 2)
        earlier, shown, actions = choices[:-2], choices[1:-1], choices[2:]
        columns = {
            "camera": lit(shown).copy(),
            "observation.state": np.eye(3, dtype=np.float32)[shown],
            "action": np.array(classes)[actions],
            "next.reward": np.float32(actions - 1),
            "next.success": (shown == 2) & (actions == 2),
        }
        return Recording("", columns | ({"echo": lit(earlier)[:, :, :16].copy()} if echo else {}))

    write_lerobot(folder, map(episode, lengths), fps=10, robot_type="lamp")
    return folder


def train(data, out, preset=LATENT, **changes):
    quick = {"microbatch_size": None, "eval_every": 0}
    parent = quick | {"size": 16, "steps": 60, "colour_jitter": 0}
    config = override(resolve(preset), quick | {"parent": parent} | changes)
    train_config(replace(config, data=(str(data),), out=out))
    return out
