"""Run by torchrun: the head in a module of the user's, under plain DDP, against one process."""

import copy
import itertools

import torch
import torch.distributed as dist
from torch import nn

from lit_tasks.face import AdaFace, Margin, MarginSoftmax, row_wise


class Own(nn.Module):
    def __init__(self, *head_arguments):
        super().__init__()
        self.net, self.classifier = nn.Linear(5, 8), MarginSoftmax(8, *head_arguments)

    def forward(self, inputs, labels):
        return self.classifier(self.net(inputs), labels)


def split(module):
    module.classifier.split(module)
    return nn.parallel.DistributedDataParallel(module)


def sample_as(whole, part):
    """Make the one-process head use the rows that the ranks drew."""
    drawn = [None] * 3
    dist.all_gather_object(drawn, part.centres.grad.indices()[0] + part.shard.rows.start)
    assert len(torch.cat(drawn)) <= part.shard.total * part.sample_rate + 12
    whole._sample = lambda places: torch.cat(drawn)


def check_equal_training(classes, margin, rate, sub_centres):
    torch.manual_seed(0)
    whole = Own(classes, margin, rate, sub_centres, 0.5)
    part = copy.deepcopy(whole)
    wrapped, own = split(part), slice(4 * dist.get_rank(), 4 * dist.get_rank() + 4)
    optimizers = [row_wise(torch.optim.SGD(m.parameters(), 1e-3, 0.9)) for m in (whole, part)]
    for inputs, labels in zip(torch.randn(3, 12, 5), torch.randint(classes, (3, 12)), strict=True):
        ours = wrapped(inputs[own], labels[own])
        ours[0].backward()
        if part.classifier.sample_rate < 1:
            sample_as(whole.classifier, part.classifier)
        results = whole(inputs, labels), ours
        results[0][0].backward()
        # A head too small to split gives each rank the loss of its own batch.
        mean = torch.stack(results[1]).detach() / 3
        dist.all_reduce(mean)
        torch.testing.assert_close(mean, torch.stack(results[0]), atol=1e-4, rtol=1e-4)
        norms = [m.classifier.clip_grad_norm_(m.parameters(), 5) for m in (whole, part)]
        torch.testing.assert_close(*norms, atol=1e-3, rtol=1e-4)
        expected = part.classifier.shard.cut(whole.classifier.centres.grad.to_dense())
        torch.testing.assert_close(
            [part.classifier.centres.grad.to_dense(), part.net.weight.grad],
            [expected, whole.net.weight.grad],
            atol=1e-3,
            rtol=1e-3,
        )
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    part.classifier.join(torch.device("cpu"))
    torch.testing.assert_close(part.state_dict(), whole.state_dict())


def check_overflow_is_shared():
    """Only the last rank's centres overflow, and the net is frozen."""
    head = MarginSoftmax(8, 9, Margin(m2=0))
    embeddings = torch.ones(4, 8)
    head.centres.data = -torch.ones(9, 8)
    head.centres.data[8] = 1e-3
    head.split(head)
    optimizer, scaler = torch.optim.SGD(head.parameters(), 1), torch.amp.GradScaler("cpu", 1024)
    start = head.centres.detach().clone()
    with torch.autocast("cpu", torch.float16):
        scaler.scale(head(embeddings, torch.zeros(4).long())[0]).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 512
    assert torch.equal(head.centres, start)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for classes, margin, rate in itertools.product((4, 11, 200), (Margin, AdaFace), (1, 0.5)):
        check_equal_training(classes, margin(), rate, sub_centres=1 + classes % 2)
    check_equal_training(2, Margin(), 1, sub_centres=1)
    check_overflow_is_shared()
    # A gloo thread that outlives the interpreter aborts the process.
    dist.destroy_process_group()
    print("checked")
