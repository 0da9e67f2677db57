import torch

from lit_tasks.gait import GaitBase, GaitRecognition


def test_sizes_are_opengaits():
    module = GaitRecognition(GaitBase(), num_classes=74)
    assert sum(parameter.numel() for parameter in module.net.backbone.parameters()) == 4_896_960
    assert round(sum(parameter.numel() for parameter in module.parameters()) / 1e6, 2) == 7.31


def test_an_embedding_ignores_padding_batch_mates_and_frame_order():
    net = GaitBase(width=4, parts=4, embedding_size=8).eval()
    clips, lengths = torch.rand(3, 200, 16, 12), torch.tensor([200, 1, 90])
    together = net(clips, lengths)
    for clip, length, embedding in zip(clips, lengths, together, strict=True):
        torch.testing.assert_close(net(clip[None, :length].flip(1))[0], embedding)
