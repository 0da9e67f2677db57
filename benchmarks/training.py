"""A step from files on disk to the optimiser: ``lit-tasks fit`` beside each peer's script."""

import json
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks import files, peers
from benchmarks.harness import Case, Rival

POSE = ["--model.net.pretrained=false", "--data.val_boxes=null"]
# timm's defaults, which are not those of our ImageNet recipe.
RESNET18 = [
    '--model.net={"class_path": "TimmNet", "init_args": {"name": "resnet18"}}',
    "--model.optimizer.nesterov=true",
    "--data.train_sizes=[]",
    "--data.sample_augmentations=[]",
    "--data.augmentations="
    + json.dumps(
        [
            {"class_path": "lit_tasks.core.RandomFlip"},
            {
                "class_path": "lit_tasks.core.RandomLighting",
                "init_args": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4},
            },
        ]
    ),
    "--data.mixup=0",
    "--data.cutmix=0",
    "--average.decay=null",
]


def scaled(batch, meter):
    """The batch and the timed steps. A GPU takes more of both."""
    return meter.size or ((4 * batch, 30) if peers.on_gpu() else (batch, 4))


def gains_by_compiling(task):
    """On a CPU, compiling made only the face nets faster."""
    return peers.on_gpu() or task == "face"


def ours(config, root, batch, args, meter):
    from lightning import Callback

    from lit_tasks.cli import main

    class Keeper(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            kept[:] = module, batch[0]

    kept, (batch, steps) = [], scaled(batch, meter)
    peers.stand_in("keeper", Keeper=Keeper)
    Keeper.__module__, Keeper.__qualname__ = "keeper", "Keeper"
    command = ["fit", f"--config=configs/{config}.yaml", f"--data.root={meter.scratch / root}"]
    command += [f"--data.batch_size={batch}", "--trainer.devices=1"]
    command += [f"--model.compile={gains_by_compiling(config.partition('/')[0])}"]
    meter.start()
    timing = meter.time_steps(
        lambda: main([*command, *args, "--trainer.callbacks+=keeper.Keeper"]), steps
    )
    return timing | {"share_of_limit": step_flops(*kept) / timing["seconds"] / product_rate()}


def step_flops(module, pixels):
    """Those of the matrix products and convolutions. Backward has twice as many as forward."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with (
        torch.no_grad(),
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        module.eval()(pixels[:1].to(module.device))
    head = 2 * module.head.centres.numel() * module.head.sample_rate if module.task == "face" else 0
    return 3 * len(pixels) * (counter.get_total_flops() + head)


def product_rate():
    """The machine's best FLOP/s on large square matrices, in our side's precision."""
    import torch

    device, side = ("cuda", 8192) if peers.on_gpu() else ("cpu", 2048)
    matrix, seconds = torch.randn(side, side, device=device, dtype=peers.half_type()), []
    for _ in range(8):
        began = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)


def _time(meter, program, batch):
    meter.start()
    return meter.time_steps(program, scaled(batch, meter)[1])


def arcface(recipe, network, batch, mixed, meter, tuned=False, **settings):
    peers.start_arcface(meter, mixed)
    if tuned:
        peers.tune(gains_by_compiling("face"))
    __import__(f"configs.{recipe}")
    sys.modules[f"configs.{recipe}"].config.update(
        network=network,
        rec=str(meter.scratch / "identities"),
        batch_size=scaled(batch, meter)[0],
        val_targets=[],
        num_workers=peers.workers(),
    )
    sys.modules[f"configs.{recipe}"].config.update(settings)
    return _time(
        meter, peers.script(meter.peers / peers.ARCFACE / "train_v2.py", f"configs/{recipe}"), batch
    )


def pose(checkout, batch, mixed, meter, tuned=False):
    config = peers.start_pose(meter, checkout, mixed)
    if tuned:
        peers.tune(gains_by_compiling("pose"))
    config.merge_from_list(["TRAIN.BATCH_SIZE_PER_GPU", scaled(batch, meter)[0]])
    Path("recipe.yaml").write_text(config.dump())
    import tensorboardX

    # Tracing the net for a picture takes minutes, and is no part of a step.
    tensorboardX.SummaryWriter.add_graph = lambda *_: None
    return _time(
        meter,
        peers.script(meter.peers / checkout / "tools/train.py", "--cfg", "recipe.yaml"),
        batch,
    )


def opengait(recipe, batch, mixed, meter, tuned=False, per_subject=2):
    peers.start_opengait(meter, mixed)
    if tuned:
        peers.tune(gains_by_compiling("gait"))
    subjects = scaled(batch, meter)[0] // per_subject
    config = peers.opengait_config(meter, recipe, subjects, per_subject)
    return _time(
        meter, peers.script(meter.peers / "OpenGait/opengait/main.py", "--cfgs", config), batch
    )


def timm(batch, mixed, meter, tuned=False):
    if tuned:
        from lit_tasks.runs.hardware import keep_freed_memory

        keep_freed_memory()
    flags = ["--channels-last", "--opt-kwargs", "fused=True"] * tuned
    flags += ["--torchcompile"] * (tuned and gains_by_compiling("classification"))
    args = ["--data-dir", meter.scratch / "imagenet", "--val-split", "val", "--model", "resnet18"]
    args += ["-b", scaled(batch, meter)[0], "-j", peers.workers(), "--device", peers.device()]
    program = peers.script(meter.peers / peers.TIMM / "train.py", *args, *flags)
    if mixed and (half := peers.half_type()):
        sys.argv += ["--amp", "--amp-dtype", str(half).removeprefix("torch.")]
    return _time(meter, program, batch)


def case(name, prepare, our_side, peer, checkout, batch):
    config, root, args = our_side
    rivals = [
        Rival("as it ships", partial(peer, batch, False), 2, checkout),
        Rival("at equal precision", partial(peer, batch, True), 1.5, checkout),
        Rival("tuned", partial(peer, batch, True, tuned=True), 1.1, checkout),
    ]
    return Case(f"training/{name}", partial(ours, config, root, batch, args), rivals, prepare)


FACE = ["--data.val_pairs=lfw.bin"]
GAIT = ["--data.val_subjects=2", "--data.sequences_per_subject=2"]
CASES = [
    case(
        "iresnet18",
        files.write_identities,
        ("face/ms1mv3_r50", "identities", [*FACE, "--model.net.depth=18"]),
        partial(arcface, "ms1mv3_r50", "r18"),
        peers.ARCFACE,
        32,
    ),
    case(
        "mobilefacenet",
        files.write_identities,
        ("face/ms1mv3_mobilefacenet", "identities", FACE),
        partial(arcface, "ms1mv3_mbf", "mbf"),
        peers.ARCFACE,
        32,
    ),
    case(
        "transpose-r-a3",
        files.write_coco,
        ("pose/coco_transpose_r_a3", "coco", POSE),
        partial(pose, "TransPose"),
        "TransPose",
        4,
    ),
    case(
        "hrnet-w32",
        files.write_coco,
        ("pose/coco_hrnet_w32", "coco", POSE),
        partial(pose, "HRNet"),
        "HRNet",
        16,
    ),
    case(
        "gaitbase",
        files.write_silhouettes,
        ("gait/casia_b_gaitbase", "gait/pickles", GAIT),
        partial(opengait, "gaitbase/gaitbase_da_casiab.yaml"),
        "OpenGait",
        4,
    ),
    case(
        "deepgaitv2",
        files.write_silhouettes,
        ("gait/casia_b_deepgaitv2", "gait/pickles", GAIT),
        partial(opengait, "deepgaitv2/DeepGaitV2_casiab.yaml"),
        "OpenGait",
        4,
    ),
    case(
        "resnet18",
        files.write_imagenet,
        ("classification/imagenet_resnet50", "imagenet", RESNET18),
        timm,
        peers.TIMM,
        32,
    ),
]
