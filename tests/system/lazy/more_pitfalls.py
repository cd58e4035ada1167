"""More programs of the kinds in benchmarks/pitfalls.py, with the same rules.

python more_pitfalls.py [--apart] [CASE ...]

They and the originals run in one process, or with --apart each in its own, where no other has compiled its kernels.
"""

import io
import os
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
import pitfalls
from pitfalls import _net, _update

SPECIAL = [0.3] * 5 + [0.0, 1.0, -1.0, 2.0, 0.5, 0, 1, 0.7]
CASES = []


def case(function):
    CASES.append(function)
    return function


def warm_at(step, values, warm):
    for index, value in enumerate(values):
        if index == step:
            warm()
        yield value


@case
def scalars_pass_through_special_values(device, warm):
    x, y, results = torch.randn(5, 7).to(device), torch.randn(5, 7).to(device), []
    for s in warm_at(5, SPECIAL, warm):
        z = torch.add(x, y, alpha=s) + x.lerp(y, s) + x.addcmul(x, y, value=s) + (s - x) * s + x / (s + 3)
        z = F.leaky_relu(z.clamp(min=s - 2), s) + torch.full_like(x, s).masked_fill(x > s, s)
        results.append(z.cpu())
    return results


@case
def a_schedule_drives_momentum_and_clipping(device, warm):
    net = _net(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01, foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=len(SPECIAL) + 1)
    for limit in warm_at(5, SPECIAL, warm):
        optimizer.zero_grad()
        net(torch.randn(12, 8).to(device)).square().mean().backward()
        nn.utils.clip_grad_norm_(net.parameters(), abs(limit))
        optimizer.step()
        schedule.step()
    return list(net.parameters())


