"""HRNet (Sun et al., 2019), with its authors' names for the weights."""

from collections.abc import Sequence

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock, Bottleneck

from lit_tasks.core.errors import InputError
from lit_tasks.core.nn.layers import conv3x3, shortcut
from lit_tasks.pose.nets.base import HeatmapNet, load_imagenet

MODULES_PER_STAGE = (1, 4, 3)
BLOCKS_PER_BRANCH = 4


def _conv_unit(inputs: int, outputs: int, stride: int, relu: bool = True) -> nn.Sequential:
    activation = [nn.ReLU(inplace=True)] if relu else []
    return nn.Sequential(conv3x3(inputs, outputs, stride), nn.BatchNorm2d(outputs), *activation)


def _bridge(widths: Sequence[int], source: int, target: int) -> nn.Module:
    """From one branch to another's width and resolution."""
    inputs, outputs = widths[source], widths[target]
    if source == target:
        return nn.Identity()
    if source > target:
        conv, up = nn.Conv2d(inputs, outputs, 1, bias=False), 2 ** (source - target)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.Upsample(scale_factor=up))
    halvings = [_conv_unit(inputs, inputs, 2) for _ in range(target - source - 1)]
    return nn.Sequential(*halvings, _conv_unit(inputs, outputs, 2, relu=False))


class Exchange(nn.Module):
    """Residual blocks on each branch. Each of the first ``outputs`` then sums them all."""

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*(BasicBlock(width, width) for _ in range(BLOCKS_PER_BRANCH)))
            for width in widths
        )
        self.fuse_layers = nn.ModuleList(
            nn.ModuleList(_bridge(widths, source, target) for source in range(len(widths)))
            for target in range(outputs)
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        maps = [branch(features) for branch, features in zip(self.branches, maps, strict=True)]
        fused = []
        for bridges in self.fuse_layers:
            first, *rest = (bridge(x) for bridge, x in zip(bridges, maps, strict=True))  # type: ignore[call-overload]
            fused.append(sum(rest, first).relu_())
        return fused


class HRNetTrunk(HeatmapNet):
    """HRNet up to some stage, as this module's own layers. It gives the finest branch."""

    def build_trunk(self, width: int, stages: int, pretrained: bool | str) -> None:
        """Call it before adding other layers."""
        self._stages = stages
        self.conv1, self.bn1 = conv3x3(3, 64, stride=2), nn.BatchNorm2d(64)
        self.conv2, self.bn2 = conv3x3(64, 64, stride=2), nn.BatchNorm2d(64)
        first = Bottleneck(64, 64, downsample=shortcut(64, 256, 1))
        self.layer1 = nn.Sequential(first, *(Bottleneck(256, 64) for _ in range(3)))
        for stage in range(2, stages + 1):
            widths = [width * 2**branch for branch in range(stage)]
            kept = (
                [_conv_unit(256, width, 1)] if stage == 2 else [nn.Identity() for _ in widths[1:]]
            )
            new = nn.Sequential(_conv_unit(256 if stage == 2 else widths[-2], widths[-1], 2))
            self.add_module(f"transition{stage - 1}", nn.ModuleList([*kept, new]))
            outputs = [stage] * MODULES_PER_STAGE[stage - 2]
            outputs[-1] = 1 if stage == stages else stage
            self.add_module(f"stage{stage}", nn.Sequential(*(Exchange(widths, n) for n in outputs)))
        load_imagenet(self, pretrained, f"hrnet_w{width}.ms_in1k")

    def trunk(self, crops: Tensor) -> Tensor:
        stride = 2 ** (self._stages + 1)
        if crops.shape[2] % stride or crops.shape[3] % stride:
            raise InputError(
                f"HRNet needs sides that are multiples of {stride}. Set data.image_size."
            )
        stem = self.bn2(self.conv2(self.bn1(self.conv1(crops)).relu_())).relu_()
        maps = [self.layer1(stem)]
        for stage in range(2, self._stages + 1):
            layers = zip(getattr(self, f"transition{stage - 1}"), [*maps, maps[-1]], strict=True)
            maps = getattr(self, f"stage{stage}")([layer(features) for layer, features in layers])
        return maps[0]


class HRNet(HRNetTrunk):
    """Crops ``[B, 3, H, W]`` to heatmaps ``[B, K, H / 4, W / 4]``.

    Args:
        width: The channels of the finest branch: 32 for W32, 48 for W48.
        pretrained: true for its authors' ImageNet weights; or a timm model's name, or a file.
        num_keypoints: K; PoseEstimation sets it from the data.
    """

    def __init__(
        self, width: int = 32, pretrained: bool | str = False, num_keypoints: int = 17
    ) -> None:
        super().__init__()
        self.build_trunk(width, 4, pretrained)
        self.reset_classifier(num_keypoints, width)

    def forward(self, crops: Tensor) -> Tensor:
        return self.heatmaps(self.trunk(crops))
