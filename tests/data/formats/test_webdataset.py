import gzip
import io
import json
import pickle
import shutil
import tarfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data.config import DataConfig, PickConfig
from etude.data.formats import open_dataset
from etude.data.formats.webdataset import fields, tar_index
from etude.data.frames import Frames
from etude.data.read_config import ReadConfig
from etude.data.split import open_split
from etude.errors import BadSampleError, DataError
from etude.storage.media import Video
from tests.data.builders import actions_of, assert_paired, frames_of, write_video
from tests.data.shard_writers import numbers_in, one_epoch, picture, write_shard, write_tar

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def values(dataset, key):
    return [value for episode in dataset for value in episode[key][:]]


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def test_the_facts_of_the_public_samples(shared):
    digits = open_dataset(shared / "data/webdataset_sample/sample.tgz")
    assert (digits.format, digits.cameras, digits.problems) == ("webdataset", ["png"], [])
    assert np.stack(values(digits, "png")).shape == (90, 28, 28, 3)
    assert values(digits, "__key__")[:3] == ["10", "11", "12"]
    assert values(digits, "cls")[:3] == [0, 6, 9]

    texts = open_dataset(shared / "data/webdataset_sample/compressed.tar")
    assert (texts.cameras, sum(map(len, texts))) == ([], 3)
    assert values(texts, "__key__")[0] == "compressed/0001"
    assert values(texts, "txt.gz")[0].strip() == "hello"


@seeded
@given(
    st.lists(st.tuples(st.text("ab/._ é", min_size=1).map(lambda s: s * 9 + "x"), st.binary())),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.integers(0, 1500),
)
def test_headers_read_as_the_standard_library_reads_them(tmp_path_factory, members, kind, pad):
    members = [("d" * (pad % 140) + "/" + name, raw + bytes(pad)) for name, raw in members]
    path = write_tar(tmp_path_factory.mktemp("tar") / "a.tar", members, format=kind)
    with tarfile.open(path) as tar, path.open("rb") as file:
        expected = [(info.name, info.offset, info.offset_data, info.size) for info in tar]
        assert [member[:4] for member in tar_index.members(file)] == expected


def test_no_damage_to_a_shard_breaks_the_scan(tmp_path):
    generator = np.random.default_rng(0)
    for mode in ("w", "w:gz"):
        whole = write_shard(tmp_path / "a.tar", range(5), mode).read_bytes()
        for _ in range(150):
            raw = bytearray(whole[: generator.integers(1, len(whole) * 2)])
            raw[generator.integers(len(raw))] = generator.integers(256)
            index = io.BytesIO()
            tar_index.write_index(io.BytesIO(raw), index)
            index.seek(0)
            summary, table = tar_index.read_summary(index), tar_index.read_table(index)
            assert sum(count for _, count in summary.layouts) == len(set(table[:, 0])) <= 5
            assert mode != "w" or summary.end <= len(raw)


def test_members_form_samples_by_the_first_dot_of_the_file_name(tmp_path):
    members = {
        "v1.0/0001.left.PNG": picture(1),
        "v1.0/._0001.left.png": b"resource fork",
        "v1.0/0001.json": b'{"turn": 1}',
        "__meta__/0.left.png": b"reserved",
        "README": b"no field",
        "v1.0/0002.left.png": picture(2),
        "v1.0/0002.json": b"\xef\xbb\xbf[2]",
    }
    path = write_tar(tmp_path / "shard", members, format=tarfile.USTAR_FORMAT)
    with tarfile.open(path, "a") as tar:
        for name, kind in [("d.left.png", tarfile.DIRTYPE), ("l.left.png", tarfile.SYMTYPE)]:
            info = tarfile.TarInfo(name)
            info.type = kind
            tar.addfile(info)
    dataset = open_dataset(path)
    assert (dataset.cameras, dataset.problems, numbers_in(dataset)) == (["left.png"], [], [1, 2])
    assert values(dataset, "__key__") == ["v1.0/0001", "v1.0/0002"]
    assert values(dataset, "json") == [{"turn": 1}, [2]]


def test_fields_decode_by_suffix_and_pickles_never_do(tmp_path):
    members = {
        "0.png.gz": gzip.compress(picture(5)),
        "0.npy": npy(np.arange(3.0)),
        "0.txt": "größer".encode(),
        "0.pyd": pickle.dumps(1),
        "0.objects.npy": npy(np.array([{}]), allow_pickle=True),
    }
    dataset = open_dataset(write_tar(tmp_path / "a.tar", members))
    assert sorted(dataset[0].keys()) == ["__key__", "npy", "png.gz", "txt"]
    assert (numbers_in(dataset), values(dataset, "txt")) == ([5], ["größer"])
    assert dataset[0]["npy"][:].tolist() == [[0, 1, 2]]
    assert "pickles" in str(dataset.problems[0])


def test_a_field_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "MAX_METADATA_BYTES", 2**20)
    path = write_tar(tmp_path / "a.tar", {"0.txt.gz": gzip.compress(bytes(2**21))})
    with pytest.raises(BadSampleError, match="limit of 1 MiB"):
        open_dataset(path)[0]["txt.gz"][:]


def test_images_of_mixed_formats_and_sizes_are_one_camera(tmp_path):
    members = {"0.png": picture(0), "1.bmp": picture(1, (20, 6), "BMP"), "2.png": picture(2)}
    dataset = open_dataset(write_tar(tmp_path / "a.tar", members))
    assert (dataset.cameras, numbers_in(dataset)) == (["image"], [0, 1, 2])
    assert dataset[1]["image"][0].shape == (20, 6, 3)
    assert Frames(dataset, "image", 4).read(1, 0, 1).shape == (1, 4, 4, 3)


