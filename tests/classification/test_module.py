import pytest
import timm
import torch
from sklearn.metrics import top_k_accuracy_score
from torch import nn
from torchvision import models

from lit_tasks.classification import ImageClassification, TimmNet, TopKAccuracy, TorchvisionNet
from lit_tasks.core import InputError
from tests.support import OwnNet


def test_top_k_equals_scikit_learns():
    logits, labels, metric = torch.randn(90, 12), torch.arange(90) % 12, TopKAccuracy()
    for batch in zip(logits.split(32), labels.split(32), strict=True):
        metric.update(*batch)
    expected = {f"top{k}": top_k_accuracy_score(labels, logits, k=k) for k in (1, 5)}
    assert metric.compute() == pytest.approx(expected)
    assert TopKAccuracy()(logits[:, :3], labels % 3)["top5"] == 1


@pytest.mark.parametrize(
    "make",
    [
        OwnNet,
        models.mobilenet_v3_small,
        lambda: timm.create_model("test_convnext", num_classes=0),
        lambda: TimmNet("test_vit", options={"img_size": 32}),
        lambda: TorchvisionNet("squeezenet1_1"),
        lambda: TorchvisionNet("googlenet", options={"init_weights": False}),
    ],
)
def test_any_net_gets_one_output_per_class(make):
    module = ImageClassification(make(), num_classes=7)
    assert module(torch.rand(2, 3, 32, 32)).shape == (2, 7)
    assert len(module.label_layer.weight) == 7


def test_a_net_whose_last_layer_is_registered_first_can_name_it():
    class Backwards(nn.Module):
        def __init__(self):
            super().__init__()
            self.out, self.unused = nn.Linear(4, 9), nn.Linear(4, 4)

        def forward(self, images):
            return self.out(images.flatten(1))

    batch = torch.rand(2, 1, 2, 2), torch.arange(2)
    with pytest.raises(InputError, match="output_layer"):
        ImageClassification(Backwards(), 3).losses(batch)
    assert ImageClassification(Backwards(), 3, output_layer="out")(batch[0]).shape == (2, 3)


def test_nets_bring_their_own_pixel_statistics():
    vit = ImageClassification(TimmNet("test_vit"), 2)
    assert vit.normalize.statistics == {"mean": [0.5] * 3, "std": [0.5] * 3}
    module, grey = ImageClassification(TorchvisionNet("squeezenet1_1"), 2), torch.rand(2, 1, 8, 8)
    preset = models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (preset.mean, preset.std))
    torch.testing.assert_close(module.normalize(grey), (grey - mean) / std)


@pytest.mark.parametrize("net", [TimmNet, TorchvisionNet])
def test_an_unknown_net_is_named(net):
    with pytest.raises(InputError, match="resnet81"):
        net("resnet81")
