"""Uses tarry, as one process of a mesh, between uses of Triton's LLVM and, with --grpcio, of that package's gRPC."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

# ruff: noqa: E402
# The worst case: whatever the neighbours define is offered to every library that is loaded later.
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def scale(x, factor: tl.constexpr):
    tl.store(x, tl.load(x) * factor)


def use_neighbours(factor):
    source = triton.compiler.ASTSource(scale, {"x": "*i32", "factor": "constexpr"}, {"factor": factor})
    assert str(factor) in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
    if "--grpcio" in sys.argv:
        import grpc

        methods = {"Reverse": grpc.unary_unary_rpc_method_handler(lambda request, _: request[::-1])}
        server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("Echo", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            assert channel.unary_unary("/Echo/Reverse")(b"abc") == b"cba"
        server.stop(None).wait()


def use_tarry(size):
    import tarry

    x = torch.randn(size, 256, generator=torch.Generator().manual_seed(0))
    on_device = tarry.shard(x.to("tarry"), 0)
    torch.testing.assert_close((on_device.T @ on_device / size).tanh().cpu(), (x.T @ x / size).tanh())
    counters = tarry.metrics()
    assert counters["library_calls"] and counters["collectives"] and not counters["fallbacks"], counters


use_neighbours(12345)
use_tarry(512)
use_neighbours(54321)
use_tarry(640)
with open("/proc/self/maps") as maps:
    print("loaded:", *{line.split()[-1] for line in maps if ".so" in line})
