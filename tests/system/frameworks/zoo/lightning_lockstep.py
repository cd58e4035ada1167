"""A default Trainer, for several processes in global mode. It writes to the directory that it is given."""

import sys

import torch
from lightning_cases import Classifier, fit, loader, pl

module, trainer = Classifier(), pl.Trainer(max_epochs=2, default_root_dir=sys.argv[1], log_every_n_steps=1)
trainer.fit(module, loader(), loader())
trainer.test(dataloaders=loader(), ckpt_path="best")
sent = torch.arange(3, device=trainer.strategy.root_device) if trainer.is_global_zero else None
assert trainer.strategy.broadcast(sent).sum().item() == 3
torch.testing.assert_close(module.state_dict(), fit(accelerator="cpu").state_dict(), rtol=1e-3, atol=1e-4)
