import cv2
import numpy as np
import pytest
import torch

from lit_tasks.pose import DARKCodec, HeatmapMSE, HRNetCodec, PoseEstimation, UDPCodec, heatmap_mse
from lit_tasks.pose.preprocessing import Framing, transform_points
from tests.pose import inputs
from tests.references import assert_digest, numbers
from tests.support import refusal

CROP, MAP = (256, 192), (64, 48)
TO_CROP = torch.tensor([191 / 47, 255 / 63])


def dark_by_the_paper(heatmap, taps):
    y, x = np.unravel_index(heatmap.argmax(), heatmap.shape)
    blurred = cv2.GaussianBlur(heatmap, (taps, taps), 0, borderType=cv2.BORDER_CONSTANT)
    f = np.log((blurred * heatmap.max() / blurred.max()).clip(0.001, 50))
    f = np.pad(f, 1, mode="edge")[y : y + 3, x : x + 3]
    dxx, dyy = f[1, 2] - 2 * f[1, 1] + f[1, 0], f[2, 1] - 2 * f[1, 1] + f[0, 1]
    dxy = (f[2, 2] - f[1, 2] - f[2, 1] + 2 * f[1, 1] - f[1, 0] - f[0, 1] + f[0, 0]) / 2
    gradient = [(f[1, 2] - f[1, 0]) / 2, (f[2, 1] - f[0, 1]) / 2]
    return [x, y] - np.linalg.solve([[dxx, dxy], [dxy, dyy]], gradient)


def test_a_target_is_a_gaussian_at_the_exact_place():
    cell = torch.tensor([10.3, 20.6])
    targets, weights = UDPCodec().encode((cell * TO_CROP)[None, None], torch.ones(1, 1), CROP, MAP)
    y, x = np.mgrid[15:28, 4:17]
    expected = np.zeros(MAP)
    expected[15:28, 4:17] = np.exp(-((x - 10.3) ** 2 + (y - 20.6) ** 2) / 8)
    np.testing.assert_allclose(targets[0, 0], expected, atol=1e-5)
    assert weights.tolist() == [[1]]


def test_unlabelled_and_distant_points_have_no_weight():
    keypoints = torch.tensor([[[50, 50], [torch.nan, 0], [-10, 50], [-40, 50], [50, 400.0]]])
    targets, weights = UDPCodec().encode(keypoints, torch.tensor([[1, 0, 2, 2, 2]]), CROP, MAP)
    assert weights.tolist() == [[1, 0, 1, 0, 0]]
    assert (targets.amax((2, 3)) > 0).tolist() == [[True, False, True, False, False]]


@pytest.mark.parametrize("sigma", [1.0, 2.0, 3.0])
@pytest.mark.parametrize("kind", [UDPCodec, DARKCodec])
def test_decoding_undoes_encoding(kind, sigma):
    keypoints = (torch.rand(20, 5, 2) * torch.tensor([27, 43]) + 10) * TO_CROP
    codec = kind(sigma)
    points, _ = codec.decode(codec.encode(keypoints, torch.ones(20, 5), CROP, MAP)[0], CROP)
    assert ((points - keypoints) / TO_CROP).abs().max() < 0.05


@pytest.mark.parametrize(("sigma", "taps"), [(2.0, 11), (3.0, 17)])
def test_decoding_noisy_maps_equals_dark_with_a_full_blur(sigma, taps):
    codec = UDPCodec(sigma)
    keypoints = torch.rand(8, 6, 2) * torch.tensor([167, 231]) + 12
    heatmaps = codec.encode(keypoints, torch.ones(8, 6), CROP, MAP)[0] + 0.02 * torch.rand(
        8, 6, *MAP
    )
    points, peaks = codec.decode(heatmaps, CROP)
    expected = [
        dark_by_the_paper(heatmap, taps) for heatmap in heatmaps.flatten(0, 1).double().numpy()
    ]
    np.testing.assert_allclose((points / TO_CROP).flatten(0, 1), expected, atol=5e-3)
    assert torch.equal(peaks, heatmaps.amax((2, 3)))


