"""A whole validation pass at equal precision, from files to scores, with an untrained net."""

import pickle
from functools import partial

from benchmarks import files, peers
from benchmarks.harness import Case, Rival
from benchmarks.training import product_rate

# Of both sides. OpenGait scores one sequence at a time on each device.
BATCH = 32


def ours(config, root, args, meter):
    """``lit-tasks validate`` twice; the second is timed from its first batch to its reports."""
    import time

    from torch.utils.flop_counter import FlopCounterMode

    from lit_tasks.cli import main
    from lit_tasks.core import TaskModule

    marks = []
    for hook in ("on_validation_start", "on_validation_end"):

        def marked(module, plain=getattr(TaskModule, hook)):  # noqa: B008
            marks.append(time.perf_counter())
            plain(module)

        setattr(TaskModule, hook, marked)
    command = ["validate", f"--config=configs/{config}.yaml", f"--data.root={meter.scratch / root}"]
    meter.start()
    command += ["--model.compile=false", "--trainer.devices=1", *args]
    with FlopCounterMode(display=False) as counter:
        # Under inference_mode it would not see the operations that a convolution stands for.
        main([*command, "--trainer.inference_mode=false"])
    main(command)
    timing = meter.timing(marks[3] - marks[2], marks[1] - marks[0])
    return timing | {
        "share_of_limit": counter.get_total_flops() / timing["seconds"] / product_rate()
    }


def arcface(meter):
    """It keeps the set decoded in memory, so only our side decodes."""
    import torch
    from scipy import interpolate

    from lit_tasks.core.io.decoding import decode_image
    from lit_tasks.core.io.images import channels_first

    peers.start_arcface(meter, mixed=True)
    from backbones import get_model
    from eval import verification

    # Today's SciPy refuses slinear for repeated values.
    interpolate.interp1d = lambda *points, kind, fit=interpolate.interp1d: fit(*points)
    encoded, same = pickle.loads((meter.scratch / "faces/pairs/lfw.bin").read_bytes())
    images = torch.stack([channels_first(decode_image(data, "")) for data in encoded]).float()
    net = get_model("r18", fp16=True).cuda().eval()
    pairs = [images, images.flip(-1)], same
    meter.start()
    return meter.time(partial(verification.test, pairs, lambda x: net(x.cuda()), BATCH), repeats=1)


def hrnet(meter):
    import torch

    from benchmarks.loading import peer_people

    config = peers.start_pose(meter, "HRNet", mixed=True)
    from core.function import validate
    from core.loss import JointsMSELoss
    from models.pose_hrnet import get_pose_net

    net = torch.nn.DataParallel(get_pose_net(config, is_train=False)).cuda()
    people = peer_people(config, "val2017")
    loader = torch.utils.data.DataLoader(people, BATCH, num_workers=peers.workers())
    meter.start()
    return meter.time(
        lambda: validate(config, loader, people, net, JointsMSELoss(True), ".", "."), 1
    )


def opengait(meter):
    import torch

    peers.start_opengait(meter, mixed=True)
    # NumPy has no bf16.
    as_array = torch.Tensor.numpy
    torch.Tensor.numpy = lambda x: as_array(x.float() if x.dtype == torch.bfloat16 else x)
    from modeling.models import Baseline
    from utils import config_loader, get_msg_mgr

    get_msg_mgr().init_logger(".", False)
    config = peers.opengait_config(meter, "gaitbase/gaitbase_da_casiab.yaml")
    model = Baseline(config_loader(config), training=False)
    meter.start()
    return meter.time(lambda: Baseline.run_test(model), repeats=1)


def case(task, prepare, peer, checkout, *our_side):
    rival = Rival("at equal precision", peer, 2, checkout)
    return Case(f"validation/{task}", partial(ours, *our_side), [rival], prepare)


FACE = ["--model.net.depth=18", "--data.val_pairs=lfw.bin", f"--data.eval_batch_size={BATCH}"]
POSE = ["--model.net.pretrained=false", "--data.val_boxes=null", f"--data.eval_batch_size={BATCH}"]
CASES = [
    case("face", files.write_faces, arcface, peers.ARCFACE, "face/ms1mv3_r50", "faces/pairs", FACE),
    case("pose", files.write_coco, hrnet, "HRNet", "pose/coco_hrnet_w32", "coco", POSE),
    case(
        "gait",
        files.write_silhouettes,
        opengait,
        "OpenGait",
        "gait/casia_b_gaitbase",
        "gait/pickles",
        ["--data.val_subjects=2", "--data.eval_batch_size=1"],
    ),
]
