"""Fashion-MNIST beside a plain PyTorch loop: the cost of a step, and the time to its accuracy.

The time to accuracy reads the IDX files in ``FASHION_MNIST``, by default where Debian has them.
"""

import json
import os
import time
from pathlib import Path

from torch import nn

from benchmarks import files, peers
from benchmarks.harness import Case, Rival

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")).absolute()
STEPS, BATCH, TIMED_STEPS = 1630, 128, 150


def plain_net() -> nn.Module:
    layers, inputs = [], 1
    for stage in ([32], [64, 64], [128, 128]):
        for width in stage:
            conv = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
            layers += [conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 3 * 3, 10))


def plain_loop(folder):
    """Functions that train the net on data in memory, and score it."""
    import torch
    import torch.nn.functional as F

    from lit_tasks.classification.formats.idx import read_idx_split

    device, half = peers.device(), peers.half_type()

    def load(split):
        source = read_idx_split(folder, split)
        pixels = torch.from_numpy(source.images.pixels).permute(0, 3, 1, 2) / 127.5 - 1
        return pixels.to(device), torch.from_numpy(source.labels).to(device)

    (images, labels), (test_images, test_labels) = load("train"), load("test")
    net = plain_net().to(device, memory_format=torch.channels_last)
    forward = torch.autocast(device, half, enabled=half is not None)(net.__call__)

    def train():
        optimizer = torch.optim.AdamW(net.parameters(), 3e-3, weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / (0.1 * STEPS), (1 - step / STEPS) / 0.9)
        )
        order = torch.cat([torch.randperm(len(labels), device=device) for _ in range(4)])
        for rows in order.split(BATCH)[:STEPS]:
            loss = F.cross_entropy(forward(images[rows]).float(), labels[rows], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()

    @torch.no_grad()
    def score():
        net.eval()
        answers = torch.cat([forward(batch).argmax(1) for batch in test_images.split(250)])
        return (answers == test_labels).float().mean().item()

    return train, score


def plain_step(meter):
    train, _ = plain_loop(meter.scratch / "MNIST/raw")
    meter.start()
    return meter.time_steps(train, TIMED_STEPS, warm_up_steps=10)


def our_step(meter):
    from lit_tasks.cli import main

    Path("plain.yaml").write_text(
        json.dumps(
            {
                "model": {
                    "class_path": "lit_tasks.classification.ImageClassification",
                    "init_args": {
                        "net": {"class_path": f"{__name__}.plain_net"},
                        "label_smoothing": 0.1,
                        "lr": 3e-3,
                        "optimizer": {
                            "class_path": "torch.optim.AdamW",
                            "init_args": {"weight_decay": 0.05},
                        },
                        "schedule": {
                            "class_path": "lit_tasks.core.Polynomial",
                            "init_args": {"warmup": 0.1},
                        },
                    },
                },
                "data": {
                    "class_path": "lit_tasks.classification.ClassificationDataModule",
                    "init_args": {"root": str(meter.scratch / "MNIST/raw"), "batch_size": BATCH},
                },
                "trainer": {"max_steps": STEPS, "devices": 1},
            }
        )
    )
    meter.start()
    return meter.time_steps(lambda: main(["fit", "--config=plain.yaml"]), TIMED_STEPS, 10)


def plain_run(meter):
    import torch

    torch.manual_seed(meter.round)
    train, score = plain_loop(FOLDER)
    meter.start()
    return meter.time(train, repeats=1, warm_up=False) | {"accuracy": score()}


def our_run(meter):
    """Like the loop, from before the first step to after the last, without the scoring."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    from lit_tasks.classification import ImageClassification
    from lit_tasks.cli import main

    marks, plain = [], ImageClassification.on_train_start
    ImageClassification.on_train_start = lambda m: (marks.append(time.perf_counter()), plain(m))
    register_optimizer_step_post_hook(lambda *_: marks.append(time.perf_counter()))
    meter.start()
    began = time.perf_counter()
    command = [
        "fit",
        "--config=configs/classification/fashion_mnist_fast.yaml",
        f"--data.root={FOLDER}",
    ]
    main(
        [
            *command,
            f"--seed_everything={meter.round}",
            "--trainer.default_root_dir=run",
            "--trainer.devices=1",
        ]
    )
    accuracy = json.loads(Path("run/metrics.json").read_text())["val/top1"]
    return meter.timing(marks[-1] - marks[0], marks[0] - began) | {"accuracy": accuracy}


CASES = [
    Case(
        "classification/step",
        our_step,
        [Rival("plain loop", plain_step, 1 / 1.05)],
        files.write_idx,
    )
]
if FOLDER.is_dir():
    CASES += [Case("classification/time-to-accuracy", our_run, [Rival("plain loop", plain_run, 2)])]
