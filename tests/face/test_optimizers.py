from functools import partial

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, RMSprop

from lit_tasks.core import InputError
from lit_tasks.core.optim.optimizers import fuse, skip_overflow_in_kernel
from lit_tasks.face import MarginSoftmax, row_wise
from lit_tasks.face.partial_fc import optimizers

OPTIMIZERS = [
    partial(SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
    partial(SGD, lr=0.1, momentum=0.9, nesterov=True),
    partial(SGD, lr=0.1, weight_decay=0.1),
    partial(AdamW, lr=0.1, weight_decay=0.1),
    partial(Adam, lr=0.1, weight_decay=0.1, amsgrad=True),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("fused", [False, True])
def test_rows_with_a_gradient_follow_torch_and_the_others_stand_still(make, fused, monkeypatch):
    monkeypatch.setattr(optimizers, "chunk_rows", lambda table: 2)
    table, dense = nn.Parameter(torch.randn(9, 4)), nn.Parameter(torch.randn(3))
    rows, start = torch.tensor([1, 2, 4, 7, 8]), table.detach().clone()
    expected = [nn.Parameter(start[rows]), nn.Parameter(dense.detach().clone())]
    ours, torchs = row_wise(make([table, dense])), make(expected)
    if fused:
        fuse(ours, table.device)
    for _ in range(4):
        for parameter in expected:
            parameter.grad = torch.randn_like(parameter)
        table.grad = torch.zeros(9, 4).index_copy(0, rows, expected[0].grad).to_sparse(1)
        dense.grad = expected[1].grad.clone()
        ours.step()
        torchs.step()
    torch.testing.assert_close(
        [table, dense], [start.index_copy(0, rows, expected[0]), expected[1]]
    )


@pytest.mark.parametrize("make", [OPTIMIZERS[0], OPTIMIZERS[3]])
@pytest.mark.parametrize("fused", [False, True])
def test_accumulation_scaling_clipping_and_a_skipped_step(make, fused):
    batches = [(torch.randn(6, 8), torch.randint(40, (6,))) for _ in range(2)]
    results = []
    for scaled in (False, True):
        torch.manual_seed(1)
        head = MarginSoftmax(8, 40, sample_rate=0.25)
        start, optimizer = head.centres.detach().clone(), row_wise(make(head.parameters()))
        scaler = torch.amp.GradScaler("cpu", enabled=scaled)
        if fused:
            fuse(optimizer, start.device)
        if scaled:
            scaler.scale(head(*batches[0])[0] * torch.inf).backward()
            skip_overflow_in_kernel(optimizer)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        torch.manual_seed(2)
        for batch in batches:
            scaler.scale(head(*batch)[0]).backward()
        assert torch.equal(head.centres, start)
        scaler.unscale_(optimizer)
        assert head.clip_grad_norm_(head.parameters(), 2) > 2
        assert head.centres.grad.to_dense().norm() == pytest.approx(2, rel=1e-4)
        skip_overflow_in_kernel(optimizer)
        scaler.step(optimizer)
        assert 10 < (head.centres != start).any(1).sum() <= 20
        results.append(head.centres)
    torch.testing.assert_close(*results)


def test_another_optimiser_is_refused():
    with pytest.raises(InputError, match="RMSprop"):
        row_wise(RMSprop(MarginSoftmax(2, 2).parameters()))
