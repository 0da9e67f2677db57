from functools import partial

import pytest
import timm
import torch

from lit_tasks.cli import main
from lit_tasks.core import InputError
from lit_tasks.pose import DeconvNet, HRNet, PoseEstimation, SimpleBaseline, TransPoseH, TransPoseR
from lit_tasks.pose.nets.encoder import dropout
from tests.references import assert_digest, normal, numbers, seeded_weights


def test_the_default_has_simple_baselines_size():
    with torch.device("meta"):
        net = DeconvNet()
    assert sum(parameter.numel() for parameter in net.parameters()) == 33_999_697


@pytest.mark.parametrize("backbone", ["resnet10t", "test_convnext", "mobilenetv3_small_050"])
def test_timm_backbones_give_quarter_size_heatmaps(backbone):
    module = PoseEstimation(DeconvNet(backbone, deconv_widths=[8, 8, 8]), num_keypoints=5)
    assert module(torch.rand(2, 3, 64, 96)).shape == (2, 5, 16, 24)


def test_a_timm_transformer_under_the_head_trains_all_its_weights():
    options = {"img_size": (64, 48)}
    net = DeconvNet("test_vit", deconv_widths=[8, 8], checkpoint_activations=True, options=options)
    heatmaps = net(torch.rand(2, 3, 64, 48))
    heatmaps.sum().backward()
    assert heatmaps.shape == (2, 17, 16, 12)
    assert all(parameter.grad is not None for parameter in net.parameters())


@pytest.mark.parametrize(
    ("program", "name", "make"),
    [
        ("HRNet", "simple_baseline_r50", SimpleBaseline),
        ("HRNet", "hrnet_w32", HRNet),
        ("TransPose", "transpose_r_a3", TransPoseR),
        ("TransPose", "transpose_h_s", lambda: TransPoseH(4, 64, 1, 128, trunk_width=32)),
    ],
)
def test_heatmaps_equal_the_authors_from_the_same_weights(program, name, make):
    with torch.device("meta"):
        net = make().eval()
    net.load_state_dict(seeded_weights(net.state_dict()), assign=True)
    with torch.no_grad():
        assert_digest(net(normal(0, 1, 3, 256, 192)), numbers("pose", program)["nets"][name])


def test_sine_positions_equal_the_authors():
    assert_digest(TransPoseR(layers=0).pos_embedding, numbers("pose", "TransPose")["positions"])


def small_transpose(**arguments):
    return TransPoseR(2, 8, 2, 8, image_size=(32, 24), dropout=0, **arguments)


@pytest.mark.parametrize("positions", ["sine", "learned", "none"])
def test_attention_maps_are_torchs(positions):
    net, crops = small_transpose(positions=positions).eval(), torch.randn(3, 3, 32, 24)
    tokens = net.reduce(net.trunk(crops)).flatten(2).permute(2, 0, 1)
    placed = tokens if positions == "none" else tokens + net.pos_embedding
    attention = torch.nn.MultiheadAttention(8, 2)
    attention.load_state_dict(net.global_encoder["layers"][0].self_attn.state_dict())
    maps = net.attention_maps(crops)
    assert maps.shape == (3, 2, 12, 12)
    torch.testing.assert_close(maps[:, 0], attention(placed, placed, tokens)[1])
    assert getattr(net.pos_embedding, "requires_grad", False) == (positions == "learned")


def test_attention_with_dropout_is_the_same_attention():
    net, crops = small_transpose(attention_dropout=1e-12), torch.randn(3, 3, 32, 24)
    fused = small_transpose(attention_dropout=0)
    fused.load_state_dict(net.state_dict())
    torch.testing.assert_close(net.encode(crops), fused.encode(crops), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("source", "make", "prefix"),
    [
        ("resnet18", partial(SimpleBaseline, 18), ""),
        ("resnet50", small_transpose, ""),
        ("hrnet_w18", partial(HRNet, 18), ""),
        ("test_vit", partial(DeconvNet, "test_vit"), "backbone.model.model."),
    ],
)
def test_imagenet_weights_come_from_a_file_or_are_refused(source, make, prefix):
    with torch.device("meta"):
        names = timm.create_model(source).state_dict()
    weights = seeded_weights(
        {k: v for k, v in names.items() if not k.startswith(("layer4", "incre", "down"))}
    )
    torch.save(weights, "part.pth")
    key = "blocks.0.attn.qkv.weight" if prefix else "layer1.1.conv2.weight"
    if source != "resnet18":
        assert torch.equal(make(pretrained="part.pth").state_dict()[prefix + key], weights[key])
        torch.save({k: v for k, v in weights.items() if k != key}, "part.pth")
    with pytest.raises(InputError, match=r"part\.pth .* missing"):
        make(pretrained="part.pth")
    with pytest.raises(InputError, match=r"no checkpoint absent\.pth"):
        make(pretrained="absent.pth")


def test_hrnets_training_checkpoint_is_scored(new_run):
    run = new_run("pose").fit()
    weights = run.checkpoint()["state_dict"]
    saved = {f"module.{k[4:]}": v for k, v in weights.items() if "num_batches" not in k}
    torch.save(
        {"epoch": 3, "model": "pose_hrnet", "state_dict": saved},
        "checkpoint.pth",
        _use_new_zipfile_serialization=False,
    )
    scored = new_run("pose", "--fine_tune.weights=checkpoint.pth", name="scored")
    main(scored.command(subcommand="validate"))
    assert (scored.folder / "val_results.json").read_text() == (
        run.folder / "val_results.json"
    ).read_text()


def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed():
    ones = torch.ones(301, 333)
    first, second = dropout(ones, 0.1), dropout(ones, 0.1)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.004)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.002)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones, 0.1), first)


def test_the_backbone_learns_at_its_share_of_the_rate():
    net = DeconvNet("test_resnet", deconv_widths=[4])
    module = PoseEstimation(net, num_keypoints=2, backbone_lr_scale=0.1)
    groups = module.make_optimizer([{"params": list(module.parameters())}], 0.5).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    for name, parameter in net.named_parameters():
        assert rates[parameter] == (0.05 if name.startswith("backbone.") else 0.5)
    with pytest.raises(InputError, match="Conv2d has no backbone"):
        PoseEstimation(torch.nn.Conv2d(3, 2, 1), num_keypoints=2, backbone_lr_scale=0.1)
