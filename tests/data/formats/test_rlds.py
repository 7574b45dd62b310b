import json
import pickle
import struct
import threading
import zlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import etude
from etude.data.formats.rlds.wire import checksum
from etude.errors import BadSampleError, DataError
from tests.data.builders import actions_of, assert_paired, encoded, frames_of, opened, said, write

LENGTHS = [[4, 6, 5], [3, 7]]


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values):
    if isinstance(values, list):
        return field(1, b"".join(field(1, value) for value in values))
    if values.dtype.kind == "f":
        return field(2, field(1, values.astype("<f4").tobytes()))
    return field(3, field(1, b"".join(varint(int(value)) for value in values.ravel())))


def record(features):
    entries = (field(1, field(1, k.encode()) + field(2, feature(v))) for k, v in features.items())
    example = field(1, b"".join(entries))
    parts = [struct.pack("<Q", len(example)), example]
    return b"".join(part + struct.pack("<I", checksum(part)) for part in parts)


def tensor(dtype, *shape, kind="tensor", **more):
    return {kind: {"shape": {"dimensions": list(map(str, shape))}, "dtype": dtype} | more}


def group(**features):
    return {"featuresDict": {"features": features}}


def episode(steps):
    actions = actions_of(steps)
    return {
        "steps/action/a_arm": actions[:, :1],
        "steps/action/b_gripper": actions[:, 1:],
        "steps/action/terminate_episode": np.zeros((len(steps), 3), int),
        "steps/observation/image": [encoded(frame) for frame in frames_of(steps)],
        "steps/observation/state": [zlib.compress(np.float64([s / 3, 1]).tobytes()) for s in steps],
        "steps/observation/ticks": np.outer(steps, [-1, 2**40]),
        "steps/observation/natural_language_instruction": [
            ("öffne" if step < 2 else "close").encode() for step in steps
        ],
        "steps/is_last": steps == steps[-1],
        "attributes/success": np.array([len(steps) > 4]),
    }


def write_rlds(root):
    """Laid out as RT-1's data is. Returns the files of the training split."""
    steps = group(
        action=group(
            b_gripper=tensor("float32", 1),
            a_arm=tensor("float32", 1),
            terminate_episode=tensor("int32", 3),
        ),
        observation=group(
            image=tensor("uint8", -1, -1, 3, kind="image"),
            depth=tensor("float32", 8, 8, 1, kind="image"),
            state=tensor("float64", 2, encoding="zlib"),
            ticks=tensor("int64", 2),
            natural_language_instruction=tensor("string"),
        ),
        is_last=tensor("bool"),
    )
    schema = group(steps={"sequence": {"feature": steps}}, attributes=group(success=tensor("bool")))
    write(root / "1.0.0/features.json", json.dumps(schema))
    splits, files, first = {"val": [[2]], "train": LENGTHS}, [], 0
    for split, shards in reversed(splits.items()):
        for number, lengths in enumerate(shards):
            ends = first + np.cumsum(lengths)
            records = [
                record(episode(np.arange(e - n, e))) for e, n in zip(ends, lengths, strict=True)
            ]
            name = f"arm-{split}.tfrecord-{number:05d}-of-{len(shards):05d}"
            files.append(write(root / "1.0.0" / name, b"".join(records)))
            first = ends[-1]
    listed = [{"name": k, "shardLengths": [str(len(s)) for s in v]} for k, v in splits.items()]
    write(root / "1.0.0/dataset_info.json", json.dumps({"name": "arm", "splits": listed}))
    return files[:2]


def test_nested_features_become_keys(tmp_path):
    write_rlds(tmp_path)
    dataset = pickle.loads(pickle.dumps(opened(tmp_path)))
    assert_paired(dataset, [4, 6, 5, 3, 7])
    assert [e.id for e in dataset] == [f"train/{number}" for number in range(5)]
    assert [e.success for e in dataset] == [False, True, True, False, True]
    assert dataset.action_key == "action/a_arm+action/b_gripper"
    assert (dataset.cameras, dataset.state_keys) == (["observation/image"], ["observation/state"])
    assert dataset[0].tasks.tolist() == ["öffne", "öffne", "close", "close"]
    assert dataset[1]["observation/state"][0].tolist() == [4 / 3, 1]
    assert dataset[1]["observation/ticks"][1].tolist() == [-5, 5 * 2**40]
    assert dataset[3]["is_last"][:].tolist() == [False, False, True]
    assert "not read: observation/depth" in " ".join(dataset.notes)


