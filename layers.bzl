"""The order of the packages. Each may depend only on those before it in a stack."""

_PASSES = [
    "ir",
    "passes/analysis",
    "passes/bounds",
    "passes/simplify",
    "passes/contractions",
    "passes/recompute",
    "passes/sharding",
    "passes/fusion",
    "passes/schedule",
    "passes",
]

_CODEGEN = [
    "codegen/kernel/ir",
    "codegen/kernel/lower",
    "codegen/kernel/emit",
    "codegen/backends",
    "codegen/backends/cpu",
    "codegen/backends/cuda",
    "codegen/memory",
    "codegen/program",
    "codegen/direct",
    "codegen/cache",
    "codegen",
    "codegen/opt",
]

_DEVICES = [
    "runtime/format",
    "runtime/device",
    "runtime/distributed",
    "runtime/linalg",
    "runtime/rows",
]

_CPU = [
    "runtime/cpu/collectives",
    "runtime/cpu/library",
    "runtime/cpu/convolution",
    "runtime/cpu",
]

_CUDA = [
    "runtime/cuda/driver",
    "runtime/cuda/collectives",
    "runtime/cuda/library",
    "runtime/cuda",
]

_MESH = [
    "mesh/discovery",
    "mesh/service",
    "mesh/client",
]

_FRONTEND = [
    "frontend/api",
    "frontend/record",
    "frontend/bounds",
    "frontend/diagnostics",
    "frontend/session",
    "frontend/compile",
    "frontend/planning",
    "frontend/execute",
    "frontend/interop",
    "frontend/distributed/lockstep",
    "frontend/distributed/ranks",
    "frontend/distributed",
    "frontend/export",
    "frontend/export/run",
    "frontend/library",
    "frontend",
]

_STACKS = [
    _PASSES + _CODEGEN + _FRONTEND,
    # The executable is all that the compiler and the runtime share.
    ["runtime/format"] + _CODEGEN,
    _DEVICES + ["runtime/execute", "runtime/client"] + _FRONTEND,
    # Only the client knows the kinds of device.
    _DEVICES + _CPU + ["runtime/client"],
    _DEVICES + _CUDA + ["runtime/client"],
    _DEVICES + _MESH + _FRONTEND,
]

def layers_above():
    """The visibility of the calling package: tests, and the packages that follow it."""
    name = native.package_name()
    above = {
        "//%s:__pkg__" % package: None
        for stack in _STACKS
        if name in stack
        for package in stack[stack.index(name) + 1:]
    }
    return above.keys() + ["//tests:__subpackages__"]
