"""ONNX models from pixels to answers: the docs' clients as printed, and predict and validate."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from torch import nn

from lit_tasks import gait, inference, pose
from lit_tasks.classification import ImageClassification
from lit_tasks.cli import main
from lit_tasks.core import InputError, RunError
from lit_tasks.core.nn.onnx_net import Session
from lit_tasks.face.alignment import TEMPLATE
from lit_tasks.inference.onnx_graph import NET, onnx_model
from tests.answers import inputs_of, table
from tests.clients import CLIENTS, run_client
from tests.support import TASKS, OwnNet, Run, refusal
from tests.videos import counting, write_video

# For the median point. Rounding can move a few far on the flat heatmaps of so short a run.
CLOSE_PIXELS = 0.05
TRAINING = {
    "classification": ["--model.flip_test=true", "--data.eval_crop=0.8"],
    "pose": ["--model.flip_test=true", "--data.padding=1.4"],
}


@pytest.fixture(scope="module")
def exported(tiny, tmp_path_factory):
    """Each task's run, with a model.onnx in its folder, made when it is first asked for."""

    class Runs(dict):
        def __missing__(self, task):
            args = "--trainer.precision=32-true", "--trainer.max_steps=16", *TRAINING.get(task, ())
            self[task] = run = Run(task, tiny[task], tmp_path_factory.mktemp("run"), args).fit()
            main(["export", f"--ckpt_path={run.path()}", f"--output={run.folder}/model.onnx"])
            return run

    def copied(task, runs=Runs()):  # noqa: B008
        shutil.copy(runs[task].folder / "model.onnx", "model.onnx")
        return runs[task]

    return copied


def answer_of(model, input, **options):
    (prediction,) = inference.load_predictor(model, precision="32-true", **options)(input)
    return prediction.answers[0]


def write_photo(root, size):
    """One of the data's images at another size, as the clients' photo.jpg."""
    source = min(path for path in root.rglob("*") if path.suffix in (".jpg", ".png"))
    cv2.imwrite("photo.jpg", cv2.resize(cv2.imread(str(source)), size))


def test_a_client_is_short_and_needs_only_three_packages():
    assert len(CLIENTS) == 5
    for code in CLIENTS.values():
        assert len([line for line in code.splitlines() if line]) <= 15
        (imported,) = re.findall(r"\bimport (.*)", code)
        assert re.fullmatch("(json|glob), cv2, numpy as np, onnxruntime", imported)


@pytest.mark.parametrize("size", [(301, 170), (21, 30)])
def test_the_classification_client_answers_as_predict_does(size, exported):
    run = exported("classification")
    write_photo(run.root, size)
    client, expected = run_client("Classification"), answer_of(run.path(), "photo.jpg")
    found = dict(zip(client["about"]["names"], client["probabilities"], strict=True))
    assert [found[name] for name in expected.names] == pytest.approx(expected[1], abs=1e-5)


