"""Context: DINOv2's features of the entire image, which help to localise objects."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from boxscout_models.networks.backbone import PixelReader
from boxscout_models.networks.layers import resize_map

CONTEXT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
CONTEXT_CHANNELS = 768

_PATCH, _WIDTH, _HEADS = 14, 384, 6
_PATCHES_PER_256_PIXELS = 13
# Attention is quadratic in the patch count, so the count stops growing at this image side.
_FULL_DETAIL_SIDE = 640
# The last block has the most class information; an earlier one keeps more spatial detail.
_READ_BLOCKS = (7, 11)
_POSITIONS = 26


class ContextEncoder(PixelReader):
    """From uint8 RGB pixels (batch, height, width, 3) to a map that spans the same extent."""

    def __init__(self, pretrained: bool = True) -> None:
        super().__init__()
        weights = timm.create_model(
            CONTEXT_BACKBONE.removeprefix("timm/"),
            pretrained=pretrained,
            img_size=_POSITIONS * _PATCH,
        ).state_dict()
        self.patches = nn.Conv2d(3, _WIDTH, _PATCH, _PATCH)
        self.patches.load_state_dict(_select_by_prefix(weights, "patch_embed.proj."))
        first, positions = weights["pos_embed"].split([1, _POSITIONS**2], 1)
        self.summary = nn.Parameter(weights["cls_token"] + first)
        self.positions = nn.Parameter(positions.mT.reshape(1, _WIDTH, _POSITIONS, _POSITIONS))
        self.blocks = nn.ModuleList(
            _Block(_select_by_prefix(weights, f"blocks.{index}."))
            for index in range(max(_READ_BLOCKS) + 1)
        )
        self.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        rows, columns = _compute_patch_grid(*pixels.shape[1:3])
        image = resize_map(self.normalise_pixels(pixels), rows * _PATCH, columns * _PATCH)
        tokens = (self.patches(image) + resize_map(self.positions, rows, columns)).flatten(2)
        summary = self.summary.expand(tokens.shape[0], -1, -1)
        tokens, outputs = torch.cat([summary, tokens.transpose(1, 2)], 1), []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in _READ_BLOCKS:
                outputs.append(_normalise_tokens(tokens[:, 1:]))
        return torch.cat(outputs, 2).transpose(1, 2).reshape(-1, CONTEXT_CHANNELS, rows, columns)


class _Block(nn.Module):
    """A transformer block. Its gains are folded into its matrices, which quantises better."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        queries = torch.ones(3 * _WIDTH)
        queries[:_WIDTH] = (_WIDTH // _HEADS) ** -0.5
        self.split = _Linear(
            _select_by_prefix(weights, "attn.qkv."), _select_by_prefix(weights, "norm1."), queries
        )
        self.merge = _Linear(_select_by_prefix(weights, "attn.proj."), gain=weights["ls1.gamma"])
        self.widen = _Linear(
            _select_by_prefix(weights, "mlp.fc1."), _select_by_prefix(weights, "norm2.")
        )
        self.narrow = _Linear(_select_by_prefix(weights, "mlp.fc2."), gain=weights["ls2.gamma"])

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = (
            part.reshape(tokens.shape[0], -1, _HEADS, _WIDTH // _HEADS).transpose(1, 2)
            for part in self.split(_normalise_tokens(tokens)).split(_WIDTH, 2)
        )
        if self.training:
            attended = functional.scaled_dot_product_attention(queries, keys, values, scale=1)
        else:  # The fused operator would be exported with two needless multiplications.
            attended = (queries @ keys.transpose(2, 3)).softmax(-1) @ values
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return torch.add(
            tokens, self.narrow(functional.gelu(self.widen(_normalise_tokens(tokens))))
        )


class _Linear(nn.Module):
    def __init__(
        self,
        layer: dict[str, Tensor],
        norm: dict[str, Tensor] | None = None,
        gain: Tensor | float = 1.0,
    ) -> None:
        super().__init__()
        matrix, bias = layer["weight"].T, layer["bias"]
        if norm:
            matrix, bias = matrix * norm["weight"][:, None], bias + norm["bias"] @ matrix
        self.matrix, self.bias = nn.Parameter(matrix * gain), nn.Parameter(bias * gain)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:  # A separate addition would promote bfloat16 to float32.
            return functional.linear(tokens, self.matrix.T, self.bias)
        return tokens @ self.matrix + self.bias


def _compute_patch_grid(height: int, width: int) -> list[int]:
    longer = _compute_max(_compute_max(height, width), _FULL_DETAIL_SIDE)
    shrunk = (side * _FULL_DETAIL_SIDE // longer for side in (height, width))
    return [_compute_max(1, (side * _PATCHES_PER_256_PIXELS + 128) // 256) for side in shrunk]


def _compute_max(first: int, other: int) -> int:
    """In arithmetic, which the exporter records; it would freeze the result of ``max``."""
    return (first + other + abs(first - other)) // 2


def _select_by_prefix(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): weight
        for name, weight in weights.items()
        if name.startswith(prefix)
    }


def _normalise_tokens(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, (_WIDTH,), eps=1e-6)
