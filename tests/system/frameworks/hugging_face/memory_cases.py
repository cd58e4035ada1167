"""Searches for a batch size. They need TARRY_MEMORY_LIMIT at 16 MiB."""

import copy

import tarry
import torch
from accelerate.utils import find_executable_batch_size
from hf_models import DEVICE, assert_close, bert
from torch import nn
from transformers import Trainer, TrainingArguments


def _search(function, start):
    sizes = iter(start >> shift for shift in range(1, 32))
    return find_executable_batch_size(function, starting_batch_size=start, reduce_batch_size_fn=sizes.__next__)()


def failed_attempts_leave_nothing(directory):
    """Some attempts fail at the upload, and others in the step."""
    on_cpu = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64, False), nn.BatchNorm1d(64), nn.Tanh())
    model, data = copy.deepcopy(on_cpu).to(DEVICE), torch.randn(2**20, 8)

    def trainer(model):
        optimizer = torch.optim.Adam(model.parameters(), 0.01)

        def train(rows):
            for _ in range(2):
                optimizer.zero_grad()
                model(data[:rows].to(model[0].weight.device)).sort().values[:, :8].square().mean().backward()
                optimizer.step()
            return rows

        return train

    rows = _search(trainer(model), 2**20)
    assert 2**9 < rows < 2**17
    # Rounding decides near ties in the sort, so the reference is an undisturbed run of the same kernels.
    undisturbed = on_cpu.to(DEVICE)
    trainer(undisturbed)(rows)
    assert_close([p.cpu() for p in model.parameters()], [p.cpu() for p in undisturbed.parameters()], 1e-6)


def an_attempt_that_reads_nothing_fails_in_time(directory):
    weight = torch.ones(8, 256, device=DEVICE)
    result = _search(lambda rows: (torch.ones(rows, 8).to(DEVICE) @ weight).sort().values, 2**17)
    assert 2**9 < len(result) < 2**15 and result.min() == 8


def trainer_finds_its_batch_size(directory):
    data = [{"input_ids": (torch.arange(128) * i) % 64, "labels": i % 2} for i in range(512)]

    def train(rows, **options):
        options |= {"max_steps": 2, "learning_rate": 0.01, "save_strategy": "no", "report_to": "none"}
        arguments = TrainingArguments(directory, per_device_train_batch_size=rows, **options)
        trainer = Trainer(bert(attn_implementation="eager"), arguments, train_dataset=data)
        return trainer.train().training_loss, trainer._train_batch_size

    loss, rows = train(512, auto_find_batch_size=True)
    tarry.sync(wait=True)
    assert 4 < rows < 512
    assert_close(loss, train(rows, use_cpu=True)[0], 1e-3)
