import json
import shutil
from functools import partial

import pytest
import torch

from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.face import FaceViT, GridNet, IResNet, MobileFaceNet
from tests.references import assert_digest, normal, numbers, seeded_weights

NETS = {f"r{depth}": partial(IResNet, depth) for depth in (18, 34, 50, 100, 200)} | {
    "mbf": MobileFaceNet,
    "mbf_large": partial(MobileFaceNet, (2, 8, 12, 4), 256),
    "vit_t": partial(FaceViT, 256, 12),
    "vit_s": partial(FaceViT, 512, 12),
    "vit_b": FaceViT,
    "vit_l_dp005_mask_005": partial(FaceViT, 768),
}


@pytest.mark.parametrize(
    ("name", "entries", "parameters"),
    [
        ("r18", 187, 24_025_600),
        ("r50", 475, 43_590_848),
        ("r100", 925, 65_156_160),
        ("mbf", 333, 2_059_520),
        ("vit_t", 150, 19_137_792),
    ],
)
def test_sizes_are_arcface_torchs(name, entries, parameters):
    with torch.device("meta"):
        net = NETS[name]()
    assert len(net.state_dict()) == entries
    assert sum(parameter.numel() for parameter in net.parameters()) == parameters


@pytest.mark.realdata
@pytest.mark.parametrize("name", NETS)
def test_names_and_shapes_are_arcface_torchs(name, real_data):
    expected = json.loads((real_data / "face/state_dict_shapes.json").read_text())[name]
    with torch.device("meta"):
        assert {k: list(v.shape) for k, v in NETS[name]().state_dict().items()} == expected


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


@pytest.mark.parametrize("name", ["r18", "mbf", "mbf_large", "vit_t"])
def test_embeddings_equal_arcface_torchs_from_the_same_weights(name):
    with torch.device("meta"):
        net = NETS[name]().eval()
    net.load_state_dict(seeded_weights(net.state_dict()), assign=True)
    with torch.no_grad():
        embeddings = net(normal(0, 2, 3, 112, 112))
    assert_digest(embeddings, numbers("face", "arcface_torch")["nets"][name])


def test_a_bare_model_file_is_scored_without_training_data(new_run, tiny):
    run = new_run().fit()
    weights = run.checkpoint()["state_dict"]
    torch.save({k[4:]: v for k, v in weights.items() if k.startswith("net.")}, "model.pt")
    shutil.copytree(tiny["face"], "data", ignore=shutil.ignore_patterns("train"))
    scored = new_run("face", "--fine_tune.weights=model.pt", "--data.root=data", name="scored")
    main(scored.command(subcommand="validate"))
    assert scored.metrics == run.metrics | {"step": 0}


@pytest.mark.parametrize(("ratio", "masked"), [(0, 0), (0.25, 4), (0.5, 8)])
def test_the_vit_masks_the_share_of_patches_it_is_told_to(ratio, masked):
    net, seen = FaceViT(16, 1, patch_size=4, image_size=16, mask_ratio=ratio), []
    net.feature.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].view(3, 16, 16)))
    net(torch.rand(3, 3, 16, 16)).square().sum().backward()
    assert (seen[0] == net.mask_token).all(2).sum(1).tolist() == [masked] * 3
    assert all(p.grad is not None for p in net.parameters() if p.requires_grad)