def test_samples_without_the_camera_are_counted_and_left_out(tmp_path):
    members = {"0.png": picture(0), "1.txt": b"", "2.png": picture(2), "2.rare.png": picture(9)}
    path = write_tar(tmp_path / "a.tar", members)
    dataset = open_dataset(path)
    assert numbers_in(dataset) == [0, 2]
    assert "1 of 3 samples for lack of png" in str(dataset.problems[0])
    assert numbers_in(open_dataset(path, ReadConfig(cameras=("rare.png",)))) == [9]


def test_a_damaged_picture_is_named_and_spoils_no_other(tmp_path):
    members = {f"{number}.png": picture(number) for number in range(96)} | {"4.png": b"junk"}
    frames = Frames(open_dataset(write_tar(tmp_path / "a.tar", members)), "png", 8)
    assert frames.read(1, 0, 1)[0, 0, 0, 0] == 3
    with pytest.raises(BadSampleError, match=r"png of sample 4 in .*a\.tar is not an image"):
        frames.read(1, 1, 2)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_truncated_shard_is_reported_and_its_whole_samples_can_be_used(tmp_path, mode):
    path = write_shard(tmp_path / "a.tar", range(200), mode)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 30])
    with pytest.raises(DataError, match=r"a\.tar is truncated(.|\n)*drop-broken"):
        one_epoch(path)
    numbers = sorted(one_epoch(path, pick=PickConfig(drop_broken=True)))
    assert 50 < len(numbers) < 150
    assert numbers == list(range(len(numbers)))


def test_unequal_shards_with_equal_keys_give_each_sample_once(tmp_path):
    for name, numbers in {"a/0.tar": range(70), "b/0.tar": [70], "b/1.tgz": range(71, 90)}.items():
        members = {f"{key}.png": picture(number) for key, number in enumerate(numbers)}
        write_tar(tmp_path / name, members, "w:gz" if name.endswith("gz") else "w")
    before = sorted(tmp_path.rglob("*"))
    numbers = one_epoch(tmp_path)
    assert sorted(numbers) == list(range(90)) != numbers
    assert sorted(tmp_path.rglob("*")) == before


def test_one_shard_splits_and_stays_split_when_it_moves_or_gains_company(tmp_path):
    def held_out(folder):
        return numbers_in(open_split(DataConfig(data=(str(folder),))).val.datasets[0])

    write_shard(tmp_path / "old/a.tar", range(96))
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copy)
    assert open_dataset(tmp_path / "old").fingerprint == open_dataset(tmp_path / "new").fingerprint
    assert 6 <= len(held_out(tmp_path / "old")) <= 12
    ids = [episode.id for episode in open_dataset(tmp_path / "old")]
    write_shard(tmp_path / "new/0.tar", range(96, 100))
    assert [episode.id for episode in open_dataset(tmp_path / "new")][4:] == ids


def test_a_rewritten_shard_is_indexed_again(tmp_path):
    assert one_epoch(write_shard(tmp_path / "a.tar", [1])) == [1]
    assert one_epoch(write_shard(tmp_path / "a.tar", [2])) == [2]


def test_a_data_set_pickles_after_it_has_been_read(tmp_path):
    dataset = open_dataset(write_shard(tmp_path / "a.tgz", range(5), "w:gz"))
    assert numbers_in(dataset) == numbers_in(pickle.loads(pickle.dumps(dataset))) == [0, 1, 2, 3, 4]


def test_each_video_is_an_episode(tmp_path):
    members = {}
    for number, length in enumerate([6, 9]):
        frames = np.full((length, 16, 16, 3), 20) * np.arange(length)[:, None, None, None]
        Video(frames.astype(np.uint8), fps=5).save(tmp_path / "clip.mp4")
        members[f"{number}.mp4"] = (tmp_path / "clip.mp4").read_bytes()
        members[f"{number}.actions.npy"] = npy(np.arange(length - 1.0)[:, None])
        members[f"{number}.txt"] = b"push\n"
    dataset = open_dataset(write_tar(tmp_path / "a.tar", members | {"2.mp4": b"junk"}))
    assert ([len(episode) for episode in dataset], dataset.fps) == ([6, 9], 5)
    assert (dataset[1].task, dataset[0].actions[:, 0].tolist()) == ("push", [0, 1, 2, 3, 4, 4])
    np.testing.assert_allclose(dataset[1]["mp4"][6:9].mean((1, 2, 3)), [120, 140, 160], atol=4)
    assert "mp4 of sample 2" in str(dataset.problems[0])


def test_a_clips_actions_and_task_may_lie_in_its_json(tmp_path):
    record = {"task": "wipe", "actions": actions_of(range(6)).tolist(), "size": [32, 96]}
    video = write_video(tmp_path / "a.mp4", frames_of(range(6))).read_bytes()
    members = {"0.mp4": video, "0.json": json.dumps(record).encode()}
    dataset = open_dataset(write_tar(tmp_path / "a.tar", members))
    assert_paired(dataset, [6])
    assert (dataset[0].task, dataset[0].keys()) == ("wipe", ["mp4", "actions"])


@pytest.mark.parametrize(
    ("field", "raw"), [("image", picture(5)), ("rgb.npy", npy(np.full((8, 8, 3), (5, 0, 7), "u1")))]
)
def test_pictures_are_found_in_fields_without_a_pictures_suffix(tmp_path, field, raw):
    assert one_epoch(write_tar(tmp_path / "a.tar", {f"0.{field}": raw})) == [5]


def test_names_with_dots_of_their_own_are_explained(tmp_path):
    members = {f"shot_{number}.{number}5.png": picture(number) for number in range(4)}
    with pytest.raises(DataError, match=r"first dot of its name.*05\.png"):
        open_dataset(write_tar(tmp_path / "a.tar", members))
