"""What a published recipe's config amounts to at its real size, without training it."""

import math
from types import SimpleNamespace

import torch
import yaml
from jsonargparse import ArgumentParser

from lit_tasks.core import TaskModule
from lit_tasks.core.optim.schedules import Timeline
from tests.support import REPO

OF_REAL_DATA = {
    *("train_set", "test_set", "val_pairs", "val_boxes", "whole_frames"),
    *("partition", "protocol", "test_protocol", "gallery_types"),
}


def read_recipe(task, name, samples, **counts):
    """Its config, its module without weights, its length, and ``lr(step)`` on so many samples."""
    config = yaml.safe_load((REPO / f"configs/{task}/{name}.yaml").read_text())
    net = config["model"]["init_args"]["net"].get("init_args", {})
    net.update({"pretrained": False} if "pretrained" in net else {})
    config["model"]["init_args"].update(counts)
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(TaskModule, "model", fail_untyped=False)
    with torch.device("meta"):
        module = parser.instantiate_classes(parser.parse_object({"model": config["model"]})).model
    settings = module._optimization
    batch, trainer = config["data"]["init_args"]["batch_size"], config["trainer"]
    epoch, ratio = samples // batch, batch / (settings.reference_batch_size or batch)
    steps = min(trainer.get("max_steps", math.inf), trainer.get("max_epochs", math.inf) * epoch)
    factor = settings.schedule.over(Timeline(steps, epoch, 1 / ratio))
    return SimpleNamespace(
        config=config,
        module=module,
        batch=batch,
        epoch=epoch,
        steps=steps,
        lr=lambda step: module.lr * ratio * factor(step),
        optimizer=module.init_args["optimizer"],
    )


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def shipped_configs():
    return sorted(f"{path.parent.name}/{path.stem}" for path in REPO.glob("configs/*/*.yaml"))


def on_tiny_data(name, root):
    """A shipped config for batches of four from the ``tiny`` data, with nothing to download."""
    config = yaml.safe_load((REPO / f"configs/{name}.yaml").read_text())
    net = config["model"]["init_args"]["net"].setdefault("init_args", {})
    net.update({"pretrained": False} if "pretrained" in net else {})
    data = {k: v for k, v in config["data"].get("init_args", {}).items() if k not in OF_REAL_DATA}
    data |= {"root": str(root), "batch_size": 4, "eval_batch_size": 3, "num_workers": 0}
    data |= {
        "face": {"align": False},
        "gait": {"val_subjects": 3, "sequences_per_subject": 2},
    }.get(name.partition("/")[0], {})
    config["data"]["init_args"] = data
    return config
