"""A script for several GPUs, as Lightning's users write it. It checks its result against one process on the CPU.

python lightning_ranks.py trainer|fabric ACCELERATOR STRATEGY DEVICES RANKS
"""

import os
import sys

import lightning
import tarry
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH = 4


def batches(size):
    x = torch.randn(16, 5, generator=torch.Generator().manual_seed(1))
    return DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), size)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x, y):
        return F.mse_loss(self.net(x), y)

    def training_step(self, batch):
        assert batch[0].is_tarry and len(batch[0]) == BATCH
        self.log("loss", loss := self(*batch), sync_dist=True)
        return loss

    def train_dataloader(self):
        """Lightning's own sampler would shuffle."""
        data = batches(BATCH).dataset
        return DataLoader(
            data, BATCH, sampler=DistributedSampler(data, self.trainer.world_size, self.global_rank, False)
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def by_hand(model, optimizer, loader, backward):
    for batch in loader:
        optimizer.zero_grad()
        backward(loss := model(*batch))
        optimizer.step()
    return loss.detach()


def with_trainer(module, **options):
    trainer = lightning.Trainer(max_epochs=1, sync_batchnorm=True, logger=False, enable_checkpointing=False, **options)
    trainer.fit(module)
    return trainer.callback_metrics["loss"]


def with_fabric(module, **options):
    fabric = lightning.Fabric(**options)
    if "LT_CLI_USED" not in os.environ:
        fabric.launch()
    model, optimizer = fabric.setup(nn.SyncBatchNorm.convert_sync_batchnorm(module), module.configure_optimizers())
    data = batches(BATCH).dataset
    loader = DataLoader(data, BATCH, sampler=DistributedSampler(data, fabric.world_size, fabric.global_rank, False))
    return fabric.all_reduce(by_hand(model, optimizer, fabric.setup_dataloaders(loader), fabric.backward))


if __name__ == "__main__":
    kind, accelerator, strategy, devices, ranks = sys.argv[1:]
    actual, expected = Regression(), Regression()
    loss = globals()[f"with_{kind}"](actual, accelerator=accelerator, strategy=strategy, devices=devices)
    last = by_hand(expected, expected.configure_optimizers(), batches(BATCH * int(ranks)), torch.Tensor.backward)
    torch.testing.assert_close((loss, actual.state_dict()), (last, expected.state_dict()), check_device=False)
    assert not tarry.metrics()["fallbacks"]
    print(f"agrees on {' '.join(tarry.devices())}")
