import pytest
import torch

from lit_tasks.pose import DeconvNet, PoseEstimation


def test_the_default_has_simple_baselines_size():
    with torch.device("meta"):
        net = DeconvNet()
    assert sum(parameter.numel() for parameter in net.parameters()) == 33_999_697


@pytest.mark.parametrize("backbone", ["resnet10t", "test_convnext", "mobilenetv3_small_050"])
def test_timm_backbones_give_quarter_size_heatmaps(backbone):
    module = PoseEstimation(DeconvNet(backbone, deconv_widths=[8, 8, 8]), num_keypoints=5)
    assert module(torch.rand(2, 3, 64, 96)).shape == (2, 5, 16, 24)
