"""Scoring on one core, and the triplet loss, beside OpenGait. And starting on GREW's size."""

import pickle

from benchmarks import peers
from benchmarks.harness import Case, Rival, one_core

PROBES, GALLERY = 1000, 5369


def _scored_set():
    import torch

    one_core()
    torch.manual_seed(0)
    labels = torch.arange(PROBES + GALLERY) % PROBES
    return 0.2 * torch.randn(PROBES, 16, 256)[labels] + torch.randn(len(labels), 16, 256), labels


def our_scoring(meter):
    import numpy as np
    import torch

    from lit_tasks.gait import GaitRetrieval
    from lit_tasks.gait.evaluation.protocols import arrange, read_protocol

    embeddings, labels = _scored_set()
    keys = np.array([(str(label), "walk", str(n)) for n, label in enumerate(labels.tolist())])

    def score():
        probe_gallery, _ = arrange(
            read_protocol("gait3d"), keys, list(map("-".join, keys[:PROBES]))
        )
        metric = GaitRetrieval(probe_gallery)
        metric.update(
            *(x.to(peers.device()) for x in (embeddings, labels, torch.arange(len(labels))))
        )
        metric.compute()
        metric.reset()

    meter.start()
    return meter.time(score, repeats=1)


def peer_scoring(meter):
    peers.start_opengait(meter)
    from evaluation.metric import cuda_dist, evaluate_rank

    embeddings, labels = _scored_set()
    features, labels = embeddings.mT.contiguous().numpy(), labels.numpy()

    def score():
        distances = cuda_dist(features[:PROBES], features[PROBES:]).cpu().numpy()
        evaluate_rank(distances, labels[:PROBES], labels[PROBES:])

    meter.start()
    return meter.time(score, repeats=1)


def _time_triplet(meter, loss_of, shape):
    import torch

    embeddings, labels = (
        (0.05 * torch.randn(shape, device=peers.device())).requires_grad_(),
        torch.arange(512, device=peers.device()) // 16,
    )
    meter.start()
    return meter.time(lambda: torch.autograd.grad(loss_of(embeddings, labels).mean(), embeddings))


def our_triplet(meter):
    from lit_tasks.gait import batch_all_triplet

    return _time_triplet(meter, batch_all_triplet, (512, 62, 256))


def peer_triplet(meter):
    peers.start_opengait(meter)
    from modeling.losses.triplet import TripletLoss

    loss = TripletLoss(0.2)
    return _time_triplet(meter, lambda x, y: loss(embeddings=x, labels=y)[0], (512, 256, 62))


def write_large_tree(scratch):
    """128,000 tiny pickles, and our index of them."""
    import numpy as np

    from lit_tasks.gait.formats.layout import open_sequences

    frames = pickle.dumps(np.full((1, 8, 8), 255, np.uint8))
    for number in range(128_000):
        folder = scratch / f"grew/{number // 5:05d}/{number % 5:02d}/{number}"
        folder.mkdir(parents=True)
        (folder / "frames.pkl").write_bytes(frames)
    open_sequences(scratch / "grew", 8)


def open_indexed_tree(meter):
    """From nothing to the first batch, with the validation split arranged."""
    from lit_tasks.gait import GaitDataModule

    def start():
        data = GaitDataModule(meter.scratch / "grew", frame_size=8, batch_size=128)
        data.setup("fit")
        next(iter(data.train_dataloader()))

    meter.start()
    return meter.time(start, repeats=1)


CASES = [
    Case("gait/scoring", our_scoring, [Rival("OpenGait", peer_scoring, 5, "OpenGait")]),
    Case("gait/triplet", our_triplet, [Rival("OpenGait", peer_triplet, 3, "OpenGait")]),
    Case("gait/open-128k-sequences", open_indexed_tree, prepare=write_large_tree),
]