def test_the_face_client_answers_as_predict_does(exported):
    run, points = exported("face"), TEMPLATE[:, ::-1] * [-1.5, 1.5] + [200, 20]
    write_photo(run.root, (240, 220))
    expected = answer_of(run.path(), "photo.jpg", align=False).embedding
    np.testing.assert_allclose(run_client("Face")["embedding"], expected, atol=1e-5)
    Path("points.csv").write_text("photo.jpg," + ",".join(map(str, points.ravel())))
    expected = answer_of(run.path(), "photo.jpg", landmarks="points.csv").embedding
    found = run_client("Face", "points = None", f"points = {points.tolist()}")["embedding"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_gait_client_answers_as_predict_does(exported):
    run = exported("gait")
    shutil.copytree(min(run.root.glob("*/*/*")), "walk")
    for path in Path("walk").iterdir():
        speckled = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        speckled[0, 0] = 255
        cv2.imwrite(str(path), speckled)
    expected = answer_of(run.path(), "walk").embedding
    np.testing.assert_allclose(run_client("Gait")["embedding"], expected, atol=1e-4)


@pytest.mark.parametrize("size", [(90, 70), (600, 420)])
def test_the_whole_frame_client_answers_as_predict_does(size, exported):
    run = exported("pose")
    write_photo(run.root, size)
    client, expected = run_client("Pose in a whole frame"), answer_of(run.path(), "photo.jpg")
    assert np.median(abs(client["points"] - expected.keypoints[:, :2])) < CLOSE_PIXELS
    np.testing.assert_allclose(client["confidences"], expected.keypoints[:, 2], atol=1e-3)


@pytest.mark.parametrize(
    ("convention", "codec"),
    [("udp", pose.UDPCodec), ("hrnet", pose.HRNetCodec), ("transpose", pose.DARKCodec)],
)
def test_the_box_client_answers_as_predict_does(convention, codec):
    # Each heatmap is one colour of the crop, so that its peak is that colour's blob.
    net = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(3, 3, 1))
    net[1].weight.data, net[1].bias.data = torch.eye(3)[..., None, None], torch.full((3,), 2.0)
    module = pose.PoseEstimation(net, 3, codec=codec(), flip_test=True, bgr=convention == "hrnet")
    module.preprocessing = {
        "size": (64, 48),
        "padding": 1.1,
        "convention": convention,
        "mirror_order": [0, 1, 2],
    }
    places = np.array([[20.3, 25.6], [35.8, 40.1], [27.4, 55.2]])
    gaps = np.indices((90, 70)).T.swapaxes(0, 1)[:, :, None, ::-1] - places
    cv2.imwrite("photo.jpg", (250 * np.exp(-(gaps**2).sum(3) / 40)).astype(np.uint8))
    Path("boxes.json").write_text('[{"file_name": "photo.jpg", "bbox": [8, 9, 40, 60]}]')
    inference.export(module, "model.onnx")
    expected = answer_of(module, "photo.jpg", boxes="boxes.json").keypoints
    client = run_client("Pose in a box")
    np.testing.assert_allclose(client["points"], expected[:, :2], atol=0.01)
    np.testing.assert_allclose(np.sort(client["points"], 0), np.sort(places, 0), atol=2)


def assert_same_rows(first, second, name):
    for row, other in zip(table(first, name), table(second, name), strict=True):
        assert row.keys() == other.keys()
        gaps = [abs(float(cell) - float(other[k])) for k, cell in row.items() if cell != other[k]]
        if name == "poses.csv":
            assert np.median(gaps or 0) < CLOSE_PIXELS
        else:
            assert max(gaps, default=0) < 1e-3


