import av
import numpy as np
import pytest

from etude.storage.media import Video


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_a_video_of_odd_sides_is_written_for_any_player_without_a_warning(tmp_path, suffix):
    Video(np.full((3, 15, 21, 3), (200, 90, 30), np.uint8)).save(path := tmp_path / f"a{suffix}")
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    assert [(f.format.name, f.height, f.width) for f in frames] == [("yuv420p", 16, 22)] * 3
    np.testing.assert_allclose(frames[0].to_ndarray(format="rgb24")[8, 8], (200, 90, 30), atol=6)
