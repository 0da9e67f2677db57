"""Training as a tutorial would write it: eager, with AMP and torch's default optimiser.

The nets are ours. The one batch is already on the device, so this side pays nothing for loading.
"""

from benchmarks import peers

SGD = {"lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4}


def _time(meter, loss_of, optimizer):
    import torch

    half, device = peers.half_type(), peers.device()
    scaler = torch.amp.GradScaler(device, enabled=half == torch.float16)
    torch.backends.cudnn.benchmark = True

    def train():
        while True:
            with torch.autocast(device, half, enabled=half is not None):
                loss = loss_of()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

    meter.start()
    return meter.time_steps(train, meter.size[1])


def face(classes, sample_rate, meter):
    """ArcFace, on a share of the centres."""
    import torch
    import torch.nn.functional as F

    from lit_tasks.face import IResNet

    batch, device = meter.size[0], peers.device()
    net, images = IResNet(50).to(device), torch.randn(batch, 3, 112, 112, device=device)
    centres = torch.nn.Parameter(0.01 * torch.randn(classes, 512, device=device))
    count = int(sample_rate * classes)
    labels = torch.randint(count, (batch, 1), device=device)

    def loss_of():
        used = centres
        if sample_rate < 1:
            used = centres[torch.randperm(classes, device=device)[:count]]
        cosines = F.linear(F.normalize(net(images)), F.normalize(used)).float()
        targets = (cosines.gather(1, labels).clamp(-0.999, 0.999).acos() + 0.5).cos()
        return F.cross_entropy(64 * cosines.scatter(1, labels, targets), labels[:, 0])

    return _time(meter, loss_of, torch.optim.SGD([*net.parameters(), centres], **SGD))


def pose(net_name, meter):
    import torch
    import torch.nn.functional as F

    import lit_tasks.pose

    batch, device = meter.size[0], peers.device()
    net = getattr(lit_tasks.pose, net_name)().to(device)
    crops = torch.randn(batch, 3, 256, 192, device=device)
    targets = torch.rand(batch, 17, 64, 48, device=device)
    optimizer = torch.optim.Adam(net.parameters(), 1e-4)
    return _time(meter, lambda: F.mse_loss(net(crops), targets), optimizer)


def gait(frames, per_subject, meter):
    """A loss over all triplets, and cross-entropy, for each part."""
    import torch

    from lit_tasks.gait import GaitBase
    from lit_tasks.gait.losses import PartClassifier

    batch, device = meter.size[0], peers.device()
    net = GaitBase().to(device)
    head = PartClassifier(*net.embedding_shape, num_classes=74).to(device)
    clips = torch.rand(batch, frames, 64, 44, device=device).round()
    labels = torch.arange(batch, device=device) // per_subject
    same = labels[:, None] == labels

    def loss_of():
        embeddings = net(clips)
        parts = embeddings.transpose(0, 1)
        distances = torch.cdist(parts, parts)
        near = distances[:, same].view(len(parts), batch, -1, 1)
        far = distances[:, ~same].view(len(parts), batch, 1, -1)
        terms = (near - far + 0.2).relu().flatten(1)
        triplet = (terms.sum(1) / terms.count_nonzero(1).clamp(min=1)).mean()
        return triplet + head(embeddings, labels)[0]

    return _time(meter, loss_of, torch.optim.SGD([*net.parameters(), *head.parameters()], **SGD))
