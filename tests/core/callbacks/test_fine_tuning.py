import shutil

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks.classification.module import ImageClassification
from lit_tasks.core.callbacks.fine_tuning import FineTune
from lit_tasks.core.nn.feature_cache import content_keys
from tests.support import TASKS, assert_identical, refusal, stock_trainer

HEADS = {
    "classification": "net.model.fc.",
    "face": "head.",
    "gait": "head.",
    "pose": "net.final_layer.",
}
STILL = ("--model.lr=0", "--fine_tune.freeze_batch_norm=true", "--seed_everything=5")


def changed(before, after):
    return {
        k for k, v in after.items() if v.shape != before[k].shape or not torch.equal(v, before[k])
    }


def relabelled(task, root, target):
    """The same data with one class, subject or keypoint renamed."""
    shutil.copytree(root, target)
    if task == "pose":
        for path in target.glob("annotations/*.json"):
            path.write_text(path.read_text().replace('"head"', '"crown"'))
    for folder in [*target.glob("*/disc"), *target.glob("train/train-000"), *target.glob("001")]:
        folder.rename(folder.with_name("000"))
    return target


@pytest.mark.parametrize("task", TASKS)
def test_other_labels_get_a_new_head_on_the_loaded_net(task, new_run, tiny, tmp_path):
    source = new_run(task, name="source").fit()
    run = new_run(task, *STILL, f"--fine_tune.weights={source.path()}")
    run.fit(f"--data.root={relabelled(task, tiny[task], tmp_path / 'data')}")
    new = changed(source.checkpoint()["state_dict"], run.checkpoint()["state_dict"])
    assert new
    assert all(key.startswith(HEADS[task]) for key in new)
    assert "New for this data's labels" in run.log
    assert run.metrics["step"] == 4


def test_the_head_is_kept_for_the_same_labels_and_replaced_for_fewer(new_run, tiny):
    source = new_run(name="source").fit()
    args = (*STILL, f"--fine_tune.weights={source.path()}")
    same = new_run("face", *args, name="same").fit()
    assert_identical(same.checkpoint()["state_dict"], source.checkpoint()["state_dict"])
    shutil.copytree(tiny["face"], "fewer", ignore=shutil.ignore_patterns("train-005"))
    fewer = new_run("face", *args, "--data.root=fewer").fit()
    assert len(fewer.checkpoint()["state_dict"]["head.centres"]) == 5


def test_a_bare_state_dict_of_the_net_loads(new_run):
    weights = new_run(name="source").fit().checkpoint()["state_dict"]
    torch.save({k.removeprefix("net."): v for k, v in weights.items() if "net." in k}, "model.pt")
    run = new_run("face", *STILL, "--fine_tune.weights=model.pt").fit()
    assert changed(weights, run.checkpoint()["state_dict"]) == {"head.centres"}


@pytest.mark.parametrize("change", ["--model.net.width=8", "--model.net.depth=18"])
def test_a_mismatch_outside_the_head_is_an_error(change, new_run, capsys):
    source = new_run(name="source").fit()
    command = new_run().command(f"--fine_tune.weights={source.path()}", change)
    assert "does not fit this net" in refusal(command, capsys)


def test_a_frozen_backbone_stays_as_it_is_until_it_thaws(new_run):
    source = new_run(name="source").fit()
    args = [f"--fine_tune.weights={source.path()}", "--fine_tune.freeze_backbone_epochs=1"]
    run = new_run("face", *args, "--checkpoints.every_n_epochs=1").fit("--trainer.max_steps=10")
    start = source.checkpoint()["state_dict"]
    assert changed(start, run.checkpoint("epoch-0001")["state_dict"]) == {"head.centres"}
    assert {"net.conv1.weight", "net.bn1.running_mean"} <= changed(
        start, run.checkpoint()["state_dict"]
    )


def test_frozen_batch_norm_lasts_through_validations(new_run):
    source = new_run(name="source").fit()
    args = [f"--fine_tune.weights={source.path()}", "--fine_tune.freeze_batch_norm=true"]
    run = new_run("face", *args, "--trainer.val_check_interval=1").fit()
    moved = changed(source.checkpoint()["state_dict"], run.checkpoint()["state_dict"])
    assert "net.conv1.weight" in moved
    assert not [key for key in moved if ".bn" in key]


class Counted(nn.Module):
    """Counts the images that its backbone sees, and may do more after its last layer."""

    def __init__(self, scale=None):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = nn.Sequential(nn.Flatten(), nn.Linear(27, 8), nn.Dropout(0.5), nn.ReLU())
        self.out, self.scale, self.seen, self.graphs = nn.Linear(8, 2), scale, 0, 0

    def forward(self, images):
        features = self.backbone(images)
        self.seen, self.graphs = self.seen + len(images), self.graphs + features.requires_grad
        return self.out(features) * self.scale if self.scale else self.out(features)


@pytest.mark.parametrize(("scale", "passes"), [(None, 1), (2.0, 3)])
def test_a_frozen_backbone_sees_an_image_once_and_trains_the_same_head(scale, passes):
    pixels = torch.randint(256, (12, 3, 3, 3), generator=torch.Generator().manual_seed(0)).byte()
    loader = DataLoader(TensorDataset(pixels, torch.arange(12) % 2), batch_size=4)
    cached, plain = (ImageClassification(Counted(scale), 2) for _ in range(2))
    plain.net.backbone.requires_grad_(False).eval()
    for module, callbacks in ((cached, [FineTune(freeze_backbone_epochs=3)]), (plain, [])):
        stock_trainer(max_epochs=3, callbacks=callbacks).fit(module, loader)
    assert (cached.net.seen, cached.net.graphs) == (12 * passes, 0)
    torch.testing.assert_close(cached.state_dict(), plain.state_dict())
    assert cached.feature_cache is None
    assert all(parameter.requires_grad for parameter in cached.parameters())


def test_images_that_differ_in_one_value_have_other_keys():
    pixels = torch.cat([torch.zeros(1, 75), *(value * torch.eye(75) for value in range(1, 256))])
    keys = content_keys(pixels.byte().view(-1, 3, 5, 5))
    assert len(keys.unique()) == len(pixels)
