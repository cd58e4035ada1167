"""The suites. For a dtype, each maps the names of its entries to functions that make their samples."""

import functools
import math
import random

import cases
import mutation
import numpy as np
import torch
from layouts import LAYOUTS
from sample import Sample
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, ReductionOpInfo, SampleInput, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map_only

# PyTorch's seeding wrapper would give a random op the same seed in every draw.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

_UNINITIALISED = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize_ resize_as_"
# For results that are not fully defined: the part that is.
_MEANINGS = dict.fromkeys(_UNINITIALISED.split(), torch.zeros_like)
_MEANINGS |= dict.fromkeys(("pca_lowrank", "svd_lowrank"), lambda results: [result.abs() for result in results])
# Their vectors have no fixed sign. Each of PyTorch's samples has a function of the results that does not depend on it.
_UP_TO_SIGN = ("linalg.eig", "linalg.eigh", "linalg.svd", "svd")
_KINDS_SPOILED = 6  # How many of an entry's samples, of different signatures, are mutated.
# Some of the CPU's factorisations crash on a call that has been changed.
_FRAGILE = """cholesky cholesky_inverse cholesky_solve geqrf linalg.cholesky linalg.cholesky_ex linalg.cond linalg.det
    linalg.eig linalg.eigh linalg.eigvals linalg.eigvalsh linalg.householder_product linalg.inv linalg.inv_ex
    linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lstsq linalg.lstsq.grad_oriented linalg.lu
    linalg.lu_factor linalg.lu_factor_ex linalg.lu_solve linalg.matrix_rank linalg.matrix_rank.hermitian linalg.pinv
    linalg.pinv.hermitian linalg.pinv.singular linalg.qr linalg.slogdet linalg.solve linalg.solve_ex
    linalg.solve_triangular linalg.svd linalg.svdvals linalg.tensorinv linalg.tensorsolve logdet lu lu_solve
    lu_unpack ormqr pca_lowrank pinverse qr svd svd_lowrank triangular_solve"""


def _call(info, function, given, move):
    x, args, kwargs = move((given.input, given.args, given.kwargs))
    if info.name == "tensor_split":  # Its positions must be on the host.
        args = given.args
    if info.name in ("arange", "linspace", "logspace"):  # Some of their samples name no device.
        kwargs["device"] = move("cpu")
    results = function(x, *args, **kwargs)
    if info.name in _UP_TO_SIGN:
        return given.output_process_fn_grad(results), [torch.zeros_like(result) for result in results]
    return _MEANINGS.get(info.name, lambda results: results)(results)


def _given(info, dtype, requires_grad=False):
    return info.sample_inputs_func(info, "cpu", dtype, requires_grad)


def _given_with_gradients(info, dtype):
    differentiate = info.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
    return _given(info, dtype, differentiate and dtype in info.supported_backward_dtypes("cpu"))


def _sample(info, given):
    call = functools.partial(_call, info, info.op, given)
    return Sample(call) if info.name in _UP_TO_SIGN else Sample(call, given.output_process_fn_grad)


def _ops(info, dtype):
    return [_sample(info, given) for given in _given_with_gradients(info, dtype)]


def _tensors(given):
    return [x for x in tree_leaves((given.input, given.args, given.kwargs)) if isinstance(x, torch.Tensor)]


def _as_images(info, given):
    """The sample with batch dimensions before its tensors of the highest rank, up to rank 4, if the CPU takes that."""
    rank = max((x.dim() for x in _tensors(given)), default=0)
    is_internal = info.name.startswith(("_", "native_"))  # Such a kernel trusts its arguments' sizes.
    if (
        is_internal
        or info.full_name in _FRAGILE.split()
        or not 0 < rank < 4
        or any(x.layout != torch.strided for x in _tensors(given))
    ):
        return given

    def batched(x):
        if not isinstance(x, torch.Tensor) or x.dim() != rank:
            return x
        return x.detach().expand(*(2, 3, 2)[: 4 - rank], *x.shape).clone().requires_grad_(x.requires_grad)

    images = given.transform(batched)
    try:
        info.op(images.input, *images.args, **images.kwargs)
    except Exception:
        return given
    return images


def _laid_out(layout, info, dtype):
    """The samples whose layout changes. Channels-last has its meaning from rank 4, which few samples have."""
    for given in _given_with_gradients(info, dtype):
        given = _as_images(info, given) if layout == "channels-last" else given
        given = given.transform(lambda x: LAYOUTS[layout](x) if isinstance(x, torch.Tensor) else x)
        if not all(x.layout != torch.strided or x.is_contiguous() for x in _tensors(given)):
            yield _sample(info, given)


def _in_place(info, dtype):
    for given in _given(info, dtype):
        if not given.broadcasts_input:
            yield Sample(functools.partial(_call, info, info.inplace_variant, given))


def _out(info, dtype):
    def into_empty_tensors(*args, **kwargs):
        out = tree_map_only(torch.Tensor, lambda y: y.new_empty(0), info.op(*args, **kwargs))
        info.op(*args, **kwargs, out=out if isinstance(out, torch.Tensor) else tuple(out))
        return out

    return [Sample(functools.partial(_call, info, into_empty_tensors, given)) for given in _given(info, dtype)]


