"""Models that one of four devices cannot hold, from loading to saving: `python placement_cases.py CASE...`.

test_placement.py says which limit each case is made for.
"""

import copy
import functools
import gc
import io
import os
import sys
import tempfile
from pathlib import Path

import numpy
import tarry
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.testing import assert_close

sys.path.append(str(Path(__file__).parents[2] / "common"))
import case_runner

WIDTH, WORDS = 192, 256
LIMIT = int(os.environ["TARRY_MEMORY_LIMIT"])
TOKENS = torch.randint(WORDS, (8, 4, 2), generator=torch.Generator().manual_seed(0))


class _Model(nn.Module):
    """Its weights are 1.4 MB, and its table is its head."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(WORDS, WIDTH)
        nn.init.normal_(self.table.weight, std=0.05)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(8))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        x = self.table(tokens.to(self.table.weight.device))
        for layer in self.layers:
            x = x + layer(x).tanh()
        return self.head(self.norm(x))


def _new(seed=0):
    torch.manual_seed(seed)
    return _Model()


def _where(tensor):
    """The dimension that is split, or -1."""
    tarry.sync()
    return torch.ops.tarry.placement(tensor)[1]


def _placements(model):
    return [_where(parameter) for parameter in model.parameters()]


def _state(model):
    return {name: tensor.cpu() for name, tensor in model.state_dict().items()}


def _saved(state):
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return file


@torch.no_grad()
def _assert_same_outputs(model, expected, **tolerance):
    assert_close(model(TOKENS[0]).cpu(), expected(TOKENS[0]), **{"rtol": 1e-4, "atol": 1e-4, **tolerance})


# --- Loading and saving. ---


def _overwrites(values):
    on_device = functools.partial(values.to, "tarry")

    def placed(hint):
        tensor = hint(on_device())
        tarry.sync()
        return tensor

    return {
        "from the host": lambda t: t.copy_(values),
        "from doubles": lambda t: t.copy_(values.double()),
        "from an upload": lambda t: t.copy_(on_device()),
        "from pending work": lambda t: t.copy_(on_device() * 2),
        "from a replicated tensor": lambda t: t.copy_(placed(tarry.replicate)),
        "from another split": lambda t: t.copy_(placed(lambda x: tarry.shard(x, 0))),
        "from a row": lambda t: t.copy_(values[0]),
        "foreach": lambda t: torch._foreach_copy_([t], [values.to(t.device)]),
        "from a file": lambda t: t.copy_(torch.load(_saved(values), map_location="tarry")),
        "into a row": lambda t: t[3].copy_(values[0]),
        "fill": lambda t: t.fill_(3),
        "zero": lambda t: t.zero_(),
        "eye": nn.init.eye_,
        "data": lambda t: setattr(t, "data", values.to(t.device, copy=True)),
        "dtype": lambda t: setattr(t, "data", t.double()),
    }


def hints_hold():
    start, values = torch.randn(2, 12, 8)
    for hint, dim in ((lambda x: tarry.shard(x, 1), 1), (tarry.replicate, -1)):
        for name, overwrite in _overwrites(values).items():
            overwrite(expected := start.clone())
            for is_computed in (False, True):
                tensor = hint(start.to("tarry"))
                if is_computed:
                    tarry.sync()
                twin = copy.deepcopy(tensor) if name == "zero" else None
                overwrite(tensor)
                # This would rather have it split along its rows.
                total = (tarry.shard(start.to("tarry"), 0) * tensor).sum()
                assert _where(tensor) == dim, (name, dim, is_computed)
                assert_close((tensor.cpu(), total.cpu()), (expected, (start * expected).sum()))
                assert twin is None or (_where(twin) == dim and torch.equal(twin.cpu(), start))


def hand_placed_weights_hold():
    model, other = _new().to("tarry"), _new(1)
    for parameter in model.parameters():
        parameter.data = tarry.shard(parameter.data, -1)
    model.load_state_dict(other.state_dict())
    _assert_same_outputs(model, other)
    assert _placements(model) == [parameter.dim() - 1 for parameter in model.parameters()]


def loading_over_a_model():
    """There is no room for a second copy."""
    model = _new().to("tarry")
    _assert_same_outputs(model, _new())
    placements = _placements(model)
    assert max(placements) >= 0
    for seed, location in enumerate(("cpu", "tarry"), 1):
        model.load_state_dict(torch.load(_saved(_new(seed).state_dict()), map_location=location))
        _assert_same_outputs(model, _new(seed))
        assert _placements(model) == placements
    with torch.no_grad():
        for parameter in model.parameters():
            nn.init.normal_(parameter, std=0.02)
            parameter.mul_(0.5)
        # The old values are gone before the new ones are used.
        logits = model(TOKENS[0]).cpu()
    assert _placements(model) == placements
    plain = _new()
    plain.load_state_dict(torch.load(_saved(model.state_dict()), map_location="cpu"))
    assert_close(logits, plain(TOKENS[0]).detach())


def initialising_on_the_device():
    with torch.device("tarry"):
        model = _new()
    state = _state(model)
    del model
    # Each layer fits on one device, and gets the same numbers there.
    torch.manual_seed(0)
    table = nn.init.normal_(nn.Embedding(WORDS, WIDTH, device="tarry").weight, std=0.05)
    assert torch.equal(tarry.replicate(table).cpu(), state["table.weight"])
    del table
    assert torch.equal(nn.Linear(WIDTH, WIDTH, device="tarry").weight.cpu(), state["layers.0.weight"])


def materialising():
    for assign in (False, True):
        with torch.device("meta"):
            model = _Model()
        if not assign:
            model.to_empty(device="tarry")
        model.load_state_dict(torch.load(_saved(_new().state_dict()), map_location="tarry"), assign=assign)
        _assert_same_outputs(model, _new())
        del model


def converting():
    model = _new().to("tarry").to(torch.bfloat16)
    _assert_same_outputs(model, _new().bfloat16(), rtol=0.05, atol=0.1)


def foreign_kernels():
    """A fallback writes every weight, and another library reads and writes one."""
    model, expected = _new().to("tarry"), _new()
    _assert_same_outputs(model, expected)
    placements = _placements(model)
    for each in (model, expected):
        for layer in each.layers:
            _double(layer.weight.data)
    assert tarry.metrics()["fallbacks"]
    _assert_same_outputs(model, expected)
    assert _placements(model) == placements
    numpy.from_dlpack(model.layers[0].weight.data)[:] = 0.01
    expected.layers[0].weight.data.fill_(0.01)
    _assert_same_outputs(model, expected)
    assert sum(now != before for now, before in zip(_placements(model), placements, strict=True)) <= 1


@torch.library.custom_op("placement_cases::double", mutates_args=["x"], device_types="cpu")
def _double(x: torch.Tensor) -> None:
    x.numpy()[:] *= 2


def hugging_face():
    from safetensors.torch import load_file
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 5, "num_attention_heads": 4}
    torch.manual_seed(0)
    plain = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=WORDS, **sizes))
    options = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    expected = plain.generate(TOKENS[0, :1], **options)
    with tempfile.TemporaryDirectory() as directory:
        plain.save_pretrained(directory)
        for device_map in ("auto", "tarry", None):
            model = AutoModelForCausalLM.from_pretrained(directory, device_map=device_map)
            if device_map is None:
                model.to("tarry")
            assert {parameter.device.type for parameter in model.parameters()} == {"tarry"}
            assert torch.equal(model.generate(TOKENS[0, :1].to("tarry"), **options).cpu(), expected)
            model.load_state_dict(load_file(f"{directory}/model.safetensors", device="tarry"))
            assert torch.equal(model.generate(TOKENS[0, :1].to("tarry"), **options).cpu(), expected)
            model.save_pretrained(f"{directory}/again")
            assert_close(load_file(f"{directory}/again/model.safetensors"), plain.state_dict(), rtol=0, atol=0)
            del model
            gc.collect()


# --- Training. ---


def _loss(model, step):
    labels = TOKENS[step].roll(1, 1).flatten().to(model.table.weight.device)
    return F.cross_entropy(model(TOKENS[step]).flatten(0, 1).float(), labels)


def _step(model, optimizer, step):
    optimizer.zero_grad()
    loss = _loss(model, step)
    loss.backward()
    optimizer.step()
    return loss.item()


def _adamw(model):
    return optim.AdamW(model.parameters(), lr=1e-3, eps=1e-4)


def _compare(program, rtol=2e-3, atol=2e-4):
    """`program` takes a model, and trains it."""
    outcomes = []
    for device in ("cpu", "tarry"):
        model = _new().to(device)
        outcomes.append((program(model), _state(model)))
    assert_close(outcomes[1], outcomes[0], rtol=rtol, atol=atol, check_device=False)


def training():
    """Evaluation, generation and a reload move nothing, and a second round compiles nothing."""

    def program(model):
        optimizer, seen, history = _adamw(model), [], []
        for _ in range(5):
            seen += [_step(model, optimizer, step) for step in range(3)]
            with torch.no_grad():
                seen += [_loss(model, 4).item(), model(TOKENS[5, :1, :1]).argmax().item()]
            checkpoint = _saved([model.state_dict(), optimizer.state_dict()])
            seen.append(_step(model, optimizer, 6))
            weights, state = torch.load(checkpoint, map_location=model.table.weight.device)
            model.load_state_dict(weights)
            optimizer.load_state_dict(state)
            del weights, state
            if model.table.weight.is_tarry:
                moments = [_where(state["exp_avg"]) for state in optimizer.state.values()]
                history.append((_placements(model), moments, tarry.metrics()["graphs_compiled"]))
        assert all(each[:2] == history[0][:2] for each in history), history
        assert history[-1:] == history[-2:-1], history
        return seen

    _compare(program)


def a_loaded_step_count_keeps_its_type():
    weight = torch.nn.Parameter(torch.ones(4, dtype=torch.bfloat16, device="tarry"))
    optimizer = optim.Adam([weight])
    optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: {"step": torch.tensor([1001.0])}}})
    assert_close(optimizer.state[weight]["step"], torch.tensor([1001.0]), rtol=0, atol=0)


def _optimizers():
    forms = {"single": {"foreach": False}, "foreach": {"foreach": True}, "fused": {"fused": True}}
    settings = {
        "SGD": {"momentum": 0.9, "nesterov": True},
        "Adam": {"eps": 1e-4},
        "AdamW": {"eps": 1e-4},
        "Adagrad": {"eps": 1e-4},
        "Adadelta": {},
        "Adamax": {"eps": 1e-4},
        "ASGD": {},
        "NAdam": {"eps": 1e-4},
        "RAdam": {"eps": 1e-4},
        "RMSprop": {"eps": 1e-3, "momentum": 0.5},
        "Rprop": {"lr": 1e-5},
        "Adafactor": {},
    }
    for name, options in settings.items():
        for form in list(forms)[: 3 if name in ("SGD", "Adam", "AdamW", "Adagrad") else 2]:
            yield f"{name}_{form}", functools.partial(getattr(optim, name), **{"lr": 1e-3, **options, **forms[form]})
    yield "Muon", lambda parameters: optim.Muon([each for each in parameters if each.dim() == 2], lr=1e-3)


def _three_steps(make):
    def program(model):
        optimizer = make(model.parameters())
        return [_step(model, optimizer, step) for step in range(3)]

    _compare(program)


def clipping_and_accumulation():
    def program(model):
        optimizer, seen = optim.SGD(model.parameters(), lr=0.1), []
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)
        for step in range(3):
            optimizer.zero_grad(set_to_none=step == 0)
            for part in range(3):
                _loss(model, step + part).backward()
            seen.append(nn.utils.clip_grad_norm_(model.parameters(), 1.0))
            nn.utils.clip_grad_value_(model.parameters(), 1e-3)
            optimizer.step()
            schedule.step()
        return seen

    _compare(program)


def mixed_precision():
    def program(model):
        device = model.table.weight.device.type
        optimizer, scaler, seen = optim.SGD(model.parameters(), 0.01, 0.9), torch.amp.GradScaler(device, 2.0**22), []
        for step in range(4):
            optimizer.zero_grad()
            with torch.autocast(device, torch.float16):
                seen.append(_loss(model, step))
            scaler.scale(seen[-1]).backward()
            scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update(2.0**10 if step == 0 else None)  # The first step overflows.
        return [loss.detach() for loss in seen], scaler.get_scale()

    _compare(program, rtol=1e-2, atol=2e-3)


def bfloat16_weights():
    def program(model):
        optimizer = _adamw(model.to(torch.bfloat16))
        return [_step(model, optimizer, step) for step in range(3)]

    _compare(program, rtol=2e-2, atol=1e-2)


def moving_average():
    def program(model):
        optimizer = optim.SGD(model.parameters(), 0.05)
        average = optim.swa_utils.AveragedModel(model, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.5))
        for step in range(4):
            _step(model, optimizer, step)
            average.update_parameters(model)
        with torch.no_grad():
            return average(TOKENS[0]), _state(average)

    _compare(program)


class _LowRank(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.down, self.up = layer, nn.Linear(WIDTH, 4, bias=False), nn.Linear(4, WIDTH, bias=False)

    def forward(self, x):
        return self.layer(x) + self.up(self.down(x))


def frozen_layers_with_adapters():
    def program(model):
        model.requires_grad_(False)
        model.layers = nn.ModuleList(map(_LowRank, model.layers)).to(model.table.weight.device)
        optimizer = _adamw(model)
        return [_step(model, optimizer, step) for step in range(3)]

    _compare(program)


def lbfgs():
    def program(model):
        for layer in model.layers[2:]:
            layer.requires_grad_(False)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = optim.LBFGS(trained, lr=0.1, max_iter=3, history_size=2)

        def closure():
            optimizer.zero_grad()
            loss = _loss(model, 0)
            loss.backward()
            return loss

        return [optimizer.step(closure).item() for _ in range(2)]

    _compare(program)


def sparse_adam():
    def program(model):
        model.head.weight = nn.Parameter(model.table.weight.detach().clone())
        model.table.sparse = True
        sparse = optim.SparseAdam(model.table.parameters(), eps=1e-4)
        dense, seen = optim.SGD([*model.layers.parameters(), model.head.weight], 0.01, 0.9), []
        for step in range(3):
            sparse.zero_grad()
            seen.append(_step(model, dense, step))
            sparse.step()
        return seen

    _compare(program)


def _check(case):
    gc.collect()
    tarry.sync(wait=True)
    tarry.reset_metrics()
    case()
    metrics = tarry.metrics()
    assert metrics["peak_bytes"] <= LIMIT
    assert case is foreign_kernels or not metrics["fallbacks"], metrics["fallbacks"]


if __name__ == "__main__":
    cases = case_runner.cases_in(sys.modules[__name__])
    cases |= {f"optimizer.{name}": functools.partial(_three_steps, make) for name, make in _optimizers()}
    sys.exit(case_runner.run(cases, sys.argv[1:], _check))
