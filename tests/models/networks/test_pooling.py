import numpy as np
import pytest
from scipy.ndimage import map_coordinates

torch = pytest.importorskip("torch")

from boxscout_models.networks.refiner.pooling import MARGIN, pool_boxes
from boxscout_models.networks.refiner.sampling import BINS, STRIDES, BinCentres, build_atlas
from boxscout_models.networks.refiner.sides import SideHead, compute_running_sums

EXTENT = torch.tensor([320.0, 256.0])
# One box for each level, and two whose margins reach past the image.
BOXES = torch.tensor(
    [[13, 7, 61, 49], [100, 22, 230, 190], [9, 5, 300, 250], [0, 0, 20, 256], [0, 0, 320, 256]]
)[None].float()
LEVELS = [0, 1, 2, 0, 2]


def make_random_tensor(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(sum(shape)))


def make_levels():
    return [make_random_tensor(1, 2, 256 // stride, 320 // stride) for stride in STRIDES]


def interpolate_bins(values, box, count):
    fractions = (np.arange(count) + 0.5) / count * (1 + 2 * MARGIN) - MARGIN
    x1, y1, x2, y2 = box.tolist()
    points = np.meshgrid(y1 + fractions * (y2 - y1), x1 + fractions * (x2 - x1), indexing="ij")
    return map_coordinates(values, points, order=1, mode="grid-constant")


def test_precise_pooling_equals_numerical_integration():
    maps, boxes = make_random_tensor(1, 7, 9, 2), BOXES / 32 - 0.7
    for box, pooled in zip(boxes[0], pool_boxes(maps, boxes, 3)[0], strict=True):
        means = interpolate_bins(maps[0, ..., 1], box, 900).reshape(3, 300, 3, 300).mean((1, 3))
        np.testing.assert_allclose(pooled[..., 1], means, atol=1e-4)


def test_pooling_reads_only_the_level_assigned_to_a_box():
    maps = make_levels()
    read = BinCentres(BOXES, EXTENT).read_features(build_atlas(maps)).reshape(-1, BINS, BINS, 2)
    for box, level, actual in zip(BOXES[0], LEVELS, read, strict=True):
        expected = interpolate_bins(maps[level][0, 1], (box - 0.5) / STRIDES[level], BINS)
        np.testing.assert_allclose(actual[..., 1], expected, atol=1e-4)


def test_the_analytic_gradient_equals_autograd():
    atlas, boxes = build_atlas(make_levels()), (BOXES + 0.013).requires_grad_()
    bins = BinCentres(boxes, EXTENT)
    upstream = make_random_tensor(1, 5, BINS * BINS * 2) - 0.5
    (bins.read_features(atlas) * upstream).sum().backward()
    torch.testing.assert_close(
        bins.compute_gradient(atlas, upstream), boxes.grad, atol=1e-4, rtol=1e-3
    )


@torch.no_grad()
def test_a_side_reads_only_the_strip_across_it():
    torch.manual_seed(0)
    head, box = SideHead(4), torch.tensor([[[100.0, 80, 200, 180]]])
    for pair in head.pairs:
        pair.output.weight.normal_(std=0.2)

    def compute_shift(row=None, column=None):
        maps = torch.zeros(1, 16, 64, 80)
        if row is not None:
            maps[:, :, row // 4, column // 4] = 20
        return head(compute_running_sums(maps), EXTENT, box, torch.zeros(1, 1, 4))[0, 0]

    spots = [(130, 100), (80, 150), (130, 200), (180, 150), (130, 150), (40, 100)]
    changed = [((compute_shift(*spot) - compute_shift()).abs() > 1e-2).tolist() for spot in spots]
    assert changed == np.eye(6, 4, dtype=bool).tolist()
