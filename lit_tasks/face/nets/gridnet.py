"""A small CNN for data with few identities."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.layers import conv_stages


class GridNet(Rebuildable, nn.Module):
    """Faces ``[B, 3, H, W]`` of any size to their features, averaged over the cells of a grid.

    There is no linear layer. Trained on a few dozen people, one keeps only the directions that
    tell those people apart, and verifies strangers worse.

    Args:
        widths: The channels of each stage. A stage halves the image.
        depths: The convolutions in each stage.
        grid: Rows and columns. The embedding has the last width's values for each cell.
    """

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 128),
        depths: Sequence[int] = (2, 2, 2),
        grid: tuple[int, int] = (4, 3),
    ) -> None:
        super().__init__()
        self.grid = grid
        self.embedding_size = widths[-1] * math.prod(grid)
        self.features = conv_stages(3, widths, depths)
        self.norm = nn.BatchNorm1d(self.embedding_size)

    def forward(self, faces: Tensor) -> Tensor:
        return self.norm(F.adaptive_avg_pool2d(self.features(faces), self.grid).flatten(1))
