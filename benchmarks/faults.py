"""Faults to plant in a recording, each at three strengths, of which the first is just visible."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Demo:
    """One episode in memory."""

    state: np.ndarray
    action: np.ndarray
    cameras: dict[str, np.ndarray]

    def __len__(self):
        return len(self.state)

    def at(self, steps):
        cameras = {key: frames[steps] for key, frames in self.cameras.items()}
        return Demo(self.state[steps], self.action[steps], cameras)

    def filmed(self, frames):
        """With other frames for the first camera."""
        return replace(self, cameras=self.cameras | {next(iter(self.cameras)): frames})

    @property
    def frames(self):
        return next(iter(self.cameras.values()))


class Planter:
    """Each fault takes a demonstration and a strength, and returns a spoiled copy.

    Args:
        joints: Pairs of an action dimension and the state dimension that it drives.
        positions: Whether those actions are positions, rather than changes.
    """

    def __init__(self, states, actions, joints, positions, seed=0):
        self.joints, self.positions = joints, positions
        self.random = np.random.default_rng(seed)
        self.length = np.median([len(state) for state in states])
        self.step = {
            name: np.concatenate([np.diff(part, axis=0) for part in parts]).std(0)
            for name, parts in (("state", states), ("action", actions))
        }
        self.range = np.ptp(np.quantile(np.concatenate(states), [0.01, 0.99], axis=0), axis=0)

    def never_moves(self, demo, creep):
        """The robot creeps through this share of its motion."""
        rest = self._resting(demo, 0, len(demo))
        state = rest.state + creep * (demo.state - demo.state[0])
        return replace(rest, state=state, action=rest.action + creep * (demo.action - rest.action))

    def idle_start(self, demo, share):
        """For this share of a usual episode."""
        return _joined(self._resting(demo, 0, round(share * self.length)), demo)

    def idle_end(self, demo, share):
        return _joined(demo, self._resting(demo, -1, round(share * self.length)))

    def spike(self, demo, steps):
        """In a state or an action, of so many standard deviations of its change in one step."""
        name, at = [*zip(("action", "state"), self._joint(demo), strict=True)][
            self.random.integers(2)
        ]
        values = getattr(demo, name).copy()
        values[self.random.integers(1, len(demo) - 1), at] += (
            self._sign() * steps * self.step[name][at]
        )
        return replace(demo, **{name: values})

    def units(self, demo, factor):
        return replace(demo, state=demo.state * factor, action=demo.action * factor)

    def calibration(self, demo, share):
        """One joint and its command are offset by this share of the joint's range."""
        (command, joint), state, action = self._joint(demo), demo.state.copy(), demo.action.copy()
        offset = self._sign() * share * self.range[joint]
        state[:, joint] += offset
        action[:, command] += offset * self.positions
        return replace(demo, state=state, action=action)

    def leader_offset(self, demo, share):
        """Only the command is offset, as when the leader arm is calibrated anew."""
        (command, joint), action = self._joint(demo), demo.action.copy()
        action[:, command] += self._sign() * share * self.range[joint]
        return replace(demo, action=action)

    def stuck(self, demo, share):
        """One joint stands still in this share of the episode: that in which it moved most."""
        joint, state, count = self._joint(demo)[1], demo.state.copy(), round(share * len(demo))
        starts = range(len(demo) - count + 1)
        start = max(starts, key=lambda at: np.ptp(state[at : at + count, joint]))
        state[start : start + count, joint] = state[start, joint]
        return replace(demo, state=state)

    def saturated(self, demo, share):
        """One action is clipped in this share of the steps, or of those in which it is not 0."""
        command, action = self._joint(demo)[0], demo.action.copy()
        values = action[:, command]
        if self.positions:
            limits = np.quantile(values, [share / 2, 1 - share / 2])
        else:
            size = np.abs(values)
            limits = np.quantile(size[size > 0.01 * size.max()], 1 - share) * np.array([-1, 1])
        action[:, command] = values.clip(*limits)
        return replace(demo, action=action)

    def too_short(self, demo, share):
        return demo.at(np.arange(round(share * len(demo))))

    def too_long(self, demo, times):
        """The motion runs back and forth."""
        steps = np.pad(np.arange(len(demo)), (0, round((times - 1) * len(demo))), "reflect")
        longer = demo.at(steps)
        if not self.positions:
            commands = [command for command, _ in self.joints]
            longer.action[:, commands] *= np.diff(steps, prepend=-1)[:, None]
        return longer

    def duplicate(self, demo, how):
        if how == "trimmed":
            return demo.at(np.arange(len(demo) // 10, len(demo)))
        noise = 0.05 * (how == "noisy")
        state = demo.state + self.random.normal(size=demo.state.shape) * noise * self.step["state"]
        return replace(demo, state=state)

    def frozen(self, demo, share):
        steps, span = np.arange(len(demo)), self._span(demo, share)
        steps[span] = span.start
        return demo.filmed(self._recoded(demo.frames[steps]))

    def black(self, demo, share):
        frames = demo.frames.copy()
        frames[self._span(demo, share)] = 3
        return demo.filmed(self._recoded(frames))

    def moved(self, demo, share):
        """Sideways or up or down, by this share of the width. The edge is repeated."""
        shift, axis = round(share * demo.frames.shape[2]), self.random.integers(1, 3)
        pixels = np.arange(demo.frames.shape[axis]) + self._sign() * shift
        return demo.filmed(demo.frames.take(pixels, axis, mode="clip"))

    def stale_frame(self, demo, count, before):
        frames = demo.frames.copy()
        frames[:count] = before.frames[-1]
        return demo.filmed(self._recoded(frames))

    def video_lag(self, demo, frames):
        return demo.filmed(demo.frames[(np.arange(len(demo)) - frames).clip(0)])

    def _resting(self, demo, step, count):
        rest = demo.at(np.full(count, step))
        jitter = self.random.normal(size=rest.state.shape) * 0.02 * self.step["state"]
        if not self.positions:
            rest.action[:, [command for command, _ in self.joints]] = 0
        cameras = {key: self._recoded(frames) for key, frames in rest.cameras.items()}
        return replace(rest, state=rest.state + jitter, cameras=cameras)

    def _recoded(self, frames):
        """A lossy codec never repeats a frame exactly."""
        noise = self.random.integers(0, 2, (7, *frames.shape[1:]), np.uint8)
        return np.minimum(frames, 254) + noise[np.arange(len(frames)) % 7]

    def _span(self, demo, share):
        count = round(share * len(demo))
        start = self.random.integers(len(demo) - count + 1)
        return slice(start, start + count)

    def _joint(self, demo):
        """One that this episode uses, since a joint at rest cannot be seen to stick."""
        used = [(a, s) for a, s in self.joints if np.ptp(demo.state[:, s]) > 0.1 * self.range[s]]
        return used[self.random.integers(len(used))]

    def _sign(self):
        return self.random.choice([-1, 1])


FAULTS = {
    "never_moves": ("never_moves", (0.05, 0.01, 0)),
    "idle_start": ("idle_start", (0.2, 0.5, 1)),
    "idle_end": ("idle_end", (0.2, 0.5, 1)),
    "spike": ("spike", (5, 15, 50)),
    "units": ("units", (2, 10, 57.3)),
    "calibration": ("calibration", (0.5, 1, 2)),
    "leader_offset": ("calibration", (0.1, 0.25, 0.5)),
    "stuck": ("not_following", (0.15, 0.4, 1)),
    "saturated": ("saturated", (0.2, 0.4, 0.6)),
    "too_short": ("too_short", (0.4, 0.25, 0.1)),
    "too_long": ("too_long", (2.5, 4, 6)),
    "duplicate": ("duplicate", ("noisy", "trimmed", "exact")),
    "frozen": ("frozen", (0.15, 0.5, 1)),
    "black": ("black", (0.03, 0.3, 1)),
    "moved": ("moved", (0.05, 0.1, 0.2)),
    "swapped": ("swapped", (0.8, 0.6, 0.4)),
    "stale_frame": ("stale_frame", (1, 2, 4)),
    "video_lag": ("video_lag", (3, 5, 10)),
}
"""For each fault, the kind of flag that names it, and its strengths. A swap's are for `zoomed`."""
OF_CAMERAS = ("frozen", "black", "moved", "swapped", "stale_frame", "video_lag")


def zoomed(frames, share):
    """A second camera for a set that has one: this share of the image's sides, enlarged."""
    height, width = frames.shape[1:3]
    box = (
        np.array([width, height, width, height]) * [1 - share, 1 - share, 1 + share, 1 + share] / 2
    )
    images = map(Image.fromarray, frames)
    return np.stack(
        [image.resize((width, height), Image.Resampling.BILINEAR, tuple(box)) for image in images]
    )


def _joined(first, second):
    cameras = {
        key: np.concatenate([first.cameras[key], second.cameras[key]]) for key in first.cameras
    }
    return Demo(
        np.vstack([first.state, second.state]), np.vstack([first.action, second.action]), cameras
    )
