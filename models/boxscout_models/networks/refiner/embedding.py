"""The embedding head: unit vectors whose dot product is high for objects of one class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from boxscout_models.networks.backbone import TRUNK_CHANNELS
from boxscout_models.networks.layers import (
    make_conv,
    make_separable,
    match_device,
    resize_map,
    upsample_2x,
)
from boxscout_models.networks.refiner.sampling import make_point_matrix

EMBEDDING_SIZE = 128

_STRIDE, _CHANNELS, _COARSE_CHANNELS, _HIDDEN_SIZE = 8, 80, 128, 256
# Where a box is sampled along each axis, as fractions of its side.
_SAMPLE_FRACTIONS = (0.17, 0.39, 0.61, 0.83)


class EmbeddingMap(nn.Module):
    """From the trunk's maps and the context to a map (batch, height, width, channels) at stride 8.

    The trunk supplies colour and texture, and the context supplies the class.
    """

    def __init__(self, context_channels: int) -> None:
        super().__init__()
        _, channels4, channels8, channels16 = TRUNK_CHANNELS.values()
        self.from_context = make_conv(context_channels, _COARSE_CHANNELS, relu=False)
        self.from16 = make_conv(channels16, _COARSE_CHANNELS, relu=False)
        self.mix16 = make_separable(_COARSE_CHANNELS, 3)
        self.down8 = make_conv(_COARSE_CHANNELS, _CHANNELS, relu=False)
        self.from8 = make_conv(channels8, _CHANNELS, relu=False)
        self.from4 = make_conv(channels4, _CHANNELS, relu=False)
        self.mix8 = make_separable(_CHANNELS, 3)

    def forward(self, at4: Tensor, at8: Tensor, at16: Tensor, context: Tensor) -> Tensor:
        coarse = (
            resize_map(self.from_context(context), *at16.shape[2:]) + self.from16(at16)
        ).relu()
        coarse = upsample_2x(self.down8(coarse + self.mix16(coarse)))
        fine = (coarse + self.from8(at8) + self.from4(functional.avg_pool2d(at4, 2))).relu()
        return torch.permute(fine + self.mix8(fine), (0, 2, 3, 1))


class BoxEmbedder(nn.Module):
    """From that map and boxes (batch, boxes, 4) to embeddings (batch, boxes, EMBEDDING_SIZE).

    Pooling ignores the orientation and the size of a box. It gathers whole cells, which is ten
    times cheaper than interpolating them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(3 * _CHANNELS + 1, _HIDDEN_SIZE)
        self.output = nn.Linear(_HIDDEN_SIZE, EMBEDDING_SIZE)
        xs, ys = torch.cartesian_prod(*[torch.tensor(_SAMPLE_FRACTIONS)] * 2).T
        is_central = torch.maximum((xs - 0.5).abs(), (ys - 0.5).abs()) < 0.25
        self._points = make_point_matrix(xs, ys)
        self._means = functional.normalize(torch.stack([is_central, ~is_central]).float(), p=1)

    def forward(self, embedding_map: Tensor, boxes: Tensor) -> Tensor:
        batch_size, row_count, column_count, _ = embedding_map.shape
        points = ((boxes - 0.5) @ match_device(self._points, boxes) / _STRIDE).round().long()
        columns = points[..., 0::2].clamp(min=0).clamp(max=column_count - 1)
        rows = points[..., 1::2].clamp(min=0).clamp(max=row_count - 1)
        images = torch.arange(batch_size, device=boxes.device)[:, None, None]
        indexes = (images * row_count + rows) * column_count + columns
        samples = embedding_map.reshape(-1, _CHANNELS).index_select(0, indexes.flatten())
        samples = samples.reshape(batch_size, -1, len(_SAMPLE_FRACTIONS) ** 2, _CHANNELS)
        means = (match_device(self._means, boxes) @ samples).flatten(2)
        log_sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1).log()
        elongation = (log_sides[..., :1] - log_sides[..., 1:]).abs()
        hidden = self.hidden(torch.cat([means, samples.amax(2), elongation], 2)).relu()
        return functional.normalize(self.output(hidden), dim=2)
