import json

import pytest
import torch

from lit_tasks.core import InputError
from lit_tasks.face import GridNet, IResNet


@pytest.mark.parametrize(
    ("depth", "entries", "parameters"),
    [(18, 187, 24_025_600), (50, 475, 43_590_848), (100, 925, 65_156_160)],
)
def test_sizes_are_arcface_torchs(depth, entries, parameters):
    with torch.device("meta"):
        net = IResNet(depth)
    assert len(net.state_dict()) == entries
    assert sum(parameter.numel() for parameter in net.parameters()) == parameters


@pytest.mark.realdata
@pytest.mark.parametrize("depth", [18, 34, 50, 100, 200])
def test_names_and_shapes_are_arcface_torchs(depth, real_data):
    expected = json.loads((real_data / "face/state_dict_shapes.json").read_text())[f"r{depth}"]
    with torch.device("meta"):
        assert {k: list(v.shape) for k, v in IResNet(depth).state_dict().items()} == expected


@pytest.mark.parametrize("size", [(17, 40), (56, 46), (7, 7)])
def test_any_width_and_input_size(size):
    net = IResNet(10, width=3, image_size=size, embedding_size=5)
    assert net(torch.rand(2, 3, *size)).shape == (2, 5)
    with pytest.raises(InputError, match="image_size"):
        net(torch.rand(2, 3, 64, 64))


def test_grid_net_embeds_any_size_alike():
    net = GridNet("resnet10t", grid=(2, 3))
    assert net(torch.rand(2, 3, 30, 21)).shape == net(torch.rand(2, 3, 64, 64)).shape == (2, 768)
    assert net.embedding_size == 768
