"""The reference workloads in JAX, with the weights and batches of PyTorch's. A whole step is one jitted function.

Batch norm keeps no running statistics here, which is a little less work than the other contenders have.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax

import workloads


class Layers:
    """Applies a module of PyTorch's, by the method that has the name of its class."""

    def __init__(self, parameters: dict[torch.Tensor, Any]) -> None:
        self.parameters = parameters

    def __call__(self, module: Any, *inputs: Any) -> Any:
        return getattr(self, type(module).__name__.strip("_").lower())(module, *inputs)

    def chain(self, modules: Any, x: Any) -> Any:
        for module in modules:
            x = self(module, x)
        return x

    sequential = chain

    def biased(self, m: Any, x: Any) -> Any:
        return x if m.bias is None else x + self.parameters[m.bias]

    def normalized(self, m: Any, x: Any, mean: Any, variance: Any) -> Any:
        return self.biased(m, (x - mean) * lax.rsqrt(variance + m.eps) * self.parameters[m.weight])

    def linear(self, m: Any, x: Any) -> Any:
        return self.biased(m, x @ self.parameters[m.weight].T)

    def layernorm(self, m: Any, x: Any) -> Any:
        return self.normalized(m, x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))

    def gelu(self, m: Any, x: Any) -> Any:
        return jax.nn.gelu(x, approximate=False)

    def relu(self, m: Any, x: Any) -> Any:
        return jax.nn.relu(x)

    # Images are channels-last.
    def conv2d(self, m: Any, x: Any) -> Any:
        padding, layouts = [(size, size) for size in m.padding], ("NHWC", "OIHW", "NHWC")
        weight = self.parameters[m.weight]
        return self.biased(m, lax.conv_general_dilated(x, weight, m.stride, padding, dimension_numbers=layouts))

    def batchnorm2d(self, m: Any, x: Any) -> Any:
        if m.training:
            return self.normalized(m, x, x.mean((0, 1, 2)), x.var((0, 1, 2)))
        return self.normalized(m, x, m.running_mean.numpy(), m.running_var.numpy())

    def maxpool2d(self, m: Any, x: Any) -> Any:
        window, strides = ((1, size, size, 1) for size in (m.kernel_size, m.stride))
        padding = [(size, size) for size in (0, m.padding, m.padding, 0)]
        return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding)

    def flatten(self, m: Any, x: Any) -> Any:
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def basicblock(self, m: Any, x: Any) -> Any:
        shortcut = self(m.downsample, x) if m.downsample else x
        return jax.nn.relu(self.chain([m.conv1, m.bn1, m.relu, m.conv2, m.bn2], x) + shortcut)

    def resnet(self, m: Any, x: Any) -> Any:
        x = self.chain([m.conv1, m.bn1, m.relu, m.maxpool, m.layer1, m.layer2, m.layer3, m.layer4], x)
        return self(m.fc, x.mean((1, 2)))

    def block(self, m: Any, x: Any) -> Any:
        q, k, v = jnp.moveaxis(self.chain([m.norm, m.qkv], x).reshape(*x.shape[:2], 3, -1, 64), 2, 0)
        x = x + self(m.out, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        return x + self(m.mlp, x)

    def gpt(self, m: Any, tokens: Any) -> Any:
        logits = self(m.body, self.parameters[m.tokens.weight][tokens] + self.parameters[m.positions])
        return logits.reshape(tokens.size, -1)

    def graphgru(self, m: Any, signal: Any, edges: Any, weights: Any) -> Any:
        def with_neighbours(*parts: Any) -> Any:
            x = jnp.concatenate(parts, -1)
            return jnp.concatenate([x, jnp.zeros_like(x).at[:, edges[1]].add(x[:, edges[0]] * weights[:, None])], -1)

        def advance(state: Any, x: Any) -> Any:
            keep, reset = jnp.split(jax.nn.sigmoid(self(m.gates, with_neighbours(x, state))), 2, -1)
            return keep * state + (1 - keep) * jnp.tanh(self(m.candidate, with_neighbours(x, reset * state))), None

        state, _ = lax.scan(advance, jnp.zeros((len(signal), signal.shape[2], m.width)), signal.swapaxes(0, 1))
        return self(m.head, state).squeeze(-1)


def _update(options: dict[str, Any], count: Any, gradient: Any, weight: Any, mean: Any, square: Any) -> Any:
    """SGD with momentum, or AdamW."""
    if "momentum" in options:
        mean = options["momentum"] * mean + gradient
        return weight - options["lr"] * mean, mean, square
    first, second = options["betas"]
    mean, square = first * mean + (1 - first) * gradient, second * square + (1 - second) * gradient**2
    change = mean / (1 - first**count) / (jnp.sqrt(square / (1 - second**count)) + options["eps"])
    return weight - options["lr"] * (change + options["weight_decay"] * weight), mean, square


def translate(name: str, work: workloads.Workload) -> Callable[[], float]:
    """Gives the function that does a step."""
    parameters = list(work.model.parameters()) if work.model else []

    def objective(weights: list[Any], *batch: Any) -> Any:
        x, *others, target = batch
        if name == "kernel_product":
            return (jnp.exp(-((x[:, None] - others[0][None]) ** 2).sum(-1) / 2) @ target).mean()
        if name in ("cnn", "resnet18"):
            x = x.transpose(0, 2, 3, 1)
        output = Layers(dict(zip(parameters, weights, strict=True)))(work.model, x, *others)
        if name == "graph_gru":
            return ((output - target) ** 2).mean()
        return -jnp.take_along_axis(jax.nn.log_softmax(output), target[:, None], 1).mean()

    def advance(state: list[Any], count: Any, *batch: Any) -> tuple[list[Any], Any]:
        weights = [entry[0] for entry in state]
        if work.optimizer is None:
            return state, objective(weights, *batch)
        loss, gradients = jax.value_and_grad(objective)(weights, *batch)
        options = work.optimizer.defaults
        return [_update(options, count, g, *entry) for g, entry in zip(gradients, state, strict=True)], loss

    jitted = jax.jit(advance, donate_argnums=0)
    state = [(jnp.array(p.detach().numpy()), jnp.zeros(p.shape), jnp.zeros(p.shape)) for p in parameters]
    batches = enumerate(itertools.cycle([[tensor.numpy() for tensor in batch] for batch in work.batches]), 1)

    def step() -> float:
        nonlocal state
        count, batch = next(batches)
        state, loss = jitted(state, count, *batch)
        return float(loss)

    return step
