import numpy as np
import pytest

from wingspan.data.examples import Request
from wingspan.data.media.footage import Resampler
from wingspan.data.media.video import VideoSchema
from wingspan.errors import DataError
from wingspan.workflow.options import Options
from wingspan.workflow.problem import prepare

FRAMES = np.random.default_rng(0).integers(0, 256, (30, 8, 12, 3), dtype=np.uint8)


def read(path):
    return next(VideoSchema(4, (8, 12, 3), 10, 10, ["label"]).read(path, Request())).x


@pytest.mark.parametrize(
    ("rate", "taken"), [(10, range(30)), (30, range(0, 30, 3)), (5, (np.arange(59) + 1) // 2)]
)
def test_frames_are_sampled_by_their_timestamps(rate, taken, write_video, tmp_path):
    x = read(write_video(tmp_path / "a.mov", FRAMES, rate))
    np.testing.assert_array_equal(x.frames[:], FRAMES[list(taken)])
    assert x.shown.sum() == 30


def test_rotation_is_applied(write_video, tmp_path):
    sideways = np.rot90(FRAMES, -1, axes=(1, 2))
    np.testing.assert_array_equal(
        read(write_video(tmp_path / "a.mov", sideways, rotation=90)).frames[:], FRAMES
    )


def test_a_jump_in_time_starts_a_new_segment():
    resampler = Resampler(10)
    steps = [resampler.advance(time) for time in (0, 0.1, 0.3, 9, 9.1, 2)]
    assert steps == [(True, 1), (False, 1), (False, 2), (True, 1), (False, 1), (True, 1)]


def test_damaged_clips_are_all_listed(write_video, tmp_path):
    for i in range(6):
        write_video(tmp_path / "ab"[i % 2] / f"{i}.MOV", FRAMES[i : 10 + 2 * i])
    (tmp_path / "a/text.mp4").write_text("not video")
    (tmp_path / "b/cut.mov").write_bytes((tmp_path / "a/0.MOV").read_bytes()[:2000])
    with pytest.raises(DataError, match=r"(?s)2 of 8.*a/text.mp4.*b/cut.mov"):
        prepare(tmp_path, Options())
    got = prepare(tmp_path, Options.from_keywords({"skip_unreadable": True}))
    assert (got.kind.name, got.y.tolist()) == ("video", [0, 0, 0, 1, 1, 1])
    assert (got.x.last - got.x.first + 1).tolist() == [10, 12, 14, 11, 13, 15]
