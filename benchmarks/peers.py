"""The variables of a process that times PyTorch itself."""

# At its best, with a malloc that keeps its pages.
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
}
