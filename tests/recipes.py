"""What a published recipe's config amounts to at its real size, without training it."""

import math
from types import SimpleNamespace

import torch
import yaml
from jsonargparse import ArgumentParser

from lit_tasks.core import TaskModule
from lit_tasks.core.optim.schedules import Timeline
from tests.support import REPO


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
