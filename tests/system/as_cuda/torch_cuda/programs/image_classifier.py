"""A classifier in the style of the ImageNet examples: DataParallel, forked workers and a prefetching stream."""

import torch
import torch.backends.cudnn as cudnn
from torch import nn


class Prefetcher:
    def __init__(self, loader):
        self.loader, self.stream = loader, torch.cuda.Stream()
        self.mean = torch.tensor([128.0, 128.0, 128.0]).cuda().view(1, 3, 1, 1)

    def __iter__(self):
        ready = None
        for images, labels in self.loader:
            assert images.is_pinned()
            with torch.cuda.stream(self.stream):
                images = images.cuda(non_blocking=True).float().sub_(self.mean).div_(64)
                following = images.contiguous(memory_format=torch.channels_last), labels.cuda(0, non_blocking=True)
            if ready:
                yield ready
            torch.cuda.current_stream().wait_stream(self.stream)
            for tensor in following:
                tensor.record_stream(torch.cuda.current_stream())
            ready = following
        yield ready


def seed_worker(index):
    torch.manual_seed(index)
    torch.cuda.manual_seed_all(index)


cudnn.benchmark = True
torch.manual_seed(0)
torch.cuda.set_device(0)
labels = torch.arange(32) % 3
images = (torch.randint(64, (32, 3, 6, 6)) + 128 * nn.functional.one_hot(labels)[..., None, None]).byte()
data = torch.utils.data.TensorDataset(images, labels)
loader = torch.utils.data.DataLoader(data, 8, True, num_workers=1, pin_memory=True, worker_init_fn=seed_worker)
layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
model = nn.DataParallel(nn.Sequential(*layers, nn.Linear(4, 3))).cuda().to(memory_format=torch.channels_last)
criterion = nn.CrossEntropyLoss().cuda(0)
optimizer = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9, weight_decay=1e-4)
for _ in range(3):
    correct = torch.zeros(1, device=torch.cuda.current_device())
    for x, y in Prefetcher(loader):
        output = model(x)
        optimizer.zero_grad()
        criterion(output, y).backward()
        optimizer.step()
        correct += output.topk(1, 1).indices.t().eq(y).sum()
    torch.cuda.synchronize()
    print(f"{correct.item()} right, {torch.cuda.max_memory_allocated() / 2**20:.1f} MiB")
assert correct.item() >= 28, correct
assert all(name.startswith("module.") for name in model.state_dict())
