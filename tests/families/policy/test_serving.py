"""The server on loopback, through openpi's own client."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module

import msgpack
import numpy as np
import pytest
import torch
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

import etude
from etude.data.frames import resize
from etude.errors import ConfigError
from etude.families.policy.deploy import messages
from etude.families.policy.deploy.config import ServerConfig
from etude.families.policy.deploy.server import PolicyServer
from etude.families.policy.model import Policy
from etude.nn.sampling import Sampler
from etude.sim.push import CAMERA, STATE, PushEnv
from etude.storage.settings import override
from tests.families.policy.reach import train

pytestmark = pytest.mark.filterwarnings("ignore:connect.. must be used as a context manager")


@pytest.fixture(scope="module")
def client():
    """`pip install --no-deps openpi-client`, since it pins an old numpy that it does not need."""
    load = import_module if os.environ.get("CI") else pytest.importorskip
    return load("openpi_client.websocket_client_policy").WebsocketClientPolicy


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def run(push_data, tmp_path_factory):
    settings = {"read.state": [STATE], "val_fraction": 0}
    return train(push_data, tmp_path_factory.mktemp("served"), **settings)


@contextmanager
def serving(policy, **settings):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    listening = PolicyServer(policy, ServerConfig(port=0, **settings)).listening()
    try:
        yield asyncio.run_coroutine_threadsafe(stack.enter_async_context(listening), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture(scope="module")
def url(run):
    with serving(etude.load(run), max_message_mb=1, max_connections=64) as url:
        yield url


def first_look(seed=0):
    return PushEnv().reset(seed=seed)[0]


def test_the_command_drives_push_exactly_as_the_policy_does_in_process(push_data, tmp_path, client):
    changes = {"read.state": [STATE], "senses.history": 2, "augment.history_dropout": 0}
    run = train(push_data, tmp_path, **changes)
    command = [sys.executable, "-m", "etude", "serve", run, "--port", "0", "--device", "cpu"]
    variables = os.environ | {"ETUDE_API_KEY": "sesame"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as server:
        try:
            address = server.stdout.readline().partition(" at ")[2].split(",")[0]
            assert address.startswith("ws://127.0.0.1:")
            for wrong in (None, "sesam"):
                with pytest.raises(InvalidStatus, match="401"):
                    client(address, api_key=wrong)
            remote, local, env = client(address, api_key="sesame"), etude.load(run), PushEnv()
            facts = remote.get_server_metadata()
            assert (facts["cameras"], facts["state"]) == ({CAMERA: [64, 64, 3]}, {STATE: 2})

            with pytest.raises(RuntimeError, match="would take one alone for a robot at rest"):
                remote.infer(first_look())

            seen, queue = [env.reset(seed=3)[0]], []
            for _ in range(30):
                if not queue:
                    steps = seen[-facts["history"] :]
                    chunk = remote.infer({k: np.stack([s[k] for s in steps]) for k in steps[0]})
                    assert chunk["actions"].shape == (facts["action_horizon"], 2)
                    queue = list(chunk["actions"][: facts["execute"]])
                np.testing.assert_array_equal(queue[0], local.act(seen[-1]))
                seen.append(env.step(queue.pop(0))[0])
            server.send_signal(signal.SIGTERM)
            assert server.wait(30) == 0
        finally:
            server.kill()


def test_clients_do_not_disturb_each_others_samples(run, client):
    policy = etude.load(run)
    policy.sampler = Sampler(temperature=5)

    def converse(seed):
        remote = client(url)
        return [remote.infer(first_look(seed))["actions"] for _ in range(8)]

    with serving(policy) as url, ThreadPoolExecutor(4) as pool:
        alone, together = list(map(converse, range(4))), list(pool.map(converse, range(4)))
    np.testing.assert_array_equal(together, alone)
    assert len({chunk.tobytes() for chunk in alone[0]}) > 1


def test_openpis_own_spellings_of_keys_are_understood(url, client):
    remote, look = client(url), first_look()
    expected = remote.infer(look)["actions"]
    for request in (
        {"observation/images/top": look[CAMERA], "observation/state": look[STATE].tolist()},
        {"images": {"top": look[CAMERA]}, "state": look[STATE].astype(">f8"), "time": np.int8(3)},
        {CAMERA: look[CAMERA].transpose(2, 0, 1), STATE: look[STATE]},
        {CAMERA: [look[CAMERA]], STATE: [look[STATE]], "names": ["x", "y"]},
    ):
        np.testing.assert_array_equal(remote.infer(request)["actions"], expected)


def untrained(run, cameras, state, length, width, **changes):
    """The policy of `run`, for another robot."""
    spec = etude.load(run).spec
    torch.manual_seed(0)
    spec = override(
        replace(spec, skills=None, robot=None, fps=None),
        {
            "network.architecture": "mlp",
            "chunk": {"length": length, "width": width, "anchors": [], "state": {}},
            "cameras": {key: {"size": (24, 32), "source": size} for key, size in cameras.items()},
            "state": state,
        }
        | changes,
    )
    policy = Policy(spec).eval()
    for weight in policy.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return policy


def aloha_request(frames, state, pad):
    names = ("cam_high", "cam_low", "cam_left_wrist", "cam_right_wrist")
    images = {
        name: pad(frame).transpose(2, 0, 1) for name, frame in zip(names, frames, strict=False)
    }
    return {"state": state, "images": images}


def droid_request(frames, state, pad):
    return {
        "observation/exterior_image_1_left": pad(frames[0]),
        "observation/wrist_image_left": pad(frames[1]),
        "observation/joint_position": state[:7],
        "observation/gripper_position": state[7:],
    }


def libero_request(frames, state, pad):
    images = {"observation/image": pad(frames[0]), "observation/wrist_image": pad(frames[1])}
    return images | {"observation/state": state}


ROBOTS = {  # The public recordings' cameras, their size, the widths, and the chunk that is replied.
    "aloha": (["cam_high", "cam_low", "cam_left_wrist"], (480, 640), 14, (26, 14), aloha_request),
    "aloha-sim": (["top"], (480, 640), 14, (26, 14), aloha_request),
    "droid": (["exterior_1_left", "wrist_left"], (180, 320), 8, (10, 8), droid_request),
    "libero": (["image", "image2"], (256, 256), 8, (26, 7), libero_request),
}


@pytest.mark.parametrize("name", ROBOTS)
def test_openpis_example_clients_get_the_actions_of_the_plain_observation(name, run, client):
    from openpi_client.image_tools import resize_with_pad

    cameras, size, joints, shape, request = ROBOTS[name]
    keys = [f"observation.images.{camera}" for camera in cameras]
    policy = untrained(run, dict.fromkeys(keys, size), {STATE: joints}, 26, shape[1])
    rng, pad = np.random.default_rng(0), lambda frame: resize_with_pad(frame, 224, 224)
    frames, state = (
        resize(rng.integers(256, size=(len(keys), 5, 5, 3), dtype="u1"), size),
        rng.random(joints),
    )

    def plain(images):
        return policy.chunk(dict(zip(keys, images, strict=True)) | {STATE: state})[: shape[0]]

    with serving(policy, client=name) as url:
        actions = client(url).infer(request(frames, state, pad))["actions"]
    spoiled = frames[::-1] if name == "libero" else [pad(frame) for frame in frames]
    assert actions.shape == shape
    assert np.abs(actions - plain(frames)).max() < np.abs(plain(spoiled) - plain(frames)).max() / 20


def test_a_policy_that_cannot_fit_a_client_is_refused_before_it_listens(run):
    policy = untrained(run, {"side": (48, 64)}, {STATE: 14}, 8, 7, needs_history=True)
    with pytest.raises(ConfigError) as refusal:
        PolicyServer(policy, ServerConfig(client="aloha"))
    for cause in ("25 actions", "14 wide", "sends one step", "no key 'side'"):
        assert cause in str(refusal.value)
    policy = untrained(run, {"side": (48, 64)}, {STATE: 14}, 8, 14)
    PolicyServer(policy, ServerConfig(client="aloha", client_horizon=8, rename={"cam_low": "side"}))


def test_a_server_is_scored_and_recorded_as_its_policy_is(run, url, tmp_path):
    local, remote = (etude.evaluate(each, env="push", count=2).to_dict() for each in (run, url))
    assert remote["return"] == pytest.approx(local["return"], rel=1e-3)
    assert etude.collect_episodes("push", tmp_path / "data", policy=url, count=1).episodes == 1


def test_another_programs_server_is_sent_what_its_file_names(tmp_path):
    requests = []

    def answer(connection):
        connection.send(msgpack.packb({"reset_pose": [0, 0]}))
        for request in connection:
            requests.append(messages.unpack(request))
            connection.send(messages.pack({"actions": np.zeros((50, 2), np.float32)}))

    (tmp_path / "keys.yaml").write_text("cameras: {observation/image: [64, 64, 3]}\nexecute: 50")
    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        assert "executing 25" in etude.evaluate(url, env="push", count=1).method
        assert {CAMERA, STATE, "prompt"} <= requests[-1].keys()
        etude.evaluate(f"{url}#{tmp_path / 'keys.yaml'}", env="push", count=1)
        assert requests[-1].keys() == {"observation/image", "prompt"}


@pytest.mark.parametrize("background", [True, False])
def test_a_server_that_dies_gives_a_hold_and_then_an_error(run, background):
    env, actions = PushEnv(), []
    with serving(etude.load(run)) as url:
        controller = etude.Controller(url, background=background)
        look = env.step(controller.step(env.reset(seed=0)[0]))[0]
    with controller, pytest.raises(etude.EtudeError, match=r"server at .* failed"):  # noqa: PT012
        for _ in range(20):
            actions.append(controller.step(look))
    assert len(actions) <= 8
    assert actions[0].any()
    np.testing.assert_array_equal(actions[-1], [0, 0])  # Push takes velocities.


def array(values, **changes):
    fields = {"data": values.tobytes(), "dtype": values.dtype.str, "shape": values.shape} | changes
    return {b"__ndarray__": True} | {name.encode(): value for name, value in fields.items()}


GOOD = {CAMERA: array(np.zeros((64, 64, 3), np.uint8)), STATE: array(np.zeros(2, np.float32))}
WRONG = [
    (STATE, None),
    (STATE, "text"),
    (STATE, [[1, 2], [3]]),
    (STATE, array(np.zeros(3))),
    (STATE, array(np.full(2, np.nan))),
    (STATE, array(np.zeros(2), dtype="|O")),
    (STATE, array(np.zeros(2), dtype="<c8")),
    (STATE, array(np.zeros(2), dtype="<f3")),
    (STATE, array(np.zeros(2), shape=[-1])),
    (STATE, array(np.zeros(2), data=b"short")),
    (STATE, {b"__npgeneric__": True, b"dtype": "<f4", b"data": [1]}),
    (CAMERA, array(np.zeros((64, 64, 4), np.uint8))),
    (CAMERA, array(np.zeros((64, 64, 3), np.float32))),
    (CAMERA, array(np.zeros((300_000, 1, 1, 3), np.uint8))),
    ("prompt", 7),
]


def test_a_malformed_request_is_named_and_the_conversation_goes_on(url):
    requests = [(msgpack.packb(GOOD | {key: value}), key) for key, value in WRONG]
    requests += [
        (msgpack.packb({STATE: GOOD[STATE]}), CAMERA),
        (msgpack.packb([1, 2]), "must be a map"),
        (msgpack.packb({1: 2}), "MessagePack"),
        (msgpack.packb(GOOD)[:-5], "MessagePack"),
        (msgpack.packb({"lists": [[[]] * 1000] * 500}), "send arrays"),
        (b"\x81\xa1x" + b"\x91" * 500 + b"\x00", "x is nested"),
        ("{}", "not text"),
    ]
    with connect(url) as connection:
        connection.recv()
        for request, named in requests:
            connection.send(request)
            assert isinstance(error := connection.recv(), str)
            assert named in error
        connection.send(msgpack.packb(GOOD))
        assert "actions" in msgpack.unpackb(connection.recv())


def test_a_message_that_is_too_large_ends_only_its_own_connection(url, client):
    modest, greedy = client(url), client(url)
    with pytest.raises(ConnectionClosed):
        greedy.infer(first_look() | {"cloud": np.zeros(2**20 + 1, np.uint8)})
    assert modest.infer(first_look())["actions"].shape == (8, 2)


def test_connections_are_bounded_and_places_come_free(run):
    with serving(etude.load(run), max_connections=2) as url, ExitStack() as held:
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        silent = [held.enter_context(socket.create_connection(address, 30)) for _ in range(70)]
        first, _ = (held.enter_context(connect(url)) for _ in range(2))
        assert silent[0].recv(1) == b""
        with pytest.raises(InvalidStatus, match="503"):
            connect(url)
        first.close()
        held.enter_context(connect(url)).recv()


def test_a_web_page_cannot_use_a_server_without_a_key(url):
    with pytest.raises(InvalidStatus, match="403"):
        connect(url, origin="http://127.0.0.1")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_other_addresses_need_a_key_before_anything_is_opened(cli, monkeypatch, host):
    monkeypatch.delenv("ETUDE_API_KEY", raising=False)
    # There is no such model, so not even a broken check would come to listen.
    result = cli("serve", "./no/such/model", "--host", host)
    assert (result.code, "needs an API key" in result.err) == (2, True)
    ServerConfig(host=host, api_key="sesame").check_exposure()
    with pytest.raises(ConfigError, match="needs an API key"):
        PolicyServer(None, ServerConfig(host=host))


def test_a_taken_port_is_explained(cli, run, url):
    result = cli("serve", run, "--port", url.rpartition(":")[2], "--host", "localhost")
    assert (result.code, "Cannot listen" in result.err) == (2, True)
