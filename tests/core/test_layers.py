import pytest
import timm
import torch

from lit_tasks.classification import TimmNet
from lit_tasks.face import IResNet
from lit_tasks.gait import GaitBase
from lit_tasks.pose import DeconvNet


def step(net, pixels):
    """The bytes that forward keeps for backward, and the gradients."""
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.nbytes) or t, lambda t: t
    ):
        outputs = net(pixels)
    outputs.flatten().cumsum(0).sin().sum().backward()
    return sum(kept), [p.grad for p in net.parameters() if p.requires_grad]


@pytest.mark.parametrize(
    "make",
    [
        lambda flag: IResNet(18, 4, 32, 8, checkpoint_activations=flag),
        lambda flag: GaitBase(4, parts=4, embedding_size=8, checkpoint_activations=flag),
        lambda flag: DeconvNet("test_resnet", deconv_widths=[4], checkpoint_activations=flag),
    ],
    ids=["IResNet", "GaitBase", "DeconvNet"],
)
def test_activation_checkpointing_saves_memory_and_changes_nothing(make):
    pixels, plain, saving = torch.rand(8, 3, 32, 32), make(False), make(True)
    saving.load_state_dict(plain.state_dict())
    (plain_bytes, plain_gradients), (saving_bytes, gradients) = (
        step(plain, pixels),
        step(saving, pixels),
    )
    assert saving_bytes < 0.75 * plain_bytes
    torch.testing.assert_close(gradients, plain_gradients)
    for name, statistic in plain.named_buffers():
        if "running" in name:
            torch.testing.assert_close(saving.get_buffer(name), statistic)


def test_short_attention_in_bf16_on_a_cpu_is_plain_and_gives_timms_result():
    ours, theirs = TimmNet("test_vit"), timm.create_model("test_vit")
    theirs.load_state_dict(ours.model.state_dict())
    pixels, attention = torch.randn(2, 3, 160, 160), ours.model.blocks[0].attn
    with torch.autocast("cpu"):
        torch.testing.assert_close(ours(pixels).float(), theirs(pixels).float(), atol=0.02, rtol=0)
    assert not attention.fused_attn
    assert torch.equal(ours(pixels), theirs(pixels))
