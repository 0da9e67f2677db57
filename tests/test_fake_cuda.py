"""A step mixes no devices, makes no float64 and never has the host wait. No GPU is needed."""

import json
import sys
from pathlib import Path

import pytest
import torch

from tests.recipes import on_tiny_data, shipped_configs
from tests.support import finish, start

# More than one of the head's chunks, and with sampling more centres than a batch has faces.
IDENTITIES = 40_000
FAULTS = {
    "a CPU tensor": ("DeviceMismatch", lambda x: x + torch.ones(x.shape[-1])),
    "a CPU generator": ("mixes", lambda x: x.clone().uniform_(generator=torch.Generator())),
    "float64": ("float64", lambda x: x.double().float()),
    "item": ("waits for a value", lambda x: x * x.max().item()),
    "a mask": ("DynamicOutputShape", lambda x: x * x[x > 0].mean()),
    "a download": ("waits for a copy", lambda x: (x.cpu(), x)[1]),
    "an upload": ("waits for a copy", lambda x: x * torch.tensor([1.0], device=x.device)),
    "a list index": ("waits for a copy", lambda x: x[:, [2, 1, 0]]),
}


class Planted(torch.nn.Module):
    def __init__(self, fault: str):
        super().__init__()
        self.fault = fault

    def forward(self, pixels):
        return FAULTS[self.fault][1](pixels)


def config_of(name, tiny):
    task = name.partition("/")[0]
    return on_tiny_data(name, tiny[task]) | ({"classes": IDENTITIES} if task == "face" else {})


def faults_of(configs):
    Path("configs.json").write_text(json.dumps(configs))
    print(finish(start([sys.executable, "-m", "tests.fake_cuda", "configs.json", "faults.json"])))
    return json.loads(Path("faults.json").read_text())


def parts_of(settings):
    """The classes that some settings name, and the arguments that they set, but for a net's."""
    if isinstance(settings, list):
        return set().union(*map(parts_of, settings))
    if not (isinstance(settings, dict) and "class_path" in settings):
        return set()
    kind, arguments = settings["class_path"], settings.get("init_args", {})
    # The check runs no optimiser.
    used = {key: value for key, value in arguments.items() if key not in ("optimizer", "schedule")}
    if "net" in used:
        used["net"] = {"class_path": used["net"]["class_path"]}
    return {kind, *(f"{kind}.{key}" for key in used)} | parts_of(list(used.values()))


def covering(configs):
    """A few of the configs that have all of their parts among them."""
    left = {name: parts_of([c["model"], c["data"]]) for name, c in configs.items()}
    while any(left.values()):
        name = max(left, key=lambda name: len(left[name]))
        yield name
        left = {other: parts - left[name] for other, parts in left.items()}


def test_every_part_of_a_shipped_config_is_clean_and_planted_faults_are_caught(tiny):
    shipped = {name: config_of(name, tiny) for name in shipped_configs()}
    configs = {name: shipped[name] for name in covering(shipped)}
    expected = {name: [] for name in configs}

    configs["few centres"] = config_of("face/demo", tiny) | {"classes": 6}
    configs["few centres"]["model"]["init_args"]["sample_rate"] = 0.5
    expected["few centres"] = ["waits for a value in face/losses.py"]

    for fault in FAULTS:
        configs[fault] = config = config_of("classification/demo", tiny)
        planted = {"class_path": f"{__name__}.Planted", "init_args": {"fault": fault}}
        config["data"]["init_args"]["augmentations"] = [planted]
        config["model"]["init_args"]["net"]["init_args"] = {"widths": [8], "depths": [1]}

    found = faults_of(configs)
    for fault, (sign, _) in FAULTS.items():
        assert sign in " ".join(found.pop(fault)), fault
    assert found == expected


@pytest.mark.slow
def test_the_other_shipped_configs_are_clean(tiny):
    shipped = {name: config_of(name, tiny) for name in shipped_configs()}
    others = sorted(shipped.keys() - covering(shipped))
    assert faults_of({name: shipped[name] for name in others}) == {name: [] for name in others}
