import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etude.data import limits
from etude.data.config import DataConfig
from etude.data.formats import open_dataset
from etude.data.read_config import ReadConfig
from etude.data.split import open_split
from etude.errors import DataError
from tests.data.shard_writers import numbers_in, one_epoch, picture, write_parquet

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def write(path, columns, **options):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def test_row_groups_are_shuffled_a_few_at_a_time_and_each_row_comes_once(tmp_path):
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", range(40), row_group_size=10)
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", range(40, 60), row_group_size=10)
    numbers = one_epoch(tmp_path, shuffle_window=2)
    assert sorted(numbers) == list(range(60))
    assert len({number // 10 for number in numbers[:20]}) == 2

    dataset = open_dataset(tmp_path)
    assert [label for episode in dataset for label in episode["label"][:]] == numbers_in(dataset)


def test_of_many_row_groups_whole_ones_are_held_out(tmp_path):
    table = pa.table({name: [picture(1)] * 202 for name in ("0.png", "1.png")})
    pq.write_table(table, tmp_path / "objects.parquet", row_group_size=2)
    split = open_split(DataConfig(data=(str(tmp_path),)))
    train, val = ({*corpus.datasets[0].blocks()[0]} for corpus in (split.train, split.val))
    assert 8 <= len(val) <= 12
    assert not train & val


def test_a_folder_of_splits_means_its_training_split(tmp_path):
    write_parquet(tmp_path / "data/train-00000-of-00001.parquet", [1, 2])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [3])
    dataset = open_dataset(tmp_path)
    assert (numbers_in(dataset), "--val-data" in dataset.notes[0]) == ([1, 2], True)
    assert numbers_in(open_dataset(tmp_path / "data/test-*.parquet")) == [3]


def test_the_rows_of_a_lerobot_file_open_on_their_own(shared):
    dataset = open_dataset(next((shared / "data/generated_v30_images/data").rglob("*.parquet")))
    assert (dataset.format, len(dataset.cameras), sum(map(len, dataset))) == (
        "image-parquet",
        2,
        88,
    )
    for episode in dataset:
        bits = episode["observation.images.front"][:][:, 4, 4::8, 0] > 127
        assert (bits @ [2**bit for bit in range(11, -1, -1)]).tolist() == [*episode["index"][:]]


@pytest.mark.parametrize("statistics", [True, False])
def test_plain_binary_columns_count_only_if_they_hold_pictures(tmp_path, statistics):
    columns = {"hash": [b"abc"] * 3, "a": [None, picture(1), picture(2)], "b": [picture(9)] * 3}
    path = write(tmp_path / "rows", columns, write_statistics=statistics)
    dataset = open_dataset(path)
    assert (dataset.cameras, numbers_in(dataset)) == (["a", "b"], [1, 2])
    assert "Left out 1 row for" in str(dataset.problems[0])
    assert numbers_in(open_dataset(path, ReadConfig(cameras=("b",)))) == [9, 9, 9]


def test_a_row_without_bytes_names_its_file(tmp_path):
    (tmp_path / "1.png").write_bytes(picture(1))
    cells = [{"bytes": None, "path": "1.png"}, None, {"bytes": picture(2), "path": "unused.png"}]
    write(tmp_path / "data/train.parquet", {"image": pa.array(cells, IMAGE)})
    assert numbers_in(open_dataset(tmp_path)) == [1, 2]


def test_a_path_may_not_leave_the_data_set(tmp_path):
    (tmp_path / "private.png").write_bytes(picture(1))
    for name in ("../private.png", str(tmp_path / "private.png")):
        write(tmp_path / "set/a.parquet", {"image": pa.array([{"path": name}], IMAGE)})
        with pytest.raises(DataError, match="leads outside"):
            numbers_in(open_dataset(tmp_path / "set"))


def test_objects_keep_their_views_together_and_null_views_are_passed_over(tmp_path):
    columns = {}
    for view in range(3):
        there = [view != number % 4 for number in range(20)]
        columns[f"0000{view}.png"] = [picture(n) if there[n] else None for n in range(20)]
        columns[f"0000{view}.json"] = [b'{"view": %d}' % view] * 20
    path = write(tmp_path / "objects.parquet", columns, row_group_size=8)
    dataset = open_dataset(path)
    assert [len(episode) for episode in dataset] == [2, 2, 2, 3] * 5
    assert list(dataset[9]["json"][:]) == [{"view": 0}, {"view": 2}]

    split = open_split(DataConfig(data=(str(path),)))
    assert not {*numbers_in(split.train.datasets[0])} & {*numbers_in(split.val.datasets[0])}


def test_a_file_without_a_footer_or_of_another_schema_is_reported(tmp_path):
    torn = write_parquet(tmp_path / "0.parquet", range(5))
    torn.write_bytes(torn.read_bytes()[:-20])
    write_parquet(tmp_path / "1.parquet", [7])
    write(tmp_path / "2.parquet", {"count": [1]})
    dataset = open_dataset(tmp_path)
    assert numbers_in(dataset) == [7]
    assert [problem.severity for problem in dataset.problems] == ["error", "warning"]
    assert "no parquet footer" in str(dataset.problems[0])


def test_a_row_group_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 100)
    with pytest.raises(DataError, match="over the limit"):
        open_dataset(write_parquet(tmp_path / "a.parquet", range(9)))
