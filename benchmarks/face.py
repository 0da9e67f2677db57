"""A step of the face head (forward, backward, SGD update; 512-d, fp32) beside PartialFC_V2.

Also, alone: starting on a pack of MS1MV3's size, and scoring lists of IJB-C's size.
"""

from functools import partial

from benchmarks import peers
from benchmarks.harness import Case, Rival

SIZE = 512
SGD = {"lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4}


def _time_steps(meter, loss_of, optimizer, classes, batch):
    import torch

    def step():
        embeddings = torch.randn(batch, SIZE, requires_grad=True, device=peers.device())
        loss_of(embeddings, torch.randint(classes, (batch,), device=peers.device())).backward()
        optimizer.step()
        optimizer.zero_grad()

    return meter.time(step)


def our_head(classes, rate, batch, meter):
    """With the optimiser that ``FaceRecognition`` makes, and the command's reuse of memory."""
    import torch

    from lit_tasks.core.optim.optimizers import fuse
    from lit_tasks.face import FaceRecognition, Margin
    from lit_tasks.runs.hardware import keep_freed_memory

    keep_freed_memory()
    meter.start()
    module = FaceRecognition(
        torch.nn.Identity(),
        classes,
        Margin(straight_through=True),
        optimizer=lambda groups, lr: torch.optim.SGD(groups, **SGD),
        sample_rate=rate,
    ).to(peers.device())
    optimizer = module.make_optimizer([{"params": module.parameters()}], SGD["lr"])
    fuse(optimizer, module.device)
    return _time_steps(meter, lambda *inputs: module.head(*inputs)[0], optimizer, classes, batch)


def peer_head(classes, rate, batch, meter):
    import torch

    peers.start_arcface(meter)
    from losses import CombinedMarginLoss
    from partial_fc_v2 import PartialFC_V2

    meter.start()
    head = PartialFC_V2(CombinedMarginLoss(64, 1.0, 0.5, 0.0), SIZE, classes, rate).cuda()
    return _time_steps(meter, head, torch.optim.SGD(head.parameters(), **SGD), classes, batch)


def write_large_pack(scratch):
    """Five million copies of one tiny image, and our index of them."""
    import numpy as np

    from lit_tasks.core.io.images import encode_image
    from lit_tasks.face.formats.layout import open_identities

    count, image = 5_000_000, encode_image(np.zeros((1, 1, 3), np.uint8), ".png")
    words = np.zeros((count, 8 + -(-len(image) // 4)), np.uint32)
    words[:, :2] = 0xCED7230A, 24 + len(image)
    words[:, 3] = (np.arange(count) // 54).astype(np.float32).view(np.uint32)
    words.view(np.uint8)[:, 32 : 32 + len(image)] = np.frombuffer(image, np.uint8)
    words.tofile(scratch / "train.rec")
    lines = (f"{key}\t{key * words.strides[0]}\n" for key in range(count))
    (scratch / "train.idx").write_text("".join(lines))
    open_identities(scratch)


def open_indexed_pack(meter):
    """From nothing to the first shuffled batch."""
    from lit_tasks.face import FaceDataModule

    meter.start()
    return meter.time(lambda: next(iter(FaceDataModule(meter.scratch).train_dataloader())))


def write_ijbc_lists(scratch):
    import numpy as np

    images, templates, pairs, rng = 469_375, 23_124, 15_658_489, np.random.default_rng(0)
    columns = rng.integers(3531, size=pairs), rng.integers(templates, size=pairs)
    rows = zip(*(c.tolist() for c in (*columns, 1 * (rng.random(pairs) < 0.00125))), strict=True)
    lists = {
        "face_tid_mid": (f"{i}.jpg {i % templates} {i % 7}\n" for i in range(images)),
        "name_5pts_score": (f"{i}.jpg{' 1.5' * 11}\n" for i in range(images)),
        "template_pair_label": (f"{a} {b} {same}\n" for a, b, same in rows),
    }
    (scratch / "meta").mkdir()
    for name, lines in lists.items():
        with (scratch / f"meta/ijbc_{name}.txt").open("w") as file:
            file.writelines(lines)


def score_ijbc(meter):
    """Everything but loading and embedding the images."""
    import torch

    from lit_tasks.face import PairVerification
    from lit_tasks.face.formats.ijb import read_ijb

    def score():
        pairs = read_ijb(meter.scratch).pairs
        metric, batch = PairVerification({"ijbc": pairs}), torch.randn(509, SIZE)
        for ids in torch.arange(pairs.num_images).split(len(batch)):
            metric.update(batch[: len(ids)].clone(), ids)
        metric.compute()
        metric.reset()

    meter.start()
    return meter.time(score, repeats=1)


CASES = [
    Case(
        f"face/head-batch{batch}-classes{classes}",
        partial(our_head, classes, rate, batch),
        [
            Rival(
                "PartialFC_V2",
                partial(peer_head, classes, rate, batch),
                3 if batch == 128 else None,
                peers.ARCFACE,
            )
        ],
    )
    for batch in (128, 1024)
    for classes, rate in ((360_232, 1.0), (1_000_000, 0.1))
]
CASES += [
    Case("face/open-5m-images", open_indexed_pack, prepare=write_large_pack),
    Case("face/ijbc-scores", score_ijbc, prepare=write_ijbc_lists),
]
