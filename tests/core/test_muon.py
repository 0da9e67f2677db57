import copy

import torch
from torch import nn

from lit_tasks.core import Muon


def test_a_filter_turns_by_its_rate_towards_the_gradients_orthogonal_factor():
    torch.manual_seed(0)
    weight = nn.Parameter(7 * torch.randn(16, 32, 3, 3).to(memory_format=torch.channels_last))
    left, _, right = torch.linalg.svd(torch.randn(16, 288), full_matrices=False)
    # The gradient's strongest direction is ten times its weakest.
    weight.grad = (left * torch.logspace(0, -1, 16) @ right).view(weight.shape)
    before = weight.detach().clone()
    Muon([weight], lr=0.01, filter_lr_scale=2).step()
    step = (before - weight.detach()).flatten(1)
    torch.testing.assert_close(weight.norm(), before.norm())
    assert 0.015 < step.norm() / before.norm() < 0.022
    assert torch.cosine_similarity(step.flatten(), (left @ right).flatten(), 0) > 0.97


def test_everything_but_wide_filters_follows_torchs_adamw():
    ours = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Flatten(), nn.Linear(64, 32))
    theirs, options = copy.deepcopy(ours), {"lr": 0.01, "betas": (0.8, 0.9), "weight_decay": 0.1}
    batches = torch.randn(4, 5, 3, 4, 4)
    for net, kind in ((ours, Muon), (theirs, torch.optim.AdamW)):
        optimizer = kind(net.parameters(), **options)
        for batch in batches:
            optimizer.zero_grad()
            net(batch).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_run_resumes_from_the_state_dict():
    def trained(interrupted):
        torch.manual_seed(0)
        net = nn.Conv2d(16, 16, 3)
        optimizer = Muon(net.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            net(torch.randn(2, 16, 3, 3)).square().mean().backward()
            optimizer.step()
            if interrupted:
                state, optimizer = optimizer.state_dict(), Muon(net.parameters())
                optimizer.load_state_dict(state)
        return net.state_dict()

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)