def _invalid(info, _dtype):
    for error in info.error_inputs_func(info, "cpu"):
        yield Sample(functools.partial(_call, info, info.op, error.sample_input), is_invalid=True)


def _spoiled(info, dtype):
    """The valid call goes first, and leaves a template that no meta kernel checks again."""

    def call(valid, spoiled, move):
        if move("cpu") != "cpu":
            _call(info, info.op, valid, move)
        return _call(info, info.op, spoiled, move)

    kinds = {}
    for given in sorted(_given(info, dtype), key=lambda given: any(x.numel() < 2 for x in _tensors(given))):
        kinds.setdefault(mutation.signature((given.input, given.args, given.kwargs)), given)
    for given in list(kinds.values())[:_KINDS_SPOILED]:
        for x, args, kwargs in mutation.variants((given.input, given.args, given.kwargs), dtype):
            yield Sample(functools.partial(call, given, SampleInput(x, args=args, kwargs=kwargs)), is_invalid=True)


def _extremes(info, dtype):
    """The op on special values: on each, on each pair, or along each row of three."""
    if dtype.is_floating_point:
        numbers = [-math.inf, -100, -3, -1, -0.5, -0.0, 0, 1e-4, 0.5, 1, 2, 2.5, 100, math.inf, math.nan]
    elif dtype == torch.bool:
        numbers = [False, True]
    else:
        limits = torch.iinfo(dtype)
        numbers = [n for n in (limits.min + 1, -7, -2, -1, 0, 1, 2, 7, limits.max) if n >= limits.min]
    x = torch.tensor(numbers, dtype=dtype)
    if isinstance(info, UnaryUfuncInfo):
        return [Sample.of(info.op, x, **info.sample_kwargs("cpu", dtype, x)[0])]
    if isinstance(info, ReductionOpInfo):
        rows = torch.cartesian_prod(x, x, x[-6:-4] if dtype.is_floating_point else x[:2])
        args, kwargs = next(iter(info.generate_args_kwargs(rows, dim=1)))
        return [Sample.of(info.op, rows, *args, **{**kwargs, "dim": 1})]
    y = x[x != 0] if info.rhs_make_tensor_kwargs.get("exclude_zero") and not dtype.is_floating_point else x
    if "polynomial" in info.name:  # The CPU takes a step for each degree.
        y = y[y.double().abs() <= 100]
    pairs = [part.contiguous() for part in torch.cartesian_prod(x, y).unbind(1)]
    return [Sample.of(info.op, *pairs, **info.sample_kwargs("cpu", dtype, x)[0])]


def _modules(info, dtype, layout=None):
    def call(module, given, differentiate, move):
        inputs = tree_map_only(torch.Tensor, LAYOUTS.get(layout, lambda x: x), (given.args, given.kwargs))
        module, (args, kwargs) = move((module, inputs))
        with torch.set_grad_enabled(differentiate):
            return module(*args, **kwargs)

    for training in (True, False) if info.train_and_eval_differ else (True,):
        for sample in info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=training):
            made, given = sample.constructor_input, sample.forward_input
            module = info.module_cls(*made.args, **made.kwargs).to(dtype).train(training)
            if info.is_lazy:
                module(*given.args, **given.kwargs)
            # Without gradients, a module in evaluation may take a fused path.
            for differentiate in (True,) if training else (True, False):
                yield Sample(functools.partial(call, module, given, differentiate))


def _from_module_db(dtype, layout=None):
    infos = module_db if dtype.is_floating_point else ()
    return {info.name: functools.partial(_modules, info, layout=layout) for info in infos}


def _in_layout(layout):
    of_ops = _from_op_db(functools.partial(_laid_out, layout), lambda _: True)
    return lambda dtype: of_ops(dtype) | _from_module_db(dtype, layout)


def _from_op_db(make, applies):
    def suite(dtype):
        infos = (info for info in common_methods_invocations.op_db if dtype in info.supported_dtypes("cpu"))
        return {info.full_name: functools.partial(make, info) for info in infos if applies(info)}

    return suite


SUITES = {
    "ops": _from_op_db(_ops, lambda _: True),
    "modules": _from_module_db,
    **{layout: _in_layout(layout) for layout in LAYOUTS},
    "in-place": _from_op_db(_in_place, lambda info: info.inplace_variant),
    "out": _from_op_db(_out, lambda info: info.supports_out),
    "invalid": _from_op_db(_invalid, lambda info: info.error_inputs_func),
    "spoiled": _from_op_db(_spoiled, lambda info: info.full_name not in _FRAGILE.split()),
    "extremes": _from_op_db(_extremes, lambda i: isinstance(i, UnaryUfuncInfo | BinaryUfuncInfo | ReductionOpInfo)),
    "families": lambda _: cases.FAMILIES,
    "edges": lambda _: cases.EDGES,
}


@functools.cache
def entries(suite, dtype):
    return dict(sorted(SUITES[suite](getattr(torch, dtype)).items()))


def samples(suite, dtype, entry):
    """The samples of an entry, which are the same on every call."""
    for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
        seed(0)
    return list(entries(suite, dtype)[entry](getattr(torch, dtype)))
