"""Starting the peers from a user's checkouts, with no more changes than this machine needs.

``mixed`` says whether a peer runs in our side's precision. If not it runs as it ships, which on a
CPU is fp32, since its own mixed precision is for CUDA alone.
"""

import os
import runpy
import sys
import types
from pathlib import Path

ARCFACE, TIMM = "insightface/recognition/arcface_torch", "pytorch-image-models"
INSIGHTFACE = "insightface/python-package"
POSE_RECIPES = {
    "TransPose": "experiments/coco/transpose_r/TP_R_256x192_d256_h1024_enc3_mh8.yaml",
    "HRNet": "experiments/coco/hrnet/w32_256x192_adam_lr1e-3.yaml",
}


def on_gpu():
    import torch

    return torch.cuda.is_available()


def device():
    return "cuda" if on_gpu() else "cpu"


def workers():
    return min(12, len(os.sched_getaffinity(0)))


def half_type():
    """That of our side, or None where it runs in fp32."""
    import torch

    from lit_tasks.runs.hardware import fastest_precision

    precision = fastest_precision(device())
    return {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)


def stand_in(name, **attributes):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(attributes)
    return sys.modules[name]


def without_cuda(mixed=False):
    """One process, whose calls for CUDA mean the CPU if there is no GPU. DDP costs it nothing."""
    import torch
    import torch.distributed as dist

    half = half_type() if mixed else None

    def autocast(enabled=True, **_):
        return torch.autocast(device(), half, enabled=enabled and half is not None)

    class Alone(torch.nn.Module):
        def __init__(self, module, *_, **__):
            super().__init__()
            self.module = module
            self.register_comm_hook = self._set_static_graph = lambda *_: None

        def forward(self, *args, **kwargs):
            return self.module(*args, **kwargs)

    class AloneMixed(Alone):
        def forward(self, images):
            with autocast():
                return self.module(images).float()

    dist.init_process_group(
        "nccl" if on_gpu() else "gloo", store=dist.HashStore(), rank=0, world_size=1
    )
    dist.init_process_group = lambda *_, **__: None
    # Only the pose programs use DataParallel, and they have no mixed precision of their own.
    torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel = AloneMixed, Alone
    has_gpu = on_gpu()
    torch.cuda.device_count, torch.cuda.is_available = lambda: 1, lambda: has_gpu
    if not has_gpu:
        torch.Tensor.cuda = torch.nn.Module.cuda = lambda moved, *_, **__: moved
        move = torch.nn.Module.to
        torch.nn.Module.to = lambda module, *args, device=None, **rest: move(module, *args, **rest)
        torch.cuda.set_device, torch.cuda.current_device = lambda _: None, lambda: 0
        torch.cuda.amp.autocast = autocast


def tune(compile):
    """After ``without_cuda``: what any user of a peer can turn on in a few lines.

    That is channels-last, cuDNN's autotuning, TF32, a fused optimiser, perhaps the compiler, and
    an allocator that keeps freed memory.
    """
    import torch

    from lit_tasks.core.nn.layers import in_fastest_layout
    from lit_tasks.runs.hardware import keep_freed_memory

    keep_freed_memory()
    wrapper = torch.nn.parallel.DistributedDataParallel
    wrap = wrapper.__init__

    def wrap_tuned(self, module, *args, **kwargs):
        # Here, since a peer sets its own flags before it wraps its net.
        torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True
        module.channels_last = True
        wrap(self, in_fastest_layout(module), *args, **kwargs)
        if compile:
            # The rest of OpenGait's forward draws pictures and makes dicts.
            getattr(module, "Backbone", module).compile()

    wrapper.__init__ = wrap_tuned
    torch.backends.cuda.matmul.allow_tf32 = True
    for optimizer in (torch.optim.SGD, torch.optim.Adam):
        optimizer.__init__.__kwdefaults__["fused"] = True


def script(path, *args):
    """A function that runs a peer's program."""
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path), *map(str, args)]
    return lambda: runpy.run_path(str(path), run_name="__main__")


def start_arcface(meter, mixed=False):
    """It imports mxnet, which it needs only for packs, and passes an argument that torch lost."""
    import torch

    without_cuda(mixed)
    stand_in("mxnet", ndarray=None)
    schedule, plain = torch.optim.lr_scheduler._LRScheduler, torch.optim.lr_scheduler.LRScheduler
    schedule.__init__ = lambda *args, verbose=None, **rest: plain.__init__(*args, **rest)
    sys.path.insert(0, str(meter.peers / ARCFACE))
    import dataset

    if not on_gpu():
        dataset.DataLoaderX = lambda local_rank, **settings: torch.utils.data.DataLoader(**settings)


def start_pose(meter, checkout, mixed=False):
    """Its config, after giving it NumPy's old alias and no compiled NMS."""
    import numpy as np

    without_cuda(mixed)
    np.float = float
    for name in ("cpu_nms", "gpu_nms"):
        stand_in(f"nms.{name}", **{name: None})
    sys.path.insert(0, str(meter.peers / checkout / "lib"))
    from config import cfg

    cfg.merge_from_file(meter.peers / checkout / POSE_RECIPES[checkout])
    settings = {"DATASET.ROOT": str(meter.scratch / "coco"), "MODEL.PRETRAINED": "", "GPUS": (0,)}
    settings |= {"WORKERS": workers(), "DEBUG.DEBUG": False}
    cfg.merge_from_list([part for pair in settings.items() for part in pair])
    return cfg


def start_opengait(meter, mixed=False):
    """Its package of models would import every one, with all that they need."""
    without_cuda(mixed)
    source = meter.peers / "OpenGait/opengait"
    sys.path.insert(0, str(source))
    stand_in("modeling", __path__=[str(source / "modeling")])
    models = stand_in("modeling.models", __path__=[str(source / "modeling/models")])
    from modeling.models.baseline import Baseline
    from modeling.models.deepgaitv2 import DeepGaitV2

    models.Baseline, models.DeepGaitV2 = Baseline, DeepGaitV2
    Path("configs").symlink_to(meter.peers / "OpenGait/configs")


def opengait_config(meter, recipe, subjects=2, per_subject=2):
    """The name of a copy of its recipe, for our files and batch."""
    import yaml

    config = yaml.safe_load(Path("configs", recipe).read_text())
    config["data_cfg"]["dataset_root"] = str(meter.scratch / "gait/pickles")
    config["data_cfg"]["dataset_partition"] = str(meter.scratch / "gait/partition.json")
    config["trainer_cfg"]["sampler"]["batch_size"] = [subjects, per_subject]
    config["trainer_cfg"]["sync_BN"] = False
    config["evaluator_cfg"]["sampler"]["batch_size"] = 1
    config["evaluator_cfg"]["restore_hint"] = 0
    Path("recipe.yaml").write_text(yaml.safe_dump(config))
    return "recipe.yaml"