def test_other_splits_and_single_files_are_named_by_path(tmp_path):
    files = write_rlds(tmp_path)
    pattern = opened(tmp_path).notes[0].split("'")[1]
    assert [(e.id, len(e)) for e in opened(pattern)] == [("val/0", 2)]
    assert [e.id for e in opened(files[1])] == ["train/3", "train/4"]
    with pytest.raises(DataError, match="matches none of the files"):
        opened(tmp_path / "1.0.0/arm-test.tfrecord*")


def flipped(raw, at):
    return raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "kept", "message"),
    [
        (lambda raw, at: flipped(raw, at + 99), [0, 2], r"(episode train/1) fails its checksum."),
        (lambda raw, at: flipped(raw, at), [0], "has a damaged length. The 1 record after it"),
        (lambda raw, at: raw[: at + 99], [0], "(episode train/1) is cut short"),
        (lambda raw, at: raw[: at + 5], [0], "(episode train/1) is cut short"),
        (lambda raw, at: raw[:at], [0], "ends after 1 of 3 records"),
        (lambda raw, at: raw[:at] + record({}), [0], "does not match features.json: it has no"),
    ],
)
def test_a_cut_or_damaged_record_is_named_and_the_rest_is_read(tmp_path, damage, kept, message):
    file = write_rlds(tmp_path)[0]
    write(file, damage(file.read_bytes(), len(record(episode(np.arange(4))))))
    dataset = opened(tmp_path)
    assert [e.id for e in dataset] == [f"train/{number}" for number in [*kept, 3, 4]]
    assert file.name in said(dataset, "error")
    assert message in said(dataset, "error")


def test_damage_after_opening_is_not_read_as_frames(tmp_path):
    file = write_rlds(tmp_path)[0]
    dataset, raw = opened(tmp_path), file.read_bytes()
    write(file, flipped(raw, raw.index(b"IDAT") + 9))
    with pytest.raises(BadSampleError, match=r"Record 0 of .* fails its checksum"):
        dataset[0]["observation/image"][0]


def test_a_partial_download_is_reported_once(tmp_path):
    write_rlds(tmp_path)[0].unlink()
    dataset = opened(tmp_path)
    assert [e.id for e in dataset] == ["train/3", "train/4"]
    assert "lacks 1 of 2 files: arm-train.tfrecord-00000-of-00002" in said(dataset, "error")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("features.json", {"type": "FeaturesDict", "content": {}}, "lists no `steps`"),
        ("features.json", [], "does not describe features"),
        ("dataset_info.json", {"name": "arm"}, "does not list splits"),
        ("dataset_info.json", {"fileFormat": "array_record"}, "declares array_record files"),
        (
            "dataset_info.json",
            {"name": "../arm", "splits": [{"name": "train", "shardLengths": [1]}]},
            "outside its folder",
        ),
    ],
)
def test_wrong_metadata_is_refused_by_name(tmp_path, name, content, message):
    write_rlds(tmp_path)
    write(tmp_path / "1.0.0" / name, json.dumps(content))
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        opened(tmp_path)


def test_a_url_gives_what_the_folder_does(tmp_path, monkeypatch):
    write_rlds(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            assert_paired(opened(f"{url}/1.0.0"), [4, 6, 5, 3, 7])
            assert len(opened(f"{url}/1.0.0/arm-train.tfrecord-00001-of-00002")) == 2
        finally:
            server.shutdown()


def test_the_bridge_sample(shared):
    dataset = opened(shared / "data/bridge_rlds")
    actions = np.concatenate([e.actions for e in dataset])
    assert (len(dataset), actions.shape, said(dataset, "error")) == (25, (250, 7), "")
    means = [0.00159, -0.00097, -0.00294, -0.00994, -0.00485, -0.00533, 0.7392]
    np.testing.assert_allclose(actions.mean(0), means, atol=6e-6)
    assert [dataset[0][camera][:].shape for camera in dataset.cameras] == [(10, 64, 64, 3)] * 4
    assert len(opened(shared / "data/bridge_rlds/1.0.0/*-val.tfrecord*")) == 25


@pytest.mark.parametrize("preset", ["policy-small", "world-small"])
def test_the_small_presets_train_on_a_mixture_of_its_splits_and_resume_exactly(
    shared, preset, tmp_path
):
    data = [shared / "data/bridge_rlds", shared / "data/bridge_rlds/1.0.0/*-val.tfrecord*"]
    flags = {"steps": 2, "batch_size": 4, "val_fraction": 0, "weights": [2, 1], "log_every": 1}
    for name, stop in (("straight", None), ("paused", 1), ("paused", None)):
        etude.train_preset(preset, data=data, out=tmp_path / name, stop_after=stop, **flags)
    straight, resumed = (etude.load(tmp_path / name) for name in ("straight", "paused"))

    assert straight.source.step == 2
    assert straight.fingerprint == resumed.fingerprint
