from PIL import Image

from boxscout.datasets import compute_fingerprint, compute_oriented_fingerprint
from tests.helpers import encode_image, encode_with_orientation, make_noise, write_file


def fingerprint_content(tmp_path, content, name="a.jpg"):
    (tmp_path / name).write_bytes(content)
    return compute_fingerprint(tmp_path / name)


def test_a_fingerprint_ignores_name_and_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "a photographer"
    tagged = encode_image(make_noise(40, 30), "JPEG", exif=exif, comment="checked")
    assert fingerprint_content(tmp_path, tagged, "b.JPG") == fingerprint_content(
        tmp_path, encode_image(make_noise(40, 30), "JPEG")
    )


def test_frames_that_differ_in_one_pixel_are_two_images(tmp_path):
    frame = make_noise(40, 30)
    first = fingerprint_content(tmp_path, encode_image(frame))
    frame[3, 3, 0] ^= 1
    assert fingerprint_content(tmp_path, encode_image(frame)) != first


def test_stored_fingerprints_stay_valid(tmp_path):
    # The start of the SHA-256 of "abc".
    assert (
        fingerprint_content(tmp_path, b"abc")
        == fingerprint_content(tmp_path, b"\xff\xd8\xff\xfe\0\3.abc")
        == "ba7816bf8f01cfea"
    )


def test_oriented_fingerprints_distinguish_exif_orientations(tmp_path):
    paths = [
        write_file(
            tmp_path / f"{index}.jpg", encode_with_orientation(make_noise(40, 30), orientation)
        )
        for index, orientation in enumerate((1, 3, 6, 6))
    ]
    (expected,) = set(map(compute_fingerprint, paths))
    actual = list(map(compute_oriented_fingerprint, paths))
    assert actual == [expected, f"{expected}-3", f"{expected}-6", f"{expected}-6"]
