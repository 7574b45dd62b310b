import av
import numpy as np
import pytest

from etude.data.files.video import Videos, video_size
from etude.errors import BadSampleError
from tests.data.builders import frames_of, numbers_in, write, write_video

FRAMES = frames_of(range(40), (64, 96))
UNEVEN = np.random.default_rng(0).integers(20, 150, 40).cumsum()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sparse.mp4", {"g": "30", "bf": "3"}),
        ("open_gop.mp4", {"x264-params": "keyint=8:open-gop=1:bframes=3:b-adapt=0"}),
        ("av1.mp4", {"codec": "libsvtav1", "g": "2", "preset": "12"}),
        ("mpeg4.mp4", {"codec": "mpeg4"}),
        ("reordered.avi", {"g": "10", "bf": "2"}),
        ("no_count.mkv", {"g": "7"}),
        ("uneven.mp4", {"g": "7", "ticks": UNEVEN}),
        ("sound.mp4", {"g": "7", "audio": True}),
        ("misnamed.mp4", {"format": "mpegts", "g": "7"}),
    ],
)
def test_any_order_of_reads_gives_the_right_frames(tmp_path, name, options):
    path, videos = write_video(tmp_path / name, FRAMES, **options), Videos()
    assert len(videos.timeline(path)) == 40
    for numbers in (np.arange(40), np.random.default_rng(0).integers(40, size=60)):
        assert numbers_in(videos.read(path, numbers, (64, 96))) == numbers.tolist()


def test_consecutive_slices_open_the_file_no_more_than_one_does(tmp_path, monkeypatch):
    path, videos = write_video(tmp_path / "a.mp4", FRAMES, g="7"), Videos()
    videos.read(path, np.arange(5), (64, 96))
    monkeypatch.delattr(av, "open")
    monkeypatch.delattr("etude.data.files.video.Decoder._seek")
    for start in range(5, 40, 5):
        assert numbers_in(videos.read(path, np.arange(start, start + 5), (64, 96)))[0] == start


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_metadata_is_applied(tmp_path, turns):
    stored = np.ascontiguousarray(np.rot90(FRAMES[:4], -turns, axes=(1, 2)))
    path = write_video(tmp_path / "a.mp4", stored, turn=90 * turns)
    assert video_size(path, "a") == (64, 96)
    assert numbers_in(Videos().read(path, np.arange(4), (64, 96))) == [0, 1, 2, 3]


def test_a_playlist_in_disguise_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", FRAMES[:3])
    with pytest.raises(BadSampleError, match="cannot be read"):
        video_size(write(tmp_path / "a.mp4", "ffconcat version 1.0\nfile other.mp4\n"), "a")
