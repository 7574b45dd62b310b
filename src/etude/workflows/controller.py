"""`etude.Controller`: a policy in a robot's control loop."""

import logging
import math
import time
from collections import Counter, deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from etude.errors import ConfigError, DataError, EtudeError, RemoteError
from etude.families.policy import guards
from etude.families.policy.deploy.cameras import CameraWatch
from etude.families.policy.deploy.motion import ActionQueue, Limiter
from etude.families.policy.interface import ChunkPolicy, Observation, Prediction
from etude.families.policy.observations import checked_step, prompt_of
from etude.workflows.policies import open_policy

log = logging.getLogger(__name__)

_USUAL_FPS = 30.0


class _Request(NamedTuple):
    tick: int
    answer: Future[Prediction]
    sent: list[np.ndarray]
    """The actions since then."""


class Controller:
    """Call `reset` before each episode, and `step` at each tick. It is no emergency stop.

    Args:
        policy: A folder, a loaded policy, a LeRobot checkpoint, or ws://HOST:PORT.
        fps: The rate of your loop, which must be that of the demonstrations.
        background: Infer in a thread, while `step` goes on. Without, episodes are repeatable.
        latency: Without `background`: pretend that each chunk takes so many ticks.
        timeout: Seconds that a chunk may take, after an episode's first.
        check_state: Refuse to start from a state that is far outside the demonstrations.

    Attributes:
        alarm: Whether an observation of this episode was unfamiliar. The robot is not stopped.
        holds: The ticks of this episode at which no action was ready.
    """

    def __init__(
        self,
        policy: str | Path | ChunkPolicy,
        *,
        prompt: str | None = None,
        fps: float | None = None,
        background: bool = True,
        latency: int = 0,
        timeout: float = 1.0,
        check_state: bool = True,
        device: str = "auto",
    ) -> None:
        if latency < 0 or (latency and background) or not 0 < timeout < math.inf:
            raise ConfigError("A latency needs background=False, and a timeout must be above 0.")
        self.policy = open_policy(policy, device, timeout)
        self.interface = self.policy.interface
        own = self.interface.fps
        if fps is not None and not (fps > 0 and math.isclose(fps, own or fps, rel_tol=0.05)):
            raise ConfigError(
                f"The loop runs at {fps:g} steps a second, and the demonstrations had "
                f"{own or 'more than 0'}. Run it at their rate."
            )
        self.prompt, self.fps = prompt, fps or own or _USUAL_FPS
        self.latency, self.timeout, self.check_state = latency, timeout, check_state
        self._worker = ThreadPoolExecutor(1, "etude-controller") if background else None
        self._rng = np.random.default_rng(0)
        self._delays = deque([latency], maxlen=8)
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. A seed decides its samples, if the policy samples."""
        self._queue, self._limiter = ActionQueue(self.interface), Limiter(self.interface)
        self._cameras = CameraWatch(self.interface, self.fps)
        self._steps: deque[dict[str, Any]] = deque(maxlen=self.interface.history)
        self._request: _Request | None = None
        self._fault: EtudeError | None = None
        self._tick, self._due, self._prompt = 0, 0, self.prompt
        self.alarm, self.holds = False, 0
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    @property
    def clamps(self) -> Counter[str]:
        """How many actions of this episode were cut to the demonstrated `range`, or `step`."""
        return self._limiter.clamps

    def step(self, observation: Observation) -> np.ndarray:
        """The action for this tick, (width,), in the data's units and order.

        If the policy fails in mid-episode, this returns `hold()` once, and then raises.
        """
        if self._fault:
            raise self._fault
        try:
            self._observe(observation)
        except EtudeError:
            self._forget()
            raise
        try:
            self._exchange()
        except Exception as error:
            self._forget()
            if self._tick == 0:
                raise
            is_own = isinstance(error, EtudeError)
            self._fault = EtudeError(str(error) if is_own else f"The policy failed: {error!r}")
            self._fault.__cause__ = error
            if self._limiter.hold() is None:
                raise self._fault from error
        self._tick += 1
        self.holds += not self._queue
        action = self._limiter(self._queue.pop()) if self._queue else self.hold()
        if self._request:
            self._request.sent.append(action.copy())
        return action

    def hold(self) -> np.ndarray:
        """The action that stays: the last positions, and no velocity."""
        if (action := self._limiter.hold()) is None:
            raise EtudeError(
                "No action is known that holds this robot still: some position has not been "
                "measured or commanded yet, or the kind of action is unknown. Stop it yourself."
            )
        return action

    def named(self, action: np.ndarray) -> dict[str, float]:
        """An action by its joints' names, as LeRobot's `send_action` takes it."""
        if not self.interface.action_names:
            raise ConfigError("The policy's data did not name its action's dimensions.")
        return dict(zip(self.interface.action_names, action.tolist(), strict=True))

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown(wait=False, cancel_futures=True)
        getattr(self.policy, "close", lambda: None)()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _forget(self) -> None:
        """What was seen and planned before a fault is stale by the time that it is mended."""
        self._queue, self._request = ActionQueue(self.interface), None
        self._steps.clear()

    def _observe(self, observation: Observation) -> None:
        step, interface = checked_step(observation, self.interface), self.interface
        state = np.concatenate([np.zeros(0), *(step[key] for key in interface.state)])
        if self._tick == 0:
            if self.check_state:
                guards.check_state(state, interface)
            self._limiter.start(state)
        self._cameras.check({key: step[key] for key in interface.cameras}, state, self._tick)
        self._steps.append(step)
        if (prompt := prompt_of(observation) or self.prompt) != self._prompt:
            self._prompt, self._due = prompt, self._tick

    def _exchange(self) -> None:
        """Ask for a chunk if one is due, and take one that has arrived."""
        is_due = self._tick >= self._due or len(self._queue) <= max(self._delays)
        if self._request is None and is_due:
            self._ask()
        if self._request and self._has_arrived(self._request):
            (asked, answer, sent), self._request = self._request, None
            self._take(answer.result(), asked, sent)
            if self._tick >= self._due and self._tick > asked:
                self._ask()

    def _ask(self) -> None:
        question = (list(self._steps), self._prompt, self._rng)
        if self._worker:
            answer = self._worker.submit(self.policy.infer, *question)
        else:
            answer = Future[Prediction]()
            answer.set_result(self.policy.infer(*question))
        self._request, self._asked_at = _Request(self._tick, answer, []), time.monotonic()

    def _has_arrived(self, request: _Request) -> bool:
        if self._tick == 0:  # The robot is at rest, and can wait.
            return True
        if not self._worker:
            return self._tick - request.tick >= self.latency
        # A quick policy answers within its own tick. With nothing to send, a tick is not lost.
        is_quick = request.tick == self._tick and min(self._delays) == 0
        patience = (0.5 * is_quick if self._queue else 1) / self.fps
        if not self._queue and self._limiter.hold() is None:
            patience = self.timeout
        if request.answer.done() or (patience and wait([request.answer], patience).done):
            return True
        if time.monotonic() - self._asked_at >= self.timeout:
            raise RemoteError(f"The policy has not answered for {self.timeout:g} s.")
        return False

    def _take(self, prediction: Prediction, asked: int, sent: list[np.ndarray]) -> None:
        chunk, late = prediction.actions, self._tick - asked
        if not np.isfinite(chunk).all():
            raise DataError("The policy's actions are NaN or infinite.")
        if late >= len(chunk):
            raise RemoteError(
                f"The policy took {late} ticks, and its chunks cover only {len(chunk)}. Run it on "
                "a faster machine, or train it with longer chunks."
            )
        execute = self.interface.execute or -(-len(chunk) // 2)
        self._queue.add(chunk, sent)
        # A late chunk is stale when it arrives, so the next is asked for sooner.
        if asked:
            self._delays.append(late)
        self._due = asked + (-(-execute // 3) if self._delays[-1] else execute)
        if (prediction.novelty or 0) > 1 and not self.alarm:
            self.alarm = True
            log.warning("Tick %d is unlike the demonstrations. The policy may fail.", asked)
