"""From files on disk to written answers: our int8 export beside each peer as it ships.

Both sides have the same untrained net, loaded before the clock starts. Times are for each input.
"""

import pickle
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import files, peers
from benchmarks.harness import Case, Rival

# Inputs of a folder, and of a run that takes them one at a time. Pose has three people a photo.
COUNTS = {"iresnet50": (96, 16), "mobilefacenet": (384, 64), "resnet18": (384, 48)}
COUNTS |= {"hrnet": (files.SCORED_PEOPLE // files.PER_PHOTO, 4), "gaitbase": (12, 2)}
PEOPLE = "coco/annotations/person_keypoints_val2017.json"


def folder_of(net, alone, scratch):
    return scratch / "inference" / net / ("alone" if alone else "folder")


def model_of(net, scratch, kind="int8.onnx"):
    return scratch / "inference" / net / kind


def _write_inputs(net, scratch, name, content):
    """``content`` makes the bytes of an input from its number, and ``name`` is a pattern."""
    for alone, count in enumerate(COUNTS[net]):
        for number in range(count):
            path = folder_of(net, alone, scratch) / name.format(number + 1)
            files.write(path, content(number))


def _export(net, module, scratch, **options):
    """An untrained net's answers mean nothing, so any number of them may change."""
    import torch

    from lit_tasks.core.nn.layers import batch_norms
    from lit_tasks.inference import export, quantizing

    # Without statistics, the activations of a deep net overflow.
    for norm in batch_norms(module):
        norm.momentum = 1
    with torch.no_grad():
        module.train()(module.example_pixels(4))
    quantizing.MOST_IMAGES = quantizing.MOST_SEQUENCES = quantizing.FEWEST
    images = folder_of(net, False, scratch)
    export(module, model_of(net, scratch), int8=images, max_changed=1, **options)


def write_face(net, scratch):
    """insightface does no flip test, so ours has none."""
    from lit_tasks import face, inference

    rng = np.random.default_rng(0)
    _write_inputs(net, scratch, "{}.jpg", lambda _: files.jpeg(rng, 112, 112))
    layers = face.IResNet(50) if net == "iresnet50" else face.MobileFaceNet()
    module = face.FaceRecognition(layers, 2, flip="none")
    module.preprocessing = {"size": (112, 112), "align": False}
    _export(net, module, scratch)
    inference.export(module, model_of(net, scratch, "bare.onnx"), bare=True)


def write_classifier(net, scratch):
    import torch

    from lit_tasks.classification import ImageClassification, TimmNet

    rng = np.random.default_rng(0)
    photos = [files.jpeg(rng, 375, 500) for _ in range(32)]
    _write_inputs(net, scratch, "0/{}.jpg", lambda number: photos[number % len(photos)])
    module = ImageClassification(TimmNet(net), 1000)
    module.preprocessing = {"size": (224, 224), "channels": 3, "eval_crop": 0.95}
    _export(net, module, scratch)
    torch.save(module.net.model.state_dict(), model_of(net, scratch, "weights.pth"))


def write_pose(net, scratch):
    from lit_tasks import pose

    files.write_coco(scratch)
    photos = sorted((scratch / "coco/images/val2017").iterdir())
    _write_inputs(net, scratch, "{:012d}.jpg", lambda number: photos[number].read_bytes())
    module = pose.PoseEstimation(pose.HRNet(32), 17, codec=pose.HRNetCodec(), flip_test=True)
    data = pose.PoseDataModule(scratch / "coco", image_size=(256, 192), convention="hrnet")
    module.preprocessing = dict(data.preprocessing)
    _export(net, module, scratch, boxes=scratch / PEOPLE)


def write_gait(net, scratch):
    """Pickles that are aligned already, as OpenGait takes them."""
    from lit_tasks import gait

    rng = np.random.default_rng(0)
    _write_inputs(net, scratch, "001/nm-01/{:03d}/a.pkl", lambda _: files.silhouettes(rng))
    module = gait.GaitRecognition(gait.GaitBase(), 2)
    module.preprocessing = {"frame_size": 64, "cleans_pickles": False}
    _export(net, module, scratch)


def _each(meter, work, net, alone):
    """One pass over a folder. Single inputs are timed in a second pass, as a server is warm."""
    meter.start()
    timing = meter.time(work, repeats=1, warm_up=alone)
    return timing | {"seconds": timing["seconds"] / COUNTS[net][alone]}


def ours(net, alone, meter):
    import torch

    from lit_tasks.inference import load_predictor
    from lit_tasks.runs.hardware import keep_freed_memory

    options = {"boxes": meter.scratch / PEOPLE} if net == "hrnet" else {}
    model = load_predictor(model_of(net, meter.scratch), accelerator="cpu", **options)
    folder = folder_of(net, alone, meter.scratch)
    if not alone:
        # The first batch loads the model once more, for threads that each take their own images.
        model.module.infer(model.module.example_pixels(2 * torch.get_num_threads()))
        # As the command does, but not a program of the user's.
        keep_freed_memory()
        work = partial(model.run, folder, Path("out"), model.fabric, overlays=False)
        return _each(meter, work, net, alone)
    paths = sorted(folder.rglob("*.*"))

    def one_by_one():
        Path("answers.pkl").write_bytes(pickle.dumps([model(path) for path in paths]))

    return _each(meter, one_by_one, net, alone)


def insightface(net, alone, meter):
    """It has no program for a folder, so this is the plain loop round its ``get_feat``."""
    import cv2

    sys.path.insert(0, str(meter.peers / peers.INSIGHTFACE))
    from insightface.model_zoo import get_model

    model = get_model(str(model_of(net, meter.scratch, "bare.onnx")))
    model.prepare(ctx_id=-1)
    paths, size = sorted(folder_of(net, alone, meter.scratch).iterdir()), 1 if alone else 16

    def embed():
        batches = (paths[first : first + size] for first in range(0, len(paths), size))
        found = [model.get_feat([cv2.imread(str(path)) for path in batch]) for batch in batches]
        np.save("embeddings.npy", np.concatenate(found))

    return _each(meter, embed, net, alone)


def timm(net, alone, meter):
    """Its ``inference.py``, timed from when it starts its loader."""
    from torch.utils.data import DataLoader

    if alone:
        # It asks to keep its workers even when it has none, which torch refuses.
        build = DataLoader.__init__
        DataLoader.__init__ = lambda *args, persistent_workers, **rest: build(*args, **rest)
    starts, plain = [], DataLoader.__iter__
    DataLoader.__iter__ = lambda loader: starts.append(time.perf_counter()) or plain(loader)
    args = [f"--data-dir={folder_of(net, alone, meter.scratch)}", f"--model={net}", "--device=cpu"]
    args += [f"--checkpoint={model_of(net, meter.scratch, 'weights.pth')}", "--topk=5"]
    args += ["--no-console-results", *["--batch-size=1", "--workers=0"] * alone]
    program = peers.script(meter.peers / peers.TIMM / "inference.py", *args)
    meter.start()
    for _ in range(1 + alone):
        program()
    return meter.timing((time.perf_counter() - starts[-1]) / COUNTS[net][alone])


def hrnet(net, alone, meter):
    """What its ``test.py`` calls, up to the file of results and without scoring them."""
    import torch

    from benchmarks.loading import peer_people

    config = peers.start_pose(meter, "HRNet")
    from core.function import validate
    from core.loss import JointsMSELoss
    from models.pose_hrnet import get_pose_net

    model = torch.nn.DataParallel(get_pose_net(config, is_train=False)).cuda()
    people = peer_people(config, "val2017")
    people.db = people.db[: COUNTS[net][alone] * files.PER_PHOTO]
    people._do_python_keypoint_eval = lambda *_: [("AP", 0)]
    size, workers = (files.PER_PHOTO, 0) if alone else (32, peers.workers())
    loader = torch.utils.data.DataLoader(people, size, num_workers=workers)
    work = partial(validate, config, loader, people, model, JointsMSELoss(True), ".", ".")
    return _each(meter, work, net, alone)


def opengait(net, alone, meter):
    """What its test phase calls for the embeddings, without scoring them."""
    import torch

    peers.start_opengait(meter)
    from modeling.models import Baseline
    from utils import config_loader, get_msg_mgr

    get_msg_mgr().init_logger(".", False)
    config = config_loader(peers.opengait_config(meter, "gaitbase/gaitbase_da_casiab.yaml"))
    Path("partition.json").write_text('{"TRAIN_SET": [], "TEST_SET": ["001"]}')
    config["data_cfg"]["dataset_root"] = str(folder_of(net, alone, meter.scratch))
    config["data_cfg"]["dataset_partition"] = "partition.json"
    config["data_cfg"] |= {"num_workers": 0} if alone else {}
    model = Baseline(config, training=False)

    @torch.no_grad()
    def embed():
        np.save("embeddings.npy", model.inference(0)["embeddings"])

    return _each(meter, embed, net, alone)


def cases(net, write, peer, checkout):
    prepare = partial(write, net)
    return [
        Case(
            f"inference/{net}, {work}",
            partial(ours, net, alone),
            [Rival("as it ships", partial(peer, net, alone), target, checkout)],
            prepare,
        )
        for alone, work, target in ((False, "a folder", 3), (True, "one at a time", 2))
    ]


CASES = [
    *cases("iresnet50", write_face, insightface, peers.INSIGHTFACE),
    *cases("mobilefacenet", write_face, insightface, peers.INSIGHTFACE),
    *cases("resnet18", write_classifier, timm, peers.TIMM),
    *cases("hrnet", write_pose, hrnet, "HRNet"),
    *cases("gaitbase", write_gait, opengait, "OpenGait"),
]
