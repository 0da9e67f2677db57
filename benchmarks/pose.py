"""Decoding heatmaps on one core beside TransPose, and a video beside the bare net."""

from functools import partial

from benchmarks import peers
from benchmarks.harness import Case, Rival, one_core

PEOPLE, BATCH = 512, 32
FRAMES = 640


def _heatmaps():
    import torch

    from lit_tasks.pose import DARKCodec

    points = torch.rand(PEOPLE, 17, 2) * torch.tensor([191, 255])
    targets, _ = DARKCodec().encode(points, torch.ones(PEOPLE, 17), (256, 192), (64, 48))
    return (targets + 0.02 * torch.rand_like(targets)).split(BATCH)


def our_decoding(meter):
    from lit_tasks.pose import DARKCodec

    one_core()
    batches, codec = _heatmaps(), DARKCodec()
    meter.start()
    return meter.time(lambda: [codec.decode(b, (256, 192))[0] * 1.1 + 5 for b in batches])


def peer_decoding(meter):
    import numpy as np

    one_core()
    config, batches, boxes = (
        peers.start_pose(meter, "TransPose"),
        _heatmaps(),
        np.ones((BATCH, 2), np.float32),
    )
    from core.inference import get_final_preds

    meter.start()
    return meter.time(
        lambda: [get_final_preds(config, b.clone().numpy(), boxes, boxes) for b in batches]
    )


def write_videos(scratch):
    """One animal in an arena of 640 x 480, in a short video and in one ten times as long."""
    import cv2
    import numpy as np

    from lit_tasks.core.io.drawing import mottled, noisy
    from lit_tasks.core.io.video import video_writer

    rng = np.random.default_rng(0)
    arena = noisy(mottled(480, 640, rng), rng, 3)
    for frames in (FRAMES, 10 * FRAMES):
        with video_writer(scratch / f"animal-{frames}.mp4", 30) as write:
            for n in range(frames):
                centre = int(320 + 200 * np.cos(n / 40)), int(240 + 150 * np.sin(n / 30))
                write(cv2.ellipse(arena.copy(), centre, (50, 20), n, 0, 360, (255, 255, 255), -1))


def _animal_model():
    """The net and the crops of configs/pose/finetune.yaml, on whole frames."""
    from lit_tasks.pose import DeconvNet, PoseEstimation
    from lit_tasks.runs.hardware import keep_freed_memory

    # As the command does.
    keep_freed_memory()
    net = DeconvNet("resnet18", pretrained=False, stage=-2, deconv_widths=[128, 64])
    module = PoseEstimation(net, 4)
    module.preprocessing = {"size": (128, 128), "whole_frames": True, "smallest_subject": 0.1}
    return module


def our_video(frames, meter):
    """All of predict, from the video to its tables, for each ``FRAMES`` frames."""
    from lit_tasks.inference import predict

    run = partial(predict, _animal_model(), output="out", overlays=False)
    meter.start()
    run(meter.scratch / f"animal-{FRAMES}.mp4")
    timing = meter.time(lambda: run(meter.scratch / f"animal-{frames}.mp4"), 1, warm_up=False)
    return timing | {"seconds": timing["seconds"] * FRAMES / frames}


def bare_net(meter):
    """Three passes for each frame, folded and in the same precision, on a batch that is ready."""
    import torch

    from lit_tasks.inference import load_predictor
    from lit_tasks.pose.views import ZOOMS

    model = load_predictor(_animal_model())
    crops = torch.randint(256, (BATCH, 3, 128, 128), dtype=torch.uint8, device=model.module.device)
    net, batch = model.module.net, model.module.normalize(crops)
    meter.start()
    with torch.inference_mode(), model.fabric.autocast():
        return meter.time(lambda: [net(batch) for _ in range((1 + ZOOMS) * FRAMES // BATCH)], 1)


CASES = [
    Case("pose/decoding", our_decoding, [Rival("TransPose", peer_decoding, 5, "TransPose")]),
    Case("pose/video/short", partial(our_video, FRAMES), prepare=write_videos),
    Case(
        "pose/video/ten times as long",
        partial(our_video, 10 * FRAMES),
        [Rival("bare net", bare_net, 0.8)],
        write_videos,
    ),
]
