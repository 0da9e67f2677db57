"""Decoding heatmaps on one core beside TransPose."""

from benchmarks import peers
from benchmarks.harness import Case, Rival, one_core

PEOPLE, BATCH = 512, 32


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


CASES = [Case("pose/decoding", our_decoding, [Rival("TransPose", peer_decoding, 5, "TransPose")])]
