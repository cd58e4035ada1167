"""Every entry that is not both lowered and right, with the reason. The sweep fails on anything else."""

from typing import NamedTuple


class Group(NamedTuple):
    reason: str
    names: str
    text: str = ""  # What the error or the difference must say.
    only: str = ""  # Limits the entry: "ops|out int8" means either of those suites, in that dtype.


def find(groups, entry):
    for group in groups:
        is_named = group.names == "*" or entry.name in group.names.split()
        if is_named and all(set(entry) & set(one.split("|")) for one in group.only.split()):
            return group
    return None


_INTEGERS = "int64|int32|int16|int8|uint8"

# Right, but some sample runs a kernel of PyTorch's.
FALLBACKS = [
    Group(
        "Unsymmetric eigenproblems and LDL factorisations have no routine.",
        "linalg.eig linalg.eigvals linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve",
    ),
    Group("The result is sparse.", "to_sparse"),
    Group("CSR tensors are left to PyTorch.", "sparse.mm.reduce sparse.sampled_addmm"),
    Group(
        "It takes a loop whose length depends on data, and a graph has no loops.",
        """gcd lcm matrix_exp nn.CTCLoss nn.functional.ctc_loss special.hermite_polynomial_h
        special.hermite_polynomial_he special.laguerre_polynomial_l special.legendre_polynomial_p""",
    ),
    Group(
        "It is rare, and has no rule.",
        "hash_tensor",
    ),
    Group(
        "PyTorch has it only for the CPU, so no program for a device calls it.",
        "nn.functional.interpolate.inter-area torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
    ),
    Group(
        "PyTorch interpolates bytes in a fixed-point arithmetic of its own.",
        """_upsample_bilinear2d_aa nn.functional.interpolate.bicubic nn.functional.interpolate.bilinear
        nn.functional.upsample_bilinear""",
        only="uint8",
    ),
    Group("Only the common ops take complex numbers. test_complex.py lists those that must.", "*", only="complex64"),
    Group("Counting integers between float bounds has no rule.", "arange", only=_INTEGERS),
    Group("Its `out=` form writes running statistics too, and has no rule.", "_native_batch_norm_legit", only="out"),
]

# Some sample raises.
ERRORS = []

# Some sample is unlike the CPU's.
DIFFERENCES = [
    Group(
        "As on CUDA, the statistics that are saved for a half type are float32.",
        "_batch_norm_with_update _native_batch_norm_legit native_batch_norm native_layer_norm",
        "is (torch.float32",
        "float16|bfloat16",
    ),
    Group(
        "The CPU is right to only six or seven digits in float64, and loses the phase at arguments near 2^31.",
        "special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1",
        "not close",
        "float64|int32",
    ),
    Group(
        "Where every term of the sum is zero, the device gives zero and the CPU NaN.",
        "polygamma.polygamma_n_1 polygamma.polygamma_n_2 polygamma.polygamma_n_3 polygamma.polygamma_n_4 special.zeta",
        "difference: nan",
        "extremes",
    ),
    Group(
        "The CPU gives NaN where the value overflows, and a number for NaN.",
        " ".join(f"special.{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"),
        "difference: nan",
        "extremes",
    ),
    Group(
        "Infinity as an integer is undefined. As on CUDA, a GPU saturates.",
        "byte char int long short",
        "not equal",
        "extremes gpu|gpu-always",
    ),
    Group(
        "PyTorch leaves open which index equal values have. The device's are those of a stable sort.",
        "kthvalue mode sort topk",
        "result 1",
        f"{_INTEGERS}|bool|float16|bfloat16",
    ),
    Group("For the same reason, equal values may swap their gradients.", "msort", "gradient 0", "float16|bfloat16"),
    Group(
        "Whether the CPU keeps channels last in three dimensions depends on sizes and threads. The device always does.",
        """nn.Conv3d nn.ConvTranspose3d nn.LazyConv3d nn.LazyConvTranspose3d nn.functional.conv3d
        nn.functional.conv_transpose3d""",
        "has the strides",
        "channels-last",
    ),
]
