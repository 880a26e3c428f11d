import numpy as np
import pytest
import torch

from wingspan.errors import OptionError
from wingspan.nets import Augment, NetClassifier

SIDES = pytest.mark.parametrize("sides", [(41, 61), (21, 25, 29)], ids=["2d", "3d"])


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def places(augment, sides, offset):
    """Where a spot that starts `offset` from the centre ends up, in each of 100 examples."""
    axes = [torch.arange(side) - side // 2 for side in sides]
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij")).float().flatten(1)
    spot = torch.exp(-((grid.T - torch.tensor(offset)) ** 2).sum(1) / 2).view(sides)
    moved = augment(spot.expand(100, 1, *sides)).flatten(1)
    return (moved @ grid.T / moved.sum(1, keepdim=True)).numpy()


@SIDES
def test_shifts_are_whole_pixels_up_to_the_share(sides):
    moves = places(Augment(shift=0.1), sides, [0] * len(sides))
    np.testing.assert_allclose(moves, moves.round(), atol=1e-3)
    reach = np.round(0.1 * np.array(sides))
    np.testing.assert_allclose([moves.min(0), moves.max(0)], [-reach, reach], atol=1e-3)


@SIDES
def test_rotation_keeps_distances_on_unequal_sides(sides):
    ends = places(Augment(rotation=30), sides, [0] * (len(sides) - 1) + [6])
    np.testing.assert_allclose(np.linalg.norm(ends, axis=1), 6, atol=0.05)
    angles = np.degrees(np.abs(np.arcsin(ends[:, :-1] / 6)))
    assert 25 < angles.max() < (30.5 if len(sides) == 2 else 43)


@SIDES
def test_scale_zooms_about_the_centre(sides):
    ends = places(Augment(scale=0.25), sides, [4] * len(sides))
    np.testing.assert_allclose(ends, ends[:, :1] * np.ones(len(sides)), atol=0.1)
    np.testing.assert_allclose([ends.min(), ends.max()], [3, 5], atol=0.15)


@SIDES
def test_a_crop_is_a_window_inside_the_example(sides):
    ramp = torch.linspace(0, 1, sides[-1]).expand(100, 1, *sides)
    lines = Augment(crop=0.4)(ramp).reshape(100, -1, sides[-1])[:, 0]
    spans = lines[:, -1] - lines[:, 0]
    assert 0.59 < spans.min() < 0.65 < 0.95 < spans.max() <= 1
    assert (lines.diff(dim=1)[:, 1:-1] > 0).all()  # No edge was repeated.
    assert lines[:, 0].max() > 0.2


@SIDES
def test_flips_mirror_the_named_side_of_about_half(sides):
    ends = places(Augment(flip=[-1]), sides, [3] * len(sides)).round()
    assert (ends[:, :-1] == 3).all()
    assert set(ends[:, -1]) == {-3, 3}
    assert 35 < (ends[:, -1] < 0).sum() < 65


def test_noise_has_the_given_spread():
    assert Augment(noise=0.3)(torch.zeros(50, 2, 8, 8)).std() == pytest.approx(0.3, rel=0.05)


def test_the_default_tells_a_glyph_from_its_mirror_images():
    b = np.zeros((16, 16), np.uint8)
    b[2:14, 4], b[8:14, 4:12] = 255, 255
    x, y = np.tile([b, b[:, ::-1], b[::-1], b[::-1, ::-1]], (16, 1, 1)), list("bdpq") * 16
    model = NetClassifier(width=8, epochs=15).fit(x, y)
    assert (model.predict_proba(x[:4]).diagonal() > 0.7).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shift": 2}, "below 1"),
        ({"flip": True}, "lists sides"),
        ({"flip": [2]}, "have 2"),
        ({"turn": 1}, "rotation"),
    ],
)
def test_bad_settings_are_explained(settings, message, make_bars):
    with pytest.raises(OptionError, match=message):
        NetClassifier(width=4, augment=settings).fit(*make_bars())
