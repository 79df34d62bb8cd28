from hypothesis import given
from hypothesis import strategies as st

from boxscout.pipeline.images import NETWORK_SIDES
from boxscout_core.arrays import MAX_SIDE
from boxscout_models.runtime.sessions import SIZE_MULTIPLE
from boxscout_models.runtime.shapes import get_padded_shape, list_batch_sizes, list_padded_shapes

sides = st.integers(1, 600) | st.integers(1, MAX_SIDE)


@given(sides, sides, st.sampled_from([0, 320, 640, 800]))
def test_padded_shape_is_close_to_the_image_and_is_warmed_up(height, width, max_side):
    shape = get_padded_shape(height, width, max_side)
    for length, side in zip((height, width), shape, strict=True):
        assert length <= side <= max(256, 1.5 * length)
        assert side % SIZE_MULTIPLE == 0
    assert shape in list_padded_shapes([max(height, width)], max_side)


@given(sides, sides)
def test_a_batch_is_one_image_or_no_more_pixels_than_sixteen_of_512(height, width):
    shape = get_padded_shape(height, width)
    sizes = list_batch_sizes(shape)
    assert sizes == [1] or (sizes[0] == 1 and sizes[-1] * shape[0] * shape[1] <= 16 * 512**2)


def test_default_options_need_fifteen_shapes_and_a_tile_no_padding(proposer):
    side = proposer.catalog.get_tuning("fast").max_side
    assert len(list_padded_shapes([*NETWORK_SIDES, side], side)) == 15
    assert get_padded_shape(480, side, side) == (512, side)
    assert [get_padded_shape(side, side)[0] for side in (256, 512, 1024)] == [256, 512, 1024]
    assert list_batch_sizes((512, 512))[-1] == 16
