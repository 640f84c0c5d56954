import numpy as np
import pytest
from PIL import Image

from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.images import ImageFolder, image_size, load_image

from toys import CASES

IMAGES = CASES / "images"
RAMP = np.linspace(0, 1, 256).reshape(16, 16)


@pytest.mark.parametrize(
    "name",
    "grey.jpg cmyk.jpg rgba.png palette.png progressive.jpg really_png.jpg upper.JPG transparent.png grey16.png "
    "exif6.jpg".split(),
)
def test_every_kind_of_image_gives_the_same_pixels(name):
    expected = Image.open(IMAGES / ("grey.png" if "grey" in name else "clean.png")).convert("RGB")
    difference = np.abs(np.asarray(load_image(IMAGES / name), float) - np.asarray(expected, float))
    assert difference.mean() <= (1 if name.lower().endswith(".jpg") else 0)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("f4", *ends) for ends in [(0, 1), (0, 255), (0, 65535), (-1, 1), (0, 6), (0, 1e-4), (-1000, 3000)]),
        *(("i4", *ends) for ends in [(0, 255), (0, 65535), (0, 2**31 - 1)]),
        *(("u2", *ends) for ends in [(0, 255), (0, 4095), (0, 65535)]),
    ],
)
def test_floats_and_wide_integers_go_from_black_to_white(tmp_path, dtype, black, white):
    values = black + RAMP * (white - black)
    Image.fromarray((values if dtype == "f4" else values.round()).astype(dtype)).save(tmp_path / "1.tif")
    np.testing.assert_array_equal(np.asarray(load_image(tmp_path / "1.tif"))[..., 0], (RAMP * 255).round())


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0.2, 0.4], [51, 102]), ([-0.02, 0.2, 1.05], [0, 51, 255]), ([np.nan, 0.2, np.inf], [0, 51, 255]), ([0], [0])],
)
def test_a_float_image_keeps_its_brightness_beside_stray_values(tmp_path, values, expected):
    Image.fromarray(np.array([values], "f4")).save(tmp_path / "1.tif")
    assert np.asarray(load_image(tmp_path / "1.tif"))[0, :, 0].tolist() == expected


def test_an_avif_is_found_by_its_id_and_turned_upright(tmp_path):
    clean, exif = Image.open(IMAGES / "clean.png").convert("RGB"), Image.Exif()
    exif[0x0112] = 6
    clean.rotate(90, expand=True).save(tmp_path / "7.avif", quality=100, subsampling="4:4:4", exif=exif)
    path = ImageFolder(tmp_path).find("7")
    assert image_size(path) == clean.size
    assert np.abs(np.asarray(load_image(path), float) - np.asarray(clean)).mean() < 1


def test_another_format_is_refused_with_one_that_is_read(tmp_path):
    clean = Image.open(IMAGES / "clean.png").convert("RGB")
    clean.save(tmp_path / "1.tga")
    with pytest.raises(InputError, match="save it as JPEG or PNG"):
        load_image(tmp_path / "1.tga")


def test_images_are_found_by_id_and_only_inside_their_folder():
    folder = ImageFolder(IMAGES)
    assert folder.find("2") == IMAGES / "2.jpg"
    assert [folder.find(name) for name in ("grey", "../images/2.jpg", str(IMAGES / "2.jpg"))] == [None] * 3
