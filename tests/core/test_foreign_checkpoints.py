import argparse
import collections
import enum
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.fabric.utilities.data import AttributeDict
from torch import nn

from lit_tasks.cli import main
from lit_tasks.core.checkpoint.format import read_checkpoint
from lit_tasks.core.checkpoint.weights import load_weights, with_prefix
from lit_tasks.core.errors import InputError
from lit_tasks.inference import load
from tests.support import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore:Detected pickle protocol")


class Mode(enum.Enum):
    FAST = 1


class History:
    def __init__(self):
        self.losses = np.arange(3.0)
        self.recent = collections.deque([np.float32(1)])
        self.by_mode = collections.defaultdict(list, {Mode.FAST: [Path("a"), {1}, b"\xff"]})


def make_net():
    net = nn.ModuleDict(
        {"conv": nn.Conv2d(2, 3, 2), "bn": nn.BatchNorm2d(3), "fc": nn.Linear(3, 2)}
    )
    net.register_buffer("grid", torch.ones(2), persistent=False)
    return net.to(memory_format=torch.channels_last)


def named(prefix, net):
    return net.state_dict(prefix=prefix)


def optimizer_state(net):
    optimizer = torch.optim.AdamW(net.parameters(), lr=0)
    sum(parameter.sum() for parameter in net.parameters()).backward()
    optimizer.step()
    return optimizer.state_dict()


ARGS = argparse.Namespace(model="net", lr=np.float64(0.1))
TRAINERS = {
    "timm": lambda net, other: {
        "state_dict": other.state_dict(),
        "optimizer": optimizer_state(other),
        "args": ARGS,
        "state_dict_ema": named("module.", net),
    },
    "hrnet": lambda net, other: {
        "model": "pose_hrnet",
        "state_dict": named("module.", other),
        "best_state_dict": net.state_dict(),
        "perf": np.float64(0.7),
    },
    "arcface_torch": lambda net, other: {
        "state_dict_softmax_fc": {"weight": torch.ones(9, 3)},
        "state_dict_backbone": net.state_dict(),
        "state_optimizer": optimizer_state(net),
    },
    "torchvision": lambda net, other: {
        "model": other.state_dict(),
        "model_ema": {"n_averaged": torch.tensor(3)} | named("module.", net),
        "args": ARGS,
    },
    "mmpose": lambda net, other: {
        "meta": {"dataset_meta": {"sigmas": np.ones(3), "names": np.array(["a"], object)}},
        "message_hub": {"log_scalars": {"loss": History()}, "runtime_info": {"x": torch.ones(1)}},
        "state_dict": {
            f"{'head' if key.startswith('fc') else 'backbone'}.{key}": value
            for key, value in net.state_dict().items()
        },
        "ema_state_dict": named("module.", other),
    },
    "lightning": lambda net, other: {
        "state_dict": named("model._orig_mod.net.", net) | {"criterion.weight": torch.ones(2)},
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(1.0)}},
        "optimizer_states": [optimizer_state(net)],
        "hyper_parameters": AttributeDict(backbone=other, mode=Mode.FAST),
    },
    "same names": lambda net, other: named("net.", net) | {"loss_fn.weight": torch.ones(2)},
    "own head": lambda net, other: named("model.", net) | {"head.kernel": torch.ones(2)},
    "wrappers": lambda net, other: {
        f"_orig_mod.module._orig_mod.{key.replace('.', '.module.')}": value
        for key, value in net.state_dict().items()
    },
    "own names": lambda net, other: {
        "best": torch.tensor(0.5),
        "adam": optimizer_state(net),
        "model_ema": None,
        "run": {"learner": net.state_dict(keep_vars=True), "history": History()},
    },
    "whole": lambda net, other: nn.DataParallel(net),
}


