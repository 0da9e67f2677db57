"""The trainings that a GPU report times, the most important first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks import files, peers, plain, training
from benchmarks.harness import Rival

# Well beyond the batches that the loader reads ahead while the net compiles.
TIMED_STEPS = 100


@dataclass(frozen=True)
class Training:
    """Each side takes a ``Meter`` of this ``size``. The first rival at hand is used."""

    name: str
    size: tuple[int, int]
    prepare: Callable | None
    ours: Callable
    rivals: list[Rival]


def write_walks(scratch, copies):
    """Each sequence under further views, so that an epoch is not over in four steps."""
    files.write_silhouettes(scratch)
    for pickle in list(scratch.glob("gait/pickles/*/*/*/*.pkl")):
        for copy in range(copies):
            (folder := pickle.parent.with_name(f"{pickle.stem}-{copy}")).mkdir()
            (folder / pickle.name).hardlink_to(pickle)


def trainings(tiny):
    """With ``tiny``, the same programs take one small step each, uncompiled."""
    few, many = (20, 200) if tiny else (files.FACE_CLASSES, 2_000_000)
    frames, per_subject = (2, 2) if tiny else (30, 16)
    write_coco = partial(files.write_coco, per_photo=1 if tiny else 70)

    arcface = partial(training.arcface, "ms1mv3_r50", "r50")
    gaitbase = partial(training.opengait, "gaitbase/gaitbase_da_casiab.yaml")

    def case(name, batch, prepare, recipe, root, args, loop, peer=None):
        args = [*args, *["--model.compile=false"] * tiny]
        ours = partial(training.ours, recipe, root, batch, args)
        rivals = [Rival("plain loop", loop)]
        if peer:
            checkout, run = peer
            rivals.insert(0, Rival(checkout, partial(run, batch, True), checkout=checkout))
        return Training(name, (4, 1) if tiny else (batch, TIMED_STEPS), prepare, ours, rivals)

    return [
        case(
            f"IResNet-50, {few:,} identities",
            128,
            partial(files.write_identities, count=few),
            "face/ms1mv3_r50",
            "identities",
            training.FACE,
            partial(plain.face, few, 1),
            (peers.ARCFACE, arcface),
        ),
        case(
            f"IResNet-50, a tenth of {many:,} identities",
            128,
            None,
            "face/ms1mv3_r50",
            "",
            ["--data.val_pairs=[]", f"--data.root=:noise:{many}", "--model.sample_rate=0.1"],
            partial(plain.face, many, 0.1),
            (peers.ARCFACE, partial(arcface, rec="synthetic", num_classes=many, sample_rate=0.1)),
        ),
        case(
            "GaitBase",
            128,
            partial(write_walks, copies=1 if tiny else 13),
            "gait/casia_b_gaitbase",
            "gait/pickles",
            [
                *training.GAIT,
                f"--data.frames={frames}",
                f"--data.sequences_per_subject={per_subject}",
            ],
            partial(plain.gait, frames, per_subject),
            ("OpenGait", partial(gaitbase, per_subject=per_subject)),
        ),
        case(
            "TransPose-R-A3",
            28,
            write_coco,
            "pose/coco_transpose_r_a3",
            "coco",
            training.POSE,
            partial(plain.pose, "TransPoseR"),
            ("TransPose", partial(training.pose, "TransPose")),
        ),
        case(
            "HRNet-W32",
            128,
            write_coco,
            "pose/coco_hrnet_w32",
            "coco",
            training.POSE,
            partial(plain.pose, "HRNet"),
            ("HRNet", partial(training.pose, "HRNet")),
        ),
    ]
