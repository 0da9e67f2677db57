"""An embedding for data with few identities."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.nn.timm_models import TimmFeatures


class GridNet(Rebuildable, nn.Module):
    """Faces ``[B, 3, H, W]`` of any size to a timm CNN's features, averaged over a grid's cells.

    There is no linear layer. Trained on a few dozen people, one keeps only the directions that
    tell those people apart, and verifies strangers worse. So do a backbone's last stages.

    Args:
        backbone: The name of a timm model that gives feature maps.
        pretrained: Whether to start from timm's published weights.
        stage: Which of the backbone's feature maps to use; -1 is the last and coarsest.
        grid: Rows and columns. The embedding has that map's channels for each cell.
    """

    def __init__(
        self,
        backbone: str = "resnet18",
        pretrained: bool = False,
        stage: int = -3,
        grid: tuple[int, int] = (4, 3),
    ) -> None:
        super().__init__()
        self.grid = grid
        self.backbone = TimmFeatures(backbone, pretrained, stage)
        self.embedding_size = self.backbone.channels * math.prod(grid)
        self.norm = nn.BatchNorm1d(self.embedding_size)

    def forward(self, faces: Tensor) -> Tensor:
        return self.norm(F.adaptive_avg_pool2d(self.backbone(faces), self.grid).flatten(1))