def loaded(path):
    module = nn.ModuleDict({"net": make_net()})
    load_weights(module, with_prefix(read_checkpoint(path).weights, module), path)
    return module["net"].state_dict()


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(("zipped", "protocol"), [(True, 2), (True, 5), (False, 2), (False, 4)])
def test_the_weights_are_found_in_what_a_trainer_saved(trainer, zipped, protocol):
    net = make_net()
    content = TRAINERS[trainer](net, make_net())
    torch.save(content, "a.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_identical(dict(loaded("a.pth")), dict(net.state_dict()))


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_keep_their_types_and_views_and_a_cut_file_is_refused(zipped):
    table = torch.arange(24).view(4, 6)
    weights = {"part": table[1:, 2::2], "turned": table.T, "none": torch.ones(0, 2)}
    weights |= {str(kind): table.to(kind) for kind in (torch.bfloat16, torch.half, torch.bool)}
    torch.save({"model": weights, "args": ARGS}, "a.pt", _use_new_zipfile_serialization=zipped)
    assert_identical(read_checkpoint("a.pt").weights, weights)
    Path("cut.pt").write_bytes(Path("a.pt").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"cut\.pt is damaged"):
        read_checkpoint("cut.pt")


def test_two_nets_are_refused_until_one_is_chosen():
    student, teacher = make_net(), make_net()
    torch.save({"student": student.state_dict(), "teacher": teacher.state_dict()}, "apart.pt")
    torch.save({"state_dict": named("student.", student) | named("teacher.", teacher)}, "joint.pt")
    for name in ("apart.pt", "joint.pt"):
        with pytest.raises(InputError, match=r"#(student|teacher)"):
            loaded(name)
        assert_identical(dict(loaded(f"{name}#teacher")), dict(teacher.state_dict()))
    with pytest.raises(InputError, match="no weights called pupil"):
        loaded("joint.pt#pupil")


def test_a_layer_that_the_net_lacks_is_not_dropped():
    torch.save(named("model.", make_net()) | named("neck.", nn.Linear(2, 2)), "a.pt")
    with pytest.raises(InputError, match=r"does not fit.*neck"):
        loaded("a.pt")


def test_a_net_may_have_a_layer_called_module():
    nets = [nn.ModuleDict({"a": nn.ModuleDict({"module": nn.Linear(2, 2)})}) for _ in range(2)]
    torch.save(named("module.", nets[0]), "a.pt")
    load_weights(nets[1], with_prefix(read_checkpoint("a.pt").weights, nets[1]), "a.pt")
    assert_identical(*(dict(net.state_dict()) for net in nets))


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_in_a_file_is_called_or_imported(zipped, tmp_path, monkeypatch):
    Path("planted.py").write_text("class Settings: pass")
    monkeypatch.syspath_prepend(tmp_path)
    calls = [
        Call(os.mkdir, "ran"),
        Call(exec, "open('ran', 'w')"),
        Call(torch.storage._load_from_bytes, pickle.dumps(Call(os.mkdir, "ran"))),
        __import__("planted").Settings(),
    ]
    net = make_net()
    torch.save(
        {"args": calls, "net": net.state_dict()}, "a.pt", _use_new_zipfile_serialization=zipped
    )
    del sys.modules["planted"]
    assert_identical(dict(loaded("a.pt")), dict(net.state_dict()))
    assert not Path("ran").exists()
    assert "planted" not in sys.modules


def test_our_own_checkpoint_is_not_read_in_part():
    torch.save({"lit_tasks": {"format": 2}, "callbacks": {"Mine": History()}}, "a.ckpt")
    with pytest.raises(InputError, match="more than tensors and plain data"):
        read_checkpoint("a.ckpt")


def test_each_command_takes_a_trainers_file(new_run):
    run = new_run("face").fit()
    net = load(run.path()).net
    torch.save({"state_dict": named("model._orig_mod.", net), "args": ARGS}, "last.pth.tar")
    given = "last.pth.tar#state_dict"
    scoring, tuned = new_run("face", name="scoring"), new_run("face", name="tuned")
    main(scoring.command(f"--fine_tune.weights={given}", subcommand="validate"))
    assert scoring.metrics["val/accuracy"] == run.metrics["val/accuracy"]
    assert "Loaded" in tuned.fit(f"--fine_tune.weights={given}", "--trainer.max_steps=1").log
    described = ["--config=configs/face/demo.yaml", f"--ckpt_path={given}"]
    main(["export", *described, "--output=net.pt"])
    assert_identical(dict(torch.load("net.pt")), dict(net.state_dict()))
    for name, source in (("theirs", described), ("ours", [f"--ckpt_path={run.path()}"])):
        main(["predict", *source, f"--input={run.root / 'val'}", f"--output={name}"])
    assert np.array_equal(np.load("theirs/embeddings.npy"), np.load("ours/embeddings.npy"))
