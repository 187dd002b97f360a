"""The CUDA runtime through ctypes, for tests that stand in for PyTorch, CuPy or JAX."""

import contextlib
import ctypes

import numpy as np
import winnow  # noqa: F401

CUDA = ctypes.CDLL("libcudart.so.13")  # The one that winnow has loaded.
PER_THREAD = 2
DEVICE_TO_DEVICE = 3


def call(name, *arguments):
    assert getattr(CUDA, name)(*arguments) == 0, name


def make(name, *arguments):
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


class Stream:
    """Shaped like PyTorch's. It does not wait for the default stream."""

    def __init__(self):
        self.handle = make("cudaStreamCreateWithFlags", 1)
        self.cuda_stream = self.handle.value

    def synchronize(self):
        call("cudaStreamSynchronize", self.handle)

    def __del__(self):
        CUDA.cudaStreamDestroy(self.handle)


def copy_async(to, source, like, stream):
    """Copies as many bytes as the array `like` has, between two device addresses."""
    size = ctypes.c_size_t(np.asarray(like).nbytes)
    addresses = map(ctypes.c_void_p, (to, source))
    call("cudaMemcpyAsync", *addresses, size, DEVICE_TO_DEVICE, ctypes.c_void_p(stream))


class Graph:
    @contextlib.contextmanager
    def capture(self, stream):
        """In the global mode, as PyTorch does it."""
        call("cudaStreamBeginCapture", stream.handle, 0)
        yield
        graph = ctypes.c_void_p()
        call("cudaStreamEndCapture", stream.handle, ctypes.byref(graph))
        self.launchable = make("cudaGraphInstantiate", graph, ctypes.c_ulonglong(0))
        call("cudaGraphDestroy", graph)

    def launch(self, stream):
        call("cudaGraphLaunch", self.launchable, stream.handle)
        stream.synchronize()

    def destroy(self):
        call("cudaGraphExecDestroy", self.launchable)


def current_device():
    device = ctypes.c_int()
    call("cudaGetDevice", ctypes.byref(device))
    return device.value


def has_context(device):
    function = ctypes.c_void_p()
    name, flags = b"cuDevicePrimaryCtxGetState", ctypes.c_ulonglong(0)
    call("cudaGetDriverEntryPointByVersion", name, ctypes.byref(function), 12000, flags, None)
    state = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    unused, active = ctypes.c_uint(), ctypes.c_int()
    assert state(function.value)(device, ctypes.byref(unused), ctypes.byref(active)) == 0
    return bool(active.value)
