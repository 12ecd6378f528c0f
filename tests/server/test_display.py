import base64
import io
import json
from dataclasses import dataclass, field

import numpy
import pytest
from PIL import Image
from pydantic import BaseModel, SecretStr

from wireloop.server import feed, pictures
from wireloop.server.display import display, frozen, points
from wireloop.server.feed import Feed, Frame


@dataclass
class Login:
    user: str
    password: str = field(repr=False)


class Account(BaseModel):
    key: SecretStr


def test_any_value_is_shown_as_strict_json_of_bounded_size():
    ring = []
    ring += [ring] * 50
    for value in (
        ring,
        dict.fromkeys(range(1000), ring),
        "x" * 10**6,
        float("nan"),
        10**5000,
        object(),
        {1, (2,)},
    ):
        assert len(json.dumps(display(value), allow_nan=False)) < 300_000


def test_a_long_list_keeps_both_ends_and_says_what_is_left_out():
    assert display(list(range(1000)))[49:52] == [49, {"__type": "omitted", "count": 900}, 950]


def test_fields_that_a_class_hides_stay_hidden():
    assert display([Login("ada", "secret"), Account(key="secret")]) == [
        {"user": "ada"},
        {"key": "**********"},
    ]


def test_a_large_array_is_a_picture_and_a_small_one_is_numbers():
    assert display(numpy.zeros((32, 32, 3), numpy.uint8))["__type"] == "picture"
    assert display(numpy.eye(2)) == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("array", "pixel"),
    [
        (numpy.full((2, 2, 3), 0.5), (128, 128, 128)),
        (numpy.full((2, 2, 3), 200.0), (200, 200, 200)),
        (numpy.full((2, 2, 4), 300), (255, 255, 255, 255)),
        (numpy.array([[[9.0], [numpy.nan]], [[numpy.inf], [3.0]]]), 255),
        (numpy.full((2, 2), 7.0), 0),
    ],
)
def test_arrays_of_any_kind_become_pngs(array, pixel):
    assert Image.open(io.BytesIO(base64.b64decode(pictures.as_base64(array)))).getpixel((0, 0)) == pixel


@pytest.mark.parametrize("shape", [(3, 5), (3, 5, 3), (5, 3, 4)])
@pytest.mark.parametrize("given_as", [numpy.asfortranarray, Image.fromarray])
def test_a_png_holds_every_pixel(shape, given_as):
    array = numpy.random.default_rng(0).integers(0, 256, shape, numpy.uint8)
    png = base64.b64decode(pictures.as_base64(given_as(array)))
    Image.open(io.BytesIO(png)).verify()
    assert numpy.array_equal(Image.open(io.BytesIO(png)), array)


def test_a_cloud_is_thinned_and_a_pose_may_be_a_matrix():
    cloud = points({"points": numpy.zeros((100_000, 3))})
    assert cloud["count"] == 100_000 and len(cloud["points"]) <= 4000
    assert points([numpy.eye(4) + numpy.eye(4, k=3)])["points"] == [[1, 0, 0]]


def test_a_reused_buffer_does_not_change_what_was_shown():
    buffer = numpy.zeros((2, 2))
    copy, size = frozen({"views": [buffer]})
    buffer += 1
    assert (copy["views"][0].sum(), size) == (0, buffer.nbytes)


def test_a_feed_drops_its_oldest_frames_to_stay_within_its_memory(monkeypatch):
    monkeypatch.setattr(feed, "MAX_BYTES", 1000)
    frames = Feed()
    for _ in range(100):
        frames.publish(Frame("x", {"text": "y" * 300}, None, weight=100))
    assert (frames.start, frames.read(0)) == (90, None)
    assert "yyy" in frames.read(99)
    assert frames.start == 94  # What it weighs as text counts too.
