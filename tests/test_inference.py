"""predict and export, from a checkpoint that lies alone in an empty folder."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torchvision import models

from lit_tasks import inference
from lit_tasks.cli import main
from lit_tasks.core import InputError, RunError
from lit_tasks.core.io.decoding import read_image
from lit_tasks.core.io.images import write_image
from lit_tasks.core.nn.folding import folded
from lit_tasks.core.nn.layers import batch_norms
from lit_tasks.face import align_face
from lit_tasks.face.alignment import TEMPLATE
from lit_tasks.inference import exporting
from lit_tasks.pose import TransPoseR
from tests.answers import SCORES, inputs_of, table
from tests.support import HEADLINES, LIT_TASKS, REPO, TASKS, Run, finish, refusal, start

EXACT = "--precision=32-true"


@pytest.fixture(scope="module")
def runs(tiny, tmp_path_factory):
    """Each task's run, trained when it is first asked for."""

    class Runs(dict):
        def __missing__(self, task):
            args = (
                "--trainer.precision=32-true",
                "--trainer.max_steps=24",
                "--trainer.val_check_interval=24",
            )
            self[task] = Run(task, tiny[task], tmp_path_factory.mktemp("run"), args).fit()
            return self[task]

    return Runs()


def predict(checkpoint, input, *args, output="out"):
    main(
        [
            "predict",
            f"--ckpt_path={checkpoint}",
            f"--input={input}",
            f"--output={output}",
            *map(str, args),
        ]
    )
    return Path(output)


def score_alone(task, checkpoint, root, *args):
    return SCORES[task](predict(checkpoint, inputs_of(task, root), *args), root, checkpoint)


@pytest.mark.parametrize("task", TASKS)
def test_predictions_reproduce_the_validation_score(task, runs):
    run = runs[task]
    score = score_alone(task, shutil.copy(run.path(), "alone.ckpt"), run.root, EXACT)
    assert score == pytest.approx(run.metrics[f"val/{HEADLINES[task]}"], abs=1e-6)
    if task == "pose":
        found = json.loads(Path("out/results.json").read_text())
        scored = json.loads((run.folder / "val_results.json").read_text())
        # On this net's flat heatmaps, DARK magnifies the rounding of the folded batch norms.
        for key, atol in {"image_id": 0, "keypoints": 0.1, "score": 1e-3}.items():
            np.testing.assert_allclose(*([r[key] for r in rs] for rs in (found, scored)), atol=atol)
        assert len(list(Path("out/overlays").rglob("*.jpg"))) == len(found)


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_demo_halves_the_untrained_error_and_its_checkpoint_serves_alone(task):
    config, key = f"--config=configs/{task}/demo.yaml", f"val/{HEADLINES[task]}"
    main(["validate", config, "--trainer.default_root_dir=untrained"])
    main(["fit", config, "--trainer.default_root_dir=run"])
    before, after = (
        json.loads(Path(f, "metrics.json").read_text())[key] for f in ("untrained", "run")
    )
    assert before < 0.75, "the data must be too hard for a random net"
    assert 1 - after <= (1 - before) / 2
    root = Path(Path("run/train.log").read_text().split("samples in ")[1].splitlines()[0])
    shutil.copy("run/checkpoints/last.ckpt", "alone.ckpt")
    shutil.rmtree("run")
    score = score_alone(task, "alone.ckpt", root)
    print(f"{task}: untrained {before:.3f}, validated {after:.4f}, predicted {score:.4f}")
    assert score == pytest.approx(after, abs=0.01)
    main(["export", "--ckpt_path=alone.ckpt", "--output=model.onnx"])
    assert Path("model.onnx").exists()


@pytest.mark.parametrize("task", TASKS)
def test_a_bare_onnx_net_needs_only_its_metadata_to_match_torch(task, runs):
    main(["export", f"--ckpt_path={runs[task].path()}", "--output=model.onnx", "--bare=true"])
    session = onnxruntime.InferenceSession("model.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["lit_tasks"])
    assert (about["names"] is None) == (task in ("face", "gait"))
    shape = (5, 13, 32, 22) if task == "gait" else (5, 3, *about["preprocessing"]["size"])
    pixels = torch.rand(shape)
    mean, std = (torch.tensor(about["normalization"][k]).view(-1, 1, 1) for k in ("mean", "std"))
    (found,) = session.run(None, {"input": ((pixels - mean) / std).numpy()})
    expected = inference.load(runs[task].path())(pixels)
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=1e-3, rtol=1e-3)


