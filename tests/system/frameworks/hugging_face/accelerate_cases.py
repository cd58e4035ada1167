"""Accelerate without the Trainer."""

import accelerate
import torch
import torch.nn.functional as F
from hf_models import assert_close, is_on_tarry
from torch import nn


def _prepare(dropout=0.0, **options):
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator(**options)
    accelerate.utils.set_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(dropout), nn.Linear(16, 3))
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(30, 8), torch.arange(30) % 3), 8)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    return accelerator, *accelerator.prepare(model, optimizer, loader, scheduler)


def _epoch(accelerator, model, optimizer, loader, scheduler):
    outputs = []
    for x, y in loader:
        with accelerator.accumulate(model):
            logits = model(x)
            accelerator.backward(F.cross_entropy(logits, y))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        outputs.append(accelerator.gather_for_metrics(logits.detach()))
    return torch.cat(outputs)


def trains(directory):
    expected = _epoch(*_prepare(cpu=True, gradient_accumulation_steps=2))
    actual = _epoch(*_prepare(gradient_accumulation_steps=2))
    assert expected.is_cpu and actual.is_tarry
    assert_close(actual, expected)


def restores_its_state_in_mixed_precision(directory):
    for precision, dtype in (("bf16", torch.bfloat16), ("fp16", torch.float16)):
        accelerator, model, *_ = parts = _prepare(0.5, mixed_precision=precision)
        with accelerator.autocast():
            assert model[0](torch.ones(8, device=accelerator.device)).dtype == dtype
        _epoch(*parts)
        accelerator.save_state(directory / precision)
        expected = _epoch(*parts)
        assert precision == "bf16" or accelerator.scaler._scale.is_tarry
        accelerator.load_state(directory / precision)
        assert_close(_epoch(*parts), expected)


def dispatches_a_checkpoint(directory):
    def make():
        return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8))

    x, model = torch.randn(2, 8), make()
    accelerate.Accelerator().save_model(model, directory)
    for device_map in ("auto", {"0": 0, "1": "cpu", "2": "disk"}):
        with accelerate.init_empty_weights():
            loaded = make()
        loaded = accelerate.load_checkpoint_and_dispatch(loaded, directory, device_map, offload_folder=directory / "d")
        assert is_on_tarry(loaded[0])
        assert_close(loaded(x.to(0)), model(x))
