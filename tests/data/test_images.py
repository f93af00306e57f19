from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kimport
from kimport import layers
from kimport.data.inputs import open_files
from kimport.data.models import input_slots
from kimport.data.options import ReadOptions, Slot
from kimport.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (5, 6, 3), dtype="uint8")
GREY = RGB[..., 0]
COLOUR = Slot("image", (None, 5, 6, 3), scales_pixels=True)


@pytest.fixture
def read(tmp_path):
    def read(image, slot=COLOUR, saving=None, name="picture.png", **options):
        image.save(tmp_path / name, **saving or {})
        return open_files([tmp_path / name], [slot._replace(preprocess="none")], ReadOptions(**options))[
            0
        ].read()[0]

    return read


def test_every_colour_mode_gives_values_up_to_255(read):
    as_colour = np.dstack([GREY] * 3)
    palette = Image.fromarray(RGB).quantize(64)
    np.testing.assert_array_equal(read(Image.fromarray(RGB)), RGB)
    np.testing.assert_array_equal(read(Image.fromarray(np.dstack([RGB, GREY]))), RGB)
    np.testing.assert_array_equal(read(Image.fromarray(GREY)), as_colour)
    np.testing.assert_array_equal(read(palette, saving={"transparency": b"\0\x80"}), RGB)


def test_sixteen_bits_are_read_as_each_of_keras_s_loaders_reads_them(read):
    deep, grey = GREY.astype("uint16") * 200, Slot("x", (None, 5, 6))
    np.testing.assert_array_equal(read(Image.fromarray(deep), grey), deep)
    np.testing.assert_array_equal(read(Image.fromarray(deep))[..., 0], deep.clip(0, 255))
    np.testing.assert_array_equal(read(Image.fromarray(deep), grey, resize="dataset"), deep // 256)


def test_resizing_as_image_dataset_from_directory(read):
    rows = [[0, 10, 200, 30, 90], [250, 40, 60, 170, 5], [15, 120, 80, 220, 140]]
    from_keras = [
        [[28.75, 65.9375], [93.4375, 182.1875]],
        [[3.333333, 200, 70], [113.75, 112.5, 63.75], [131.25, 67.5, 100], [50, 80, 166.66669]],
    ]
    for expected in from_keras:
        slot = Slot("x", (None, *np.shape(expected)))
        got = read(Image.fromarray(np.array(rows, "uint8")), slot, resize="dataset")
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "resize"), [("a.png", "nearest"), ("a.jpg", "dataset")])
def test_a_photo_is_turned_upright_unless_asked_not_to(read, tmp_path, name, resize):
    exif = Image.Exif()
    exif[0x0112] = 6  # stored a quarter turn anticlockwise
    photo, any_size = Image.fromarray(RGB), Slot("x", (None, None, None, 3))
    stored = read(photo, any_size, name=name, resize=resize)
    how = {"saving": {"exif": exif}, "name": name, "resize": resize}
    np.testing.assert_array_equal(read(photo, any_size, **how), np.rot90(stored, -1))
    np.testing.assert_array_equal(read(photo, any_size, upright=False, **how), stored)
    assert any(
        "turned upright" in note and name in note for note in open_files([tmp_path], [COLOUR])[0].notes
    )


def test_images_take_the_size_and_layout_of_the_model(read):
    doubled = Image.fromarray(RGB.repeat(2, 0).repeat(2, 1))
    np.testing.assert_array_equal(read(doubled), RGB)
    np.testing.assert_array_equal(read(doubled, Slot("x", (None, 3, 5, 6))), RGB.transpose(2, 0, 1))
    assert read(doubled, Slot("x", (None, None, None, 1))).shape == (10, 12, 1)
    assert read(doubled, Slot("x", (None, 25))).shape == (25,)
    with pytest.raises(InputError, match="is an image, but 'x' takes"):
        read(doubled, Slot("x", (None, 7)))


def test_a_folder_gives_its_images_in_order_and_says_what_was_done(tmp_path):
    (tmp_path / "sub").mkdir()
    Image.fromarray(RGB).save(tmp_path / "sub" / "b.PNG")
    Image.fromarray(255 - RGB).save(tmp_path / "a.bmp")
    (tmp_path / "notes.txt").write_text("no image")
    (tmp_path / "._a.png").write_text("a resource fork")
    (dataset,) = open_files([tmp_path], [COLOUR])
    np.testing.assert_array_equal(dataset.read(), [255 - RGB, RGB])
    assert dataset.row_names == [str(tmp_path / "a.bmp"), str(tmp_path / "sub" / "b.PNG")]
    assert "notes.txt" in dataset.notes[0]


def test_a_broken_image_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_text("no image")
    with pytest.raises(InputError, match=r"cannot read the image .*broken\.jpg"):
        open_files([tmp_path], [COLOUR])


def test_files_come_in_the_order_of_keras_through_links_too(tmp_path):
    order = ["Dog/a", "cat/10", "cat/2", "cat/B", "cat/z", "cat/a/z", "cat/a-b/y", "cat/a/k/x", "cat-2/a"]
    paths = [tmp_path / "photos" / f"{name}.png" for name in order]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RGB).save(path)
    (tmp_path / "photos/Dog").rename(tmp_path / "elsewhere")
    (tmp_path / "photos/Dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/cat/loop").symlink_to(tmp_path / "photos")
    assert open_files([tmp_path / "photos"], [COLOUR])[0].row_names == list(map(str, paths))


def test_no_page_and_no_photo_vanishes(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(255 - RGB)])
    (dataset,) = open_files([tmp_path], [COLOUR])
    np.testing.assert_array_equal(dataset.read(), [RGB, 255 - RGB])
    assert dataset.row_names[1].endswith("a.tif[2]")
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"does not read the format of .*phone\.HEIC"):
        open_files([tmp_path], [COLOUR])


def test_images_need_a_scaling(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"(?s)--preprocess 0-1.*--preprocess none"):
        open_files([tmp_path], [COLOUR._replace(scales_pixels=False)])


@pytest.mark.parametrize(
    ("first", "scales"),
    [
        (layers.Rescaling(name="first", scale=1 / 255), True),
        (layers.Rescaling(name="first", scale=2.0, offset=-1.0), False),
        (layers.Normalization(name="first", mean=120.0, variance=3000.0, axis=None), True),
        (layers.Normalization(name="first", mean=0.45, variance=0.05, axis=None), False),
        (layers.BatchNormalization(name="first"), False),
        (layers.Dropout(name="first", rate=0.5), False),
    ],
)
def test_a_model_shows_whether_it_scales_pixels(first, scales):
    start = kimport.load(Path(__file__).parents[2] / "fixtures/cases/digits/model.h5").cut(outputs="image")
    model = start.extend(first, layers.Dense(name="last", units=2))
    assert input_slots(model)[0].scales_pixels == scales
    if "moving_mean" in model.params.get("first", ()):
        assert input_slots(model.with_params({"first": {"moving_mean": [110.0]}}))[0].scales_pixels