@pytest.mark.parametrize("bare", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("task", TASKS)
def test_an_export_predicts_and_scores_as_its_checkpoint(task, bare, exported, capsys):
    run = exported(task)
    if bare:
        main(["export", f"--ckpt_path={run.path()}", "--output=model.onnx", "--bare=true"])
    inputs, trained = inputs_of(task, run.root), run.metrics
    options = {"gallery": inputs} if task in ("face", "gait") else {}
    options |= {"embeddings": True} if task == "classification" and not bare else {}
    for model, output in ((run.path(), "torch"), ("model.onnx", "onnx")):
        inference.predict(model, inputs, output, precision="32-true", **options)
    assert_same_rows(
        Path("onnx"), Path("torch"), f"{'poses' if task == 'pose' else 'predictions'}.csv"
    )
    if options:
        found, expected = (np.load(f"{one}/embeddings.npy") for one in ("onnx", "torch"))
        np.testing.assert_allclose(found, expected, atol=1e-4)
    main(["validate", "--ckpt_path", "model.onnx", f"--config={run.folder}/config.yaml"])
    assert run.metrics == trained
    # The checkpoint's is measured across folds, and the file has one temperature.
    scores = {k: v for k, v in trained.items() if k.startswith("val/") and k != "val/ece"}
    assert {k: run.other_scores[k] for k in scores} == pytest.approx(scores, rel=1e-3, abs=1e-5)
    assert "was trained with" not in capsys.readouterr().err
    # Without a config, all of gait's subjects are scored.
    main(["validate", "--ckpt_path=model.onnx", f"--data.root={run.root}"])
    alone = json.loads(Path(f"runs/{task}/model/metrics.json").read_text())
    assert (alone["val/loss"] == pytest.approx(scores["val/loss"], rel=1e-3)) == (task != "gait")


def test_an_export_names_a_videos_faces_from_its_checkpoints_saved_gallery(exported):
    run, clip = exported("face"), write_video("clip.mp4", counting(5))
    saving = {"gallery": run.root / "val", "save_gallery": "people.npz"}
    inference.predict(run.path(), clip, "torch", precision="32-true", **saving)
    inference.predict("model.onnx", clip, "onnx", gallery="people.npz")
    assert [row["frame"] for row in table(Path("onnx"))] == list("01234")
    assert_same_rows(Path("onnx"), Path("torch"), "predictions.csv")


@pytest.mark.parametrize("task", TASKS)
def test_a_model_takes_any_batch_and_holds_its_net_once(task, exported):
    run = exported(task)
    module, graph = inference.load(run.path()), onnx.load("model.onnx").graph
    pixels = module.example_pixels(5)
    found = inference.load("model.onnx").infer(pixels)
    name = {"pose": "heatmaps"}.get(task, next(iter(found)))
    torch.testing.assert_close(found[name], module.infer(pixels)[name], atol=1e-4, rtol=1e-3)
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    assert len(convolutions) == sum(isinstance(one, nn.Conv2d) for one in module.net.modules())
    assert all(node.name.startswith(NET) for node in convolutions)
    around = [node for node in graph.node if node.op_type in ("Softmax", "ArgMax", "ReduceL2")]
    around += [node for node in graph.node if node.op_type == "Cast" and "pixels" in node.input]
    assert around
    assert not any(node.name.startswith(NET) for node in around)
    assert str(Path(torch.__file__).parent).encode() not in Path("model.onnx").read_bytes()


class Pooled(OwnNet):
    def forward(self, images):
        return self.out(self.conv(images).relu().flatten(1))


def test_a_net_that_fixes_its_batch_size_is_refused():
    module = ImageClassification(OwnNet(), 2)
    module.preprocessing = {"size": (32, 32)}
    with pytest.raises(RunError, match=r"in place of len\(x\)"):
        inference.export(module, "model.onnx")


def test_a_grey_multi_label_model_of_your_own_class_needs_no_trust(tiny):
    module = ImageClassification(Pooled(), 2, multilabel=True)
    module.preprocessing = {"size": (32, 32), "channels": 1, "multilabel": True}
    module.names, module.thresholds = ["never", "always"], [0.999, 0.001]
    inference.export(module, "model.onnx")
    write_photo(tiny["classification"], (50, 40))
    found, expected = (answer_of(model, "photo.jpg") for model in ("model.onnx", module))
    assert found.names == ["always"]
    assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    chances = run_client("Classification")["probabilities"]
    assert chances == pytest.approx([*expected.probabilities.values()], abs=1e-5)


def test_a_model_that_would_not_answer_as_predict_step_does_is_not_written():
    class Sharpened(ImageClassification):
        def predict_step(self, batch):
            return super().predict_step(batch) ** 2

    module = Sharpened(Pooled(), 2)
    module.preprocessing = {"size": (32, 32)}
    with pytest.raises(RunError, match=r"probabilities differs.*--bare true"):
        inference.export(module, "model.onnx")
    assert not Path("model.onnx").exists()


def test_misuses_are_named(exported, capsys):
    exported("face")
    command = ["validate", "--ckpt_path=model.onnx", "--config=configs/pose/demo.yaml"]
    assert "model.onnx is for face, not pose" in refusal(command, capsys)
    with pytest.raises(InputError, match="ONNX model already"):
        inference.export("model.onnx", "again.onnx")
    with pytest.raises(InputError, match=r"model\.onnx takes .* failed on \[1, 3, 5, 5\]"):
        inference.load("model.onnx").predict_step(torch.zeros(1, 3, 5, 5))
    model = onnx.load("model.onnx")
    model.metadata_props[0].value = '{"format": 2}'
    onnx.save(model, "model.onnx")
    with pytest.raises(InputError, match="damaged lit_tasks metadata"):
        inference.load("model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    "net",
    [
        lambda: gait.GaitBaseline([4, 8, 8]),
        lambda: gait.GaitSet([4, 8, 8]),
        lambda: gait.GaitPart([4, 8, 8]),
        lambda: gait.GaitGL((4, 8, 8, 8)),
        lambda: gait.DeepGaitV2("3d", width=4),
        lambda: gait.DeepGaitV2("p3d", width=4),
    ],
)
def test_every_gait_net_exports_with_free_frames(net):
    module = gait.GaitRecognition(net(), 2).eval()
    module.preprocessing = {"frame_size": 64}
    session = Session(onnx_model(module).SerializeToString())
    for frames in (3, 31, 250):
        clips = torch.randint(256, (1, frames, 64, 44)).byte()
        found = torch.from_numpy(session(clips.numpy())[0])
        torch.testing.assert_close(found, module(clips), atol=1e-3, rtol=1e-3)
