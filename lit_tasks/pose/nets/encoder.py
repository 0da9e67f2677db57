"""TransPose's transformer encoder. Tokens are ``[B, T, width]``."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


def sine_positions(rows: int, columns: int, width: int) -> Tensor:
    """``[rows * columns, width]``: sines and cosines in turn, of the row and then of the column."""
    periods = 10_000 ** (torch.arange(0, width // 2, 2) / (width // 2))

    def code(count: int) -> Tensor:
        angles = torch.arange(1, count + 1)[:, None] * (2 * math.pi / count) / periods
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    return torch.cat([code(rows).repeat_interleave(columns, 0), code(columns).repeat(rows, 1)], 1)


def _kept(shape: torch.Size, dropped: float) -> Tensor:
    """A dropout mask from 16 random bits a value. On a CPU, torch's takes ten times as long."""
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-shape.numel() // 4))
    return torch.from_numpy(bits.view(np.uint16)[: shape.numel()] >= round(dropped * 2**16)).view(
        shape
    )


def dropout(values: Tensor, share: float) -> Tensor:
    # NumPy's generator would cut a compiled graph.
    if torch.compiler.is_compiling() or not (values.is_cpu and 0 < share < 1):
        return F.dropout(values, share)
    return values * _kept(values.shape, share).view(torch.uint8).to(values.dtype).div_(1 - share)


class Attention(nn.Module):
    """Self-attention with positions in the queries and keys only, and torch's names for weights."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.in_proj_weight = nn.Parameter(torch.empty(3 * width, width))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))
        self.out_proj = nn.Linear(width, width)
        nn.init.zeros_(self.out_proj.bias)

    def forward(
        self, tokens: Tensor, positions: Tensor | None, maps: list[Tensor] | None
    ) -> Tensor:
        placed = tokens if positions is None else tokens + positions
        parts = self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3)
        queries, keys, values = (
            F.linear(*operands).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for operands in zip((placed, placed, tokens), *parts, strict=True)
        )
        share = self.dropout if self.training else 0.0
        # A CPU has no fused kernel with dropout, and torch's stand-in is slower than this.
        if maps is not None or (share and tokens.is_cpu):
            weights = (queries * queries.shape[3] ** -0.5 @ keys.mT).softmax(-1)
            if maps is not None:
                maps.append(weights.mean(1))
            mixed = dropout(weights, share) @ values
        else:
            mixed = F.scaled_dot_product_attention(queries, keys, values, dropout_p=share)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    """Attention and a ReLU feed-forward, each followed by its sum and a norm."""

    def __init__(
        self, width: int, heads: int, hidden: int, dropout: float, attention_dropout: float
    ) -> None:
        super().__init__()
        self.self_attn = Attention(width, heads, attention_dropout)
        self.linear1, self.linear2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = dropout
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(
        self, tokens: Tensor, positions: Tensor | None, maps: list[Tensor] | None
    ) -> Tensor:
        share = self.dropout if self.training else 0.0
        tokens = self.norm1(tokens + dropout(self.self_attn(tokens, positions, maps), share))
        hidden = dropout(self.linear1(tokens).relu(), share)
        return self.norm2(tokens + dropout(self.linear2(hidden), share))