def test_an_onnx_model_that_differs_is_not_written(runs, monkeypatch):
    module = inference.load(runs["face"].path())
    monkeypatch.setattr(type(module), "forward", lambda self, x: self.net(self.normalize(x)) + 1)
    with pytest.raises(RunError, match="differs"):
        exporting.write_onnx(module, Path("model.onnx"), bare=True)
    assert not Path("model.onnx").exists()


def written(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("task", TASKS)
def test_bare_weights_predict_as_their_checkpoint_does(task, runs):
    run = runs[task]
    expected = written(predict(run.path(), inputs_of(run.task, run.root)))
    main(["export", f"--ckpt_path={run.path()}", "--output=net.safetensors"])
    assert (
        written(predict("net.safetensors", inputs_of(run.task, run.root), output="described"))
        == expected
    )
    # A state dict of the net alone is what other programs save.
    main(["export", f"--ckpt_path={run.path()}", "--output=net.pt"])
    assert not any(key.startswith(("net.", "head.")) for key in torch.load("net.pt"))
    assert written(predict("net.pt", inputs_of(run.task, run.root), output="beside")) == expected
    if task == "classification":
        # The temperature is lost with the description.
        described = json.loads(Path("net.pt.json").read_text())
        del described["temperature"]
        Path("net.pt.json").write_text(json.dumps(described))
        expected = written(predict("net.pt", inputs_of(task, run.root), output="uncalibrated"))
    Path("net.pt.json").unlink()
    args = [f"--config={run.folder}/config.yaml"]
    args += [f"--data_root={run.root}"] * (task in ("classification", "pose"))
    assert (
        written(predict("net.pt", inputs_of(run.task, run.root), *args, output="foreign"))
        == expected
    )


def test_published_pose_weights_need_no_data(tiny):
    torch.save(TransPoseR().state_dict(), "published.pth")
    photo = next(tiny["pose"].glob("images/**/*.*"))
    predict(
        "published.pth", photo, "--config=configs/pose/coco_transpose_r_a3.yaml", "--cropped=true"
    )
    (pose,) = json.loads(Path("out/results.json").read_text())
    assert (len(pose["keypoints"]), pose["file_name"]) == (17 * 3, photo.name)


@pytest.mark.parametrize("task", TASKS)
def test_checkpoints_of_the_first_release_predict(task, tiny):
    inputs = inputs_of(task, tiny[task])
    module = inference.load(REPO / f"tests/released/checkpoints/format1-{task}.ckpt")
    # These were trained with a plain loader, of which that release recorded nothing.
    with pytest.raises(InputError, match="do not record"):
        inference.predict(module, inputs, "out")
    module.preprocessing = {"size": (32, 32), "channels": 3, "frame_size": 32}
    done = inference.predict(module, inputs, "out", cropped=task == "pose" or None)
    assert done.inputs > 5
    assert done.unreadable == 0


@pytest.mark.parametrize("task", TASKS)
def test_an_unreadable_file_is_reported_and_costs_no_other_result(task, runs, capsys):
    run = runs[task]
    inputs = shutil.copytree(inputs_of(run.task, run.root), Path("in"))
    expected = written(predict(run.path(), inputs, output="in/out"))
    (inputs / "002b").mkdir()
    (inputs / "002b/bad.png").write_text("no image")
    found = written(predict(run.path(), inputs, output="in/out"))
    assert "bad.png is damaged" in capsys.readouterr().err
    assert [row["path"][:4] for row in table(inputs / "out", "unreadable.csv")] == ["002b"]
    del found["unreadable.csv"]
    if task == "pose":
        # Images are numbered in the order of their names.
        found, expected = (
            [record | {"image_id": 0} for record in json.loads(files["results.json"])]
            for files in (found, expected)
        )
    assert found == expected


def test_two_processes_predict_each_input_once(runs):
    run = runs["face"]
    alone = predict(run.path(), inputs_of(run.task, run.root), EXACT)
    args = [
        f"--ckpt_path={run.path()}",
        f"--input={inputs_of(run.task, run.root)}",
        "--output=two",
        EXACT,
    ]
    finish(start([*LIT_TASKS, "predict", *args, "--accelerator=cpu", "--devices=2"]))
    assert table(Path("two")) == table(alone)
    np.testing.assert_allclose(
        np.load("two/embeddings.npy"), np.load("out/embeddings.npy"), atol=1e-5
    )
    assert sorted(path.name for path in Path("two").iterdir()) == [
        "embeddings.npy",
        "predictions.csv",
    ]


def test_a_face_is_its_nearest_identity_or_unknown(runs):
    run = runs["face"]
    shutil.copytree(run.root / "val/val-000", "gallery/=Ann")
    shutil.copy(run.root / "val/val-001/0.png", "gallery/Bo.png")
    rows = table(
        predict(run.path(), run.root / "val", "--gallery=gallery", "--threshold=0.9999", EXACT)
    )
    named = {row["path"]: row["identity"] for row in rows}
    expected = {"val-000/1.png": "'=Ann", "val-001/0.png": "Bo", "val-002/0.png": "unknown"}
    assert expected.items() <= named.items()


def test_faces_are_aligned_by_their_landmarks(runs):
    run, points = runs["face"], TEMPLATE * 1.5 + [30, 20]
    photo = cv2.resize(read_image(run.root / "val/val-000/0.png"), (240, 220))
    for name in ("photos/a b.png", "photos/unlisted.png"):
        write_image(Path(name), photo)
    write_image(Path("aligned.png"), align_face(photo, points))
    Path("points.csv").write_text("a b.png," + ",".join(map(str, points.ravel())))
    found = predict(run.path(), "photos", "--landmarks=points.csv")
    expected = predict(run.path(), "aligned.png", output="expected")
    assert np.array_equal(*(np.load(folder / "embeddings.npy") for folder in (found, expected)))
    assert "no row" in table(found, "unreadable.csv")[0]["problem"]


def test_gait_matches_are_ranked_by_distance(runs):
    run = runs["gait"]
    probe = sorted(run.root.glob("002/*/*"))[1]
    (row,) = table(predict(run.path(), probe, f"--gallery={run.root}", "--top_k=3", EXACT))
    assert (row["identity_1"], run.root / row["match_1"]) == ("002", probe)
    assert float(row["distance_1"]) < float(row["distance_2"]) <= float(row["distance_3"])


def test_boxes_go_to_their_own_photo_and_category(runs):
    for name in ("train/1.jpg", "val/1.jpg"):
        write_image(Path("photos", name), np.zeros((50, 50, 3), np.uint8))
    boxes = [{"file_name": "val/1.jpg", "bbox": [n, 0, 20, 30], "category_id": n} for n in (1, 3)]
    Path("boxes.json").write_text(json.dumps(boxes))
    predict(runs["pose"].path(), "photos", "--boxes=boxes.json")
    (pose,) = json.loads(Path("out/results.json").read_text())
    assert (pose["file_name"], pose["category_id"]) == ("val/1.jpg", 1)


def test_boxes_that_have_no_keypoints_yet_are_posed_too(runs):
    document = json.loads((runs["pose"].root / "annotations/val.json").read_text())
    for annotation in document["annotations"][1:]:
        annotation["keypoints"] = []
    Path("boxes.json").write_text(json.dumps(document))
    predict(runs["pose"].path(), runs["pose"].root / "images", "--boxes=boxes.json")
    assert len(json.loads(Path("out/results.json").read_text())) == len(document["annotations"])


def test_overlays_leave_a_users_folder_of_that_name_alone(runs):
    write_image(Path("mine/overlays/1.jpg"), np.zeros((50, 50, 3), np.uint8))
    with pytest.raises(InputError, match="files of yours"):
        inference.predict(runs["pose"].path(), "mine", "mine")
    assert [path.name for path in Path("mine/overlays").iterdir()] == ["1.jpg"]


def test_thumbnails_do_not_stand_in_for_their_sequence(runs):
    walk = shutil.copytree(next(runs["gait"].root.glob("*/*/*")), Path("walks/one"))
    write_image(walk / "thumbs/1.png", read_image(min(walk.iterdir())))
    predict(runs["gait"].path(), "walks")
    assert Path("out/predictions.csv").read_text().split() == ["path", "one"]


def test_a_detectors_people_are_posed_once_each(runs, monkeypatch):
    class Found(nn.Module):
        def forward(self, images):
            boxes = (
                torch.tensor([[8.0, 9, 48, 69]]).repeat(4, 1)
                + torch.tensor([0, 0, 20, 30])[:, None]
            )
            return [
                {
                    "boxes": boxes,
                    "labels": torch.tensor([1, 1, 3, 1]),
                    "scores": torch.tensor([0.9, 0.8, 0.9, 0.1]),
                }
            ]

    monkeypatch.setattr(models, "get_model", lambda *_, **__: Found())
    photo = next(runs["pose"].root.glob("images/**/*.*"))
    predict(runs["pose"].path(), photo, "--detector=fcos_resnet50_fpn")
    assert [p["source_box"] for p in json.loads(Path("out/results.json").read_text())] == [
        [8, 9, 40, 60]
    ]


def test_a_real_detector_runs_from_a_file_of_weights(runs):
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    weights = models.get_model(name, weights_backbone=None).state_dict()
    weights["roi_heads.box_predictor.cls_score.bias"][1] = 20
    torch.save(weights, "detector.pth")
    photo = next(runs["pose"].root.glob("images/**/*.*"))
    predict(runs["pose"].path(), photo, f"--detector={name}", "--detector_weights=detector.pth")
    assert json.loads(Path("out/results.json").read_text())


@pytest.mark.parametrize("task", TASKS)
def test_folding_removes_norms_and_keeps_the_output(task, runs):
    module = inference.load(runs[task].path())
    lean, pixels = folded(module, module.example_pixels(1)), module.example_pixels(4)
    assert len(batch_norms(lean)) < len(batch_norms(module)) / 2
    torch.testing.assert_close(lean(pixels), module(pixels), atol=1e-3, rtol=1e-3)


def test_a_layer_that_is_used_past_its_norm_is_not_folded():
    class Forked(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2)
            self.norm.running_var.fill_(9)

        def forward(self, images):
            return self.norm(maps := self.conv(images)) + maps

    assert batch_norms(folded(Forked(), torch.rand(1, 1, 2, 2)))


def test_a_users_net_needs_consent_but_their_loss_does_not(new_run, capsys):
    own = "--model.net=tests.support.OwnNet", "--model.label_smoothing=0"
    run = new_run("classification").fit(
        *own, "--model.loss=tests.classification.test_training.OwnLoss"
    )
    command = ["predict", f"--ckpt_path={run.path()}", f"--input={run.root}/val", "--output=out"]
    assert "--trust tests.support.OwnNet" in refusal(command, capsys)
    main([*command, "--trust=tests.support.OwnNet"])
    assert len(table(Path("out"))) == 16


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["--input=nowhere"], "no file or folder nowhere"),
        (["--input=."], "holds no images"),
        (["--boxes=a.json"], "not for a face checkpoint"),
        (["--gallery=nowhere"], "nowhere"),
        (["--batch_size=0"], "batch_size"),
        (["--accelerator=gpuu"], "gpuu"),
        (["--ckpt_path=absent.ckpt"], "absent.ckpt"),
    ],
)
def test_a_bad_argument_is_named(args, named, runs, capsys):
    run = runs["face"]
    command = ["predict", f"--ckpt_path={run.path()}", f"--input={run.root}/val", "--output=out"]
    assert named in refusal([*command, *args], capsys)


def test_export_refuses_an_unknown_format_and_its_own_source(runs):
    shutil.copy(runs["face"].path(), "model.pt")
    for output, cause in (("model.h5", "names no format"), ("model.pt", "to be read")):
        with pytest.raises(InputError, match=cause):
            inference.export("model.pt", output)
