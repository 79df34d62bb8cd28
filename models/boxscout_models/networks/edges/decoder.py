"""The edge network: a light decoder over the frozen trunk."""

from torch import Tensor, nn
from torch.nn import functional

from boxscout_models.networks.backbone import TRUNK_CHANNELS, Trunk
from boxscout_models.networks.layers import make_conv, make_separable, upsample_2x


class EdgeDecoder(nn.Module):
    """From the trunk's four maps to edge logits (batch, height, width)."""

    def __init__(self) -> None:
        super().__init__()
        at2, at4, at8, at16 = TRUNK_CHANNELS.values()
        self.from16 = nn.Sequential(
            make_conv(at16, 48), make_conv(48, 48, 3, dilation=2), make_conv(48, 32, 3)
        )
        self.from8 = make_conv(at8, 32)
        self.from4 = make_conv(at4, 16)
        self.from2 = make_conv(at2, 8)
        self.mix8 = nn.Sequential(make_conv(32, 32, 3), make_separable(32, 5), make_conv(32, 16, 3))
        self.mix4 = nn.Sequential(make_conv(16, 16, 3), make_conv(16, 8, 3))
        self.mix2 = nn.Sequential(make_conv(8, 8, 3), nn.Conv2d(8, 4, 3, padding=1))

    def forward(self, at2: Tensor, at4: Tensor, at8: Tensor, at16: Tensor) -> Tensor:
        features = self.mix8(self.from8(at8) + upsample_2x(self.from16(at16)))
        features = self.mix4(self.from4(at4) + upsample_2x(features))
        features = self.mix2(self.from2(at2) + upsample_2x(features))
        return functional.pixel_shuffle(features, 2)[:, 0]


class EdgeNetwork(nn.Module):
    """From uint8 RGB pixels (batch, height, width, 3) to edge logits (batch, height, width)."""

    def __init__(self, trunk: Trunk) -> None:
        super().__init__()
        self.trunk, self.decoder = trunk, EdgeDecoder()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.decoder.forward(*self.trunk(pixels))
