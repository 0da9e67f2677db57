"""Each module under a stock Trainer, with a plain DataLoader."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lit_tasks.classification import ConvNet, ImageClassification
from lit_tasks.core import InputError
from lit_tasks.face import FaceRecognition, IResNet
from lit_tasks.gait import GaitBase, GaitRecognition
from lit_tasks.pose import DeconvNet, PoseEstimation
from tests.support import HEADLINES, TASKS, assert_identical, stock_trainer

OUTPUT_SHAPES = {"classification": (4,), "face": (16,), "gait": (4, 8), "pose": (3, 3)}


def small_module(task, **arguments):
    if task == "classification":
        return ImageClassification(ConvNet(widths=[8, 8], depths=[1, 1]), 4, **arguments)
    if task == "face":
        return FaceRecognition(IResNet(10, 4, 32, embedding_size=16), 4, **arguments)
    if task == "gait":
        return GaitRecognition(GaitBase(4, parts=4, embedding_size=8), 4, **arguments)
    return PoseEstimation(DeconvNet("test_resnet", stage=-2, deconv_widths=[8, 8]), 3, **arguments)


def plain_data(task):
    pixels, labels = torch.randint(256, (16, 3, 32, 32), dtype=torch.uint8), torch.arange(16) % 4
    if task == "pose":
        return pixels, torch.rand(16, 3, 2) * 31, torch.rand(16, 3) > 0.2
    return pixels, labels


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("dtype", ["uint8", "float"])
def test_it_trains_scores_and_reloads(task, dtype):
    pixels, *labels = plain_data(task)
    pixels = pixels if dtype == "uint8" else pixels / 255
    loader = DataLoader(TensorDataset(pixels, *labels), batch_size=16)
    module, trainer = small_module(task, lr=0.01), stock_trainer(max_epochs=15)
    before = sum(module.losses((pixels, *labels)).terms.values())
    trainer.fit(module, loader, loader)
    assert trainer.callback_metrics["train/loss"] < before
    (tested,) = trainer.test(module, loader, verbose=False)
    assert tested[f"test/{HEADLINES[task]}"] == module.scores[f"val/{HEADLINES[task]}"]
    (outputs,) = trainer.predict(module, loader)
    assert outputs.shape == (16, *OUTPUT_SHAPES[task])

    loaded = type(module).load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    with torch.no_grad():
        assert_identical(loaded.eval().predict_step(pixels), outputs)
    assert loaded.lr == 0.01


@pytest.mark.parametrize("task", TASKS)
def test_uint8_and_float_pixels_mean_the_same(task):
    module, pixels = small_module(task).eval(), plain_data(task)[0]
    torch.testing.assert_close(module(pixels), module(pixels / 255), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("scale", [lambda p: p / 127.5 - 1, lambda p: p.float()])
def test_other_pixel_values_are_refused_unless_normalisation_is_off(task, scale):
    pixels = scale(plain_data(task)[0])
    with pytest.raises(InputError, match="normalize=False"):
        small_module(task)(pixels)
    module = small_module(task, normalize=False).eval()
    assert_identical(module(pixels), module.net(pixels))


@pytest.mark.parametrize("task", TASKS)
def test_the_fast_path_is_the_default(task):
    module, trainer = small_module(task), stock_trainer(fast_dev_run=True)
    trainer.fit(module, DataLoader(TensorDataset(*plain_data(task)), batch_size=8))
    assert all(group["fused"] for group in trainer.optimizers[0].param_groups)
    filters = [parameter for parameter in module.parameters() if parameter.ndim == 4]
    assert all(weight.is_contiguous(memory_format=torch.channels_last) for weight in filters)