@pytest.mark.parametrize("make", [torch.zeros, torch.randn, lambda *shape: -torch.ones(shape)])
@pytest.mark.parametrize("kind", [UDPCodec, DARKCodec, HRNetCodec])
def test_maps_with_no_peak_decode_to_points_near_the_crop(kind, make):
    points, _ = kind().decode(make(30, 4, *MAP), CROP)
    assert -9 < points.min() <= points.max() < 265


def test_the_loss_is_the_weighted_mean_over_all_cells():
    heatmaps, targets, weights = torch.rand(2, 3, 4, 5), torch.rand(2, 3, 4, 5), torch.rand(2, 3)
    errors = torch.nn.functional.mse_loss(heatmaps, targets, reduction="none")
    expected = (errors * weights[..., None, None]).mean()
    torch.testing.assert_close(heatmap_mse(heatmaps, targets, weights), expected)


@pytest.mark.parametrize(
    ("program", "codec", "convention", "form"),
    [
        ("HRNet", HRNetCodec(), "hrnet", "hrnet"),
        ("TransPose", DARKCodec(), "transpose", "hrnet"),
        ("mmpose", UDPCodec(), "udp", "mmpose"),
    ],
)
def test_targets_loss_and_points_equal_the_peers_from_box_to_photo(
    program, codec, convention, form
):
    expected, framing = numbers("pose", program)["codec"], Framing(CROP, 1.25, convention)
    matrix = framing.matrix(framing.clip(inputs.BOX[None], np.array([inputs.PHOTO_SIZE]))[0])
    (keypoints, visible), heatmaps = inputs.labels(), torch.tensor(inputs.heatmaps())
    targets, weights = codec.encode(
        torch.tensor(transform_points(keypoints, matrix)), torch.tensor(visible), CROP, MAP
    )
    assert_digest(weights, expected["weights"])
    assert_digest(targets, expected["targets"])
    for key, hard in {"loss": None, "hard_loss": 8}.items():
        if key in expected:
            loss = HeatmapMSE(inputs.JOINT_WEIGHTS, hard, form)(heatmaps, targets, weights)
            assert loss.item() == pytest.approx(expected[key], rel=1e-4)
    points = transform_points(
        codec.decode(heatmaps, CROP)[0].numpy(), cv2.invertAffineTransform(matrix)
    )
    assert_digest(
        torch.tensor(points - inputs.BOX[:2] - inputs.BOX[2:] / 2), expected["points"], 1e-5
    )


@pytest.mark.parametrize(
    ("codec", "error"), [(UDPCodec(), 0.2), (DARKCodec(), 0.2), (HRNetCodec(), 4)]
)
def test_the_flip_test_puts_each_point_back_on_itself(codec, error):
    keypoints, order = torch.rand(8, 3, 2) * 130 + 30, [2, 1, 0]
    mirrored = (keypoints * torch.tensor([-1, 1]) + torch.tensor([191, 0]))[:, order]
    outputs = iter(
        [torch.zeros(8, 3, *MAP), codec.encode(mirrored, torch.ones(8, 3), CROP, MAP)[0]]
    )
    module = PoseEstimation(torch.nn.Conv2d(3, 3, 1), 3, codec=codec, flip_test=True)
    module.net.register_forward_hook(lambda *_: next(outputs))
    module.preprocessing["mirror_order"] = order
    points, peaks = codec.decode(module.heatmaps(torch.rand(8, 3, *CROP)), CROP)
    assert (points - keypoints).abs().max() < error
    assert (points - keypoints).mean((0, 1)).abs().max() < error / 2
    assert peaks.max() <= 0.5


def test_a_checkpoint_is_refused_under_another_codec(new_run, capsys):
    run = new_run("pose").fit()
    command = run.command("--model.codec=HRNetCodec", subcommand="validate")
    assert "trained with UDPCodec and RGB, not HRNetCodec" in refusal(command, capsys)
    weights = f"--fine_tune.weights={run.path()}"
    assert "has a run of its own" in refusal([*command, weights], capsys)
    assert "not HRNetCodec" in refusal([*command, weights, "--trainer.default_root_dir=b"], capsys)
    torch.save(
        {k: v for k, v in run.checkpoint()["state_dict"].items() if "final" not in k}, "a.pt"
    )
    assert "no head" in refusal(
        [*command, "--fine_tune.weights=a.pt", "--trainer.default_root_dir=c"], capsys
    )
