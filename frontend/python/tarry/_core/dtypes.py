"""The dtypes that tarry computes in."""

import torch

# In the order of `tarry_dtype` in the C API, each with its number in `c10::ScalarType`.
SCALAR_TYPES = {torch.bool: 11, torch.uint8: 0, torch.int8: 1, torch.int16: 2, torch.int32: 3, torch.int64: 4}
SCALAR_TYPES |= {torch.float16: 5, torch.bfloat16: 15, torch.float32: 6, torch.float64: 7}
DTYPES = tuple(SCALAR_TYPES)
# A trace may hold these too, but the compiler sees each as pairs of real numbers.
SCALAR_TYPES |= {torch.complex32: 8, torch.complex64: 9, torch.complex128: 10}