@case
def a_batch_grows_a_thousandfold(device, warm):
    net = _net(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for rows in warm_at(4, [50, 51, 52, 53, 64, 128, 1000, 4096, 50_000, 96], warm):
        _update(optimizer, F.cross_entropy(net(torch.randn(rows, 8).to(device)), torch.randint(4, (rows,)).to(device)))
    return list(net.parameters())


@case
def a_length_meets_the_models_own_sizes(device, warm):
    layer = nn.TransformerEncoderLayer(48, 2, 64, dropout=0.0, batch_first=True).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    # On several devices, attention over long sequences is worth another split, which has kernels of its own.
    longer = [144, 300] if os.environ.get("CPU_NUM_DEVICES", "1") == "1" else []
    for length in warm_at(4, [33, 34, 35, 37, 24, 48, 64, *longer], warm):
        mask = torch.ones(length, length, dtype=torch.bool, device=device).triu(1)
        _update(optimizer, layer(torch.randn(6, length, 48).to(device), mask)[..., 0].square().mean())
    return list(layer.parameters())


@case
def a_new_image_size_every_step(device, warm):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.AdaptiveAvgPool2d(1)).to(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    for side in warm_at(6, range(20, 34), warm):
        _update(optimizer, net(torch.randn(6, 3, side, side + 3).to(device)).square().mean())
    return net.state_dict()


@case
def a_cache_grows_by_one_token(device, warm):
    table, keys = torch.randn(50, 24).to(device), torch.randn(2, 20, 12).to(device)
    tokens = [0]
    for _ in warm_at(6, range(40), warm):
        query = table[torch.tensor(tokens[-1:], device=device)].view(2, 1, 12)
        keys = torch.cat([keys, query], 1)
        tokens.append((table @ F.scaled_dot_product_attention(query, keys, keys).flatten()).argmin().item())
    return tokens, keys


@case
def a_window_slides(device, warm):
    series, totals = torch.randn(60, 5).to(device), torch.zeros(50, 5, device=device)
    for start in warm_at(6, range(50), warm):
        totals[start] = series[start : start + 10].sum(0)
        totals[start, 0].item()
    return totals


@case
def a_long_loop_writes_rows_and_uploads(device, warm):
    history, x = torch.zeros(3000, 6, device=device), torch.ones(6, device=device)
    for step in range(len(history)):
        x.mul_(0.5).add_(torch.randn(6).to(device) if step % 7 else 1)
        history[step] = x
    return history


@case
def masks_select_none_one_and_all(device, warm):
    results = []
    for count in warm_at(10, [*range(20, 26), 0, 1, 2, 3, 300, 0, 1, 2, 7, 299, 64], warm):
        x = torch.randperm(300).to(device)
        chosen = x.masked_select(x < count)
        results.append((chosen.float().square().sum().item(), len(chosen.unique())))
    return results


@case
def host_operands_change_after_use(device, warm):
    scale, rows, staging = torch.tensor(1.0), torch.tensor([0, 1]), torch.zeros(4, 6)
    table, results = torch.randn(6, 4).to(device), []
    for step in range(4):
        results += [table[rows] * scale, staging.t().to(device, non_blocking=True) + table]
        scale += 1
        rows += 1
        staging.numpy()[step] = step
    table.to("cpu", copy=True).zero_()
    return results, table


@case
def copies_outlive_updates_in_place(device, warm):
    net, history = _net(device), []
    optimizer = torch.optim.Adam(net.parameters(), lr=0.1, eps=1e-3)
    for _ in range(6):
        history += [net[0].weight.detach().clone(), net[2].bias.detach() * 2]
        _update(optimizer, net(torch.randn(12, 8).to(device)).square().mean())
    return history


@case
def saved_views_still_share_a_storage(device, warm):
    base, file = torch.arange(12.0).to(device) * 2, io.BytesIO()
    torch.save([base, base[3:9].view(2, 3).t()], file)
    file.seek(0)
    whole, part = torch.load(file)
    part.neg_()
    return whole, base


@case
def cuts_change_no_random_number(device, warm):
    def draw(look):
        torch.manual_seed(1)
        x = torch.ones(9, 40, device=device, requires_grad=True)
        for _ in range(3):
            look(torch.rand(5, device=device))
        y = checkpoint(lambda t: F.dropout(t * t, 0.5), x, use_reentrant=True)
        look(y)
        y.sum().backward()
        return torch.cat([x.grad, 2 * y, torch.randn_like(x)]).cpu()

    lazy, eager = draw(lambda t: None), draw(lambda t: t.cpu())
    return torch.equal(lazy, eager), torch.equal(lazy[:9], lazy[9:18])


@case
def statistics_of_one_image_and_of_micro_batches(device, warm):
    net = nn.Sequential(nn.Conv1d(2, 4, 3, bias=False), nn.BatchNorm1d(4, momentum=None), nn.Tanh()).to(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
    for _ in range(2):
        optimizer.zero_grad()
        for rows in (1, 5, 1, 5, 1, 5):
            net(torch.randn(rows, 2, 9).to(device) + rows).square().mean().backward()
        optimizer.step()
    return net.state_dict(), net.eval()(torch.randn(1, 2, 9).to(device))


@case
def means_weigh_rows_unequally(device, warm):
    net, x, labels = _net(device), torch.randn(13, 8).to(device), torch.randint(4, (13,))
    labels[3:] = -100
    scores, valid = net(x), (labels >= 0).to(device)
    loss = F.cross_entropy(scores, labels.to(device), torch.rand(4).to(device), label_smoothing=0.1)
    (loss + (scores[:, 0] * valid).sum() / valid.sum() + scores[valid].var()).backward()
    nothing = F.cross_entropy(scores, torch.full((13,), -100, device=device))
    return [p.grad for p in net.parameters()], nothing.isnan()


@case
def bad_indices_of_every_kind_lose_nothing(device, warm):
    x, bad = torch.randn(5).to(device), torch.tensor([9, 1]).to(device)
    uses = [
        lambda: x[bad],
        lambda: x.gather(0, bad),
        lambda: x.index_select(0, -bad),
        lambda: x.index_add_(0, bad, x[:2].clone()),
        lambda: x.scatter_(0, bad, 1.0),
        lambda: x.index_put_((bad,), x[:2].clone()),
    ]
    seen = []
    for use in uses:
        try:
            use().cpu()
        except (IndexError, RuntimeError) as error:
            seen.append(("index" in str(error).lower(), x.cpu().clone()))
    return len(seen), seen


@case
def a_bad_micro_batch_costs_no_weights(device, warm):
    net, failures = _net(device), 0
    optimizer = torch.optim.Adam(net.parameters(), lr=0.1, eps=1e-3)
    steps = [(torch.randn(6, 12, 8), torch.randint(4, (6, 12))) for _ in range(4)]
    steps[2][1][3, 5] = 4
    for rows, labels in steps:
        try:
            optimizer.zero_grad()
            for x, y in zip(rows.to(device), labels.to(device), strict=True):
                F.cross_entropy(net(x), y).backward()
            optimizer.step()
            net[0].weight.cpu()
        except IndexError:
            failures += 1
    return failures, list(net.parameters())


def together(cases):
    failed = []
    for each in cases:
        try:
            pitfalls.check(each, os.environ.get("TARRY_CACHE_DIR", ""))
        except Exception as error:
            failed.append(f"{each.__name__}: {type(error).__name__}: {error}")
    return "\n".join(failed) or 0


if __name__ == "__main__":
    everything = CASES + pitfalls.CASES
    chosen = [each for each in everything if each.__name__ in sys.argv] or everything
    sys.exit(pitfalls.main(chosen) if "--apart" in sys.argv else together(chosen))
