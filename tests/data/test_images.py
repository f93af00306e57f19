import numpy as np
import pytest
from PIL import Image

from kimport.data.inputs import open_files
from kimport.data.options import ReadOptions, Slot
from kimport.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (5, 6, 3), dtype="uint8")
GREY = RGB[..., 0]
COLOUR = Slot("image", (None, 5, 6, 3))


@pytest.fixture
def read(tmp_path):
    def read(image, slot=COLOUR, saving=None, **options):
        image.save(tmp_path / "picture.png", **saving or {})
        return open_files([tmp_path / "picture.png"], [slot], ReadOptions(**options))[0].read()[0]

    return read


def test_every_colour_mode_gives_values_up_to_255(read):
    as_colour = np.dstack([GREY] * 3)
    palette = Image.fromarray(RGB).quantize(64)
    np.testing.assert_array_equal(read(Image.fromarray(RGB)), RGB)
    np.testing.assert_array_equal(read(Image.fromarray(np.dstack([RGB, GREY]))), RGB)
    np.testing.assert_array_equal(read(Image.fromarray(GREY)), as_colour)
    np.testing.assert_array_equal(read(Image.fromarray(GREY.astype("uint16") * 257)), as_colour)
    np.testing.assert_array_equal(read(palette, saving={"transparency": b"\0\x80"}), RGB)


def test_exif_rotation_is_applied(read):
    exif = Image.Exif()
    exif[0x0112] = 6  # stored a quarter turn anticlockwise
    np.testing.assert_array_equal(read(Image.fromarray(np.rot90(RGB)), saving={"exif": exif}), RGB)


def test_images_take_the_size_and_layout_of_the_model(read):
    doubled = Image.fromarray(RGB.repeat(2, 0).repeat(2, 1))
    np.testing.assert_array_equal(read(doubled), RGB)
    np.testing.assert_array_equal(read(doubled, Slot("x", (None, 3, 5, 6))), RGB.transpose(2, 0, 1))
    assert read(doubled, Slot("x", (None, None, None, 1))).shape == (10, 12, 1)
    assert read(doubled, Slot("x", (None, 25))).shape == (25,)
    with pytest.raises(InputError, match="is an image, but 'x' takes"):
        read(doubled, Slot("x", (None, 7)))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("0-1", RGB / 255),
        ("tf", RGB / 127.5 - 1),
        ("caffe", RGB[..., ::-1] - [103.939, 116.779, 123.68]),
        ("torch", (RGB / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
    ],
)
def test_preprocessing_is_that_of_keras_in_either_layout(read, mode, expected):
    last = read(Image.fromarray(RGB), preprocess=mode)
    first = read(Image.fromarray(RGB), Slot("x", (None, 3, 5, 6)), preprocess=mode)
    np.testing.assert_allclose([last, first.transpose(1, 2, 0)], [expected] * 2, atol=2e-5)


def test_a_folder_gives_its_images_in_order_and_says_what_was_done(tmp_path):
    (tmp_path / "sub").mkdir()
    Image.fromarray(RGB).save(tmp_path / "sub" / "b.PNG")
    Image.fromarray(255 - RGB).save(tmp_path / "a.bmp")
    (tmp_path / "notes.txt").write_text("no image")
    (tmp_path / "._a.png").write_text("a resource fork")
    (dataset,) = open_files([tmp_path], [COLOUR])
    np.testing.assert_array_equal(dataset.read(), [255 - RGB, RGB])
    assert dataset.row_names == [str(tmp_path / "a.bmp"), str(tmp_path / "sub" / "b.PNG")]
    assert "preprocessing: none" in dataset.notes[-1]


def test_a_broken_image_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_text("no image")
    with pytest.raises(InputError, match=r"cannot read the image .*broken\.jpg"):
        open_files([tmp_path], [COLOUR])
