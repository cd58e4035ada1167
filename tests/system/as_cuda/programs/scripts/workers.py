"""An actor process that is given a model on the GPU and sends tensors back through a queue, and a pool."""

import torch
import torch.multiprocessing as mp
from torch import nn


def act(model, queue, done):
    with torch.no_grad():
        queue.put(model(torch.ones(2, 3).cuda()))
    done.wait(60)


def double(x):
    return (x * 2).cpu()


if __name__ == "__main__":
    context = mp.get_context("spawn")
    model = nn.Linear(3, 1).cuda()
    queue, done = context.Queue(), context.Event()
    actor = context.Process(target=act, args=(model, queue, done))
    actor.start()
    received = queue.get(timeout=120)
    assert received.is_cuda and torch.allclose(received, model(torch.ones(2, 3).cuda()))
    done.set()
    actor.join()

    with context.Pool(1) as pool:
        assert pool.map(double, [torch.ones(1).cuda()]) == [2]

    try:
        context.Process(target=act, args=(model.share_memory(), queue, done)).start()
    except RuntimeError as error:
        assert "share_memory" in str(error)
    else:
        raise AssertionError("a copy was sent of a model whose updates were to be shared")
