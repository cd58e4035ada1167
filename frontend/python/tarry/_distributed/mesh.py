"""This process's position in the mesh, and the key-value store of the mesh service."""

import ctypes

from tarry._core import native, stand_in


class _MeshInfo(ctypes.Structure):
    _fields_ = [
        ("index", ctypes.c_int32),
        ("count", ctypes.c_int32),
        ("device_count", ctypes.c_int32),  # How many devices this process has, in a mesh.
        ("needs_network", ctypes.c_int32),
        ("service", ctypes.c_char_p),
        ("address", ctypes.c_char_p),
    ]


# membership.py sets these.
info = _MeshInfo(count=1)
per_rank = False
# Whether each rank has exactly one device, which is its own. Only then can collectives be recorded.
is_connected = False


def process_index() -> int:
    """This process's position in the mesh, from 0."""
    return info.index


def process_count() -> int:
    """How many processes the mesh has: 1 without one."""
    return info.count


def address() -> str:
    """The IP address at which the other processes reach this one."""
    return (info.address or b"127.0.0.1").decode()


def service() -> str:
    return info.service.decode()


def variables(service: str, index: int, count: int) -> dict[str, str]:
    """The environment variables that make a process a member of a mesh."""
    place = {"TARRY_MESH": service, "TARRY_PROCESS_INDEX": str(index), "TARRY_NUM_PROCESSES": str(count)}
    # By themselves they would also make tarry stand in for CUDA.
    return place | {"TARRY_AS_CUDA": str(int(stand_in.is_on))}


def put(key: str, value: bytes) -> None:
    """Sets a small value in the mesh service."""
    native.core.tarry_mesh_put(key.encode(), value, ctypes.c_int64(len(value)))


def get(key: str) -> bytes:
    """Waits for a value that some process puts."""
    size = ctypes.c_int64(1024)
    while True:
        value = ctypes.create_string_buffer(size.value)
        native.core.tarry_mesh_get(key.encode(), value, ctypes.byref(size))
        if size.value <= len(value):
            return value.raw[: size.value]


def gather(key: str, text: str, count: int | None = None) -> list[str]:
    """All-gathers `text` from all processes, or from the first `count`. A key may be used only once."""
    if info.count == 1:
        return [text]
    put(f"{key}/{info.index}", text.encode())
    return [get(f"{key}/{index}").decode() for index in range(count or info.count)]
