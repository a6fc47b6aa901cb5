"""What our code keeps in a Python worker and on its node between tasks."""

import gc
import hashlib
import mmap
import os
import pickle
import shutil
import socket
import sys
import tempfile
import weakref
import zipimport
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path

from spe_spark.blocks.block import Arrays

_CACHE_LINE = 64


def tune_worker() -> None:
    """Cut the fixed cost of this worker's later tasks.

    Between tasks Spark collects garbage, and some releases reread every zip file on the path. Both
    are slow once Numba and pandas are loaded. Python makes a zip importer again when it needs one.
    """
    _send_at_once()
    _tune(len(sys.modules))


@cache
def _send_at_once() -> None:
    """Nagle's algorithm and delayed acknowledgements hold up each task on a worker's TCP socket for 40 ms."""
    sockets = weakref.WeakSet(each for each in gc.get_objects() if type(each) is socket.socket)

    def set_option(option: int) -> None:
        for each in sockets:
            with suppress(OSError):  # It is closed, or not TCP.
                each.setsockopt(socket.IPPROTO_TCP, option, 1)

    set_option(socket.TCP_NODELAY)
    # The JVM's end cannot be changed, so it must be acknowledged at once. Linux forgets that option on sending,
    # and the only hook after a task's last send is Spark's full garbage collection.
    if hasattr(socket, "TCP_QUICKACK"):
        gc.callbacks.append(
            lambda _, info: set_option(socket.TCP_QUICKACK) if info["generation"] == 2 else None
        )


@cache
def _tune(modules: int) -> None:
    """Runs again after new imports, as Numba makes most of its own at the first kernel call."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimport.zipimporter):
            del sys.path_importer_cache[path]
    gc.freeze()


class MemoryCache:
    """Arrays in this process's memory."""

    def __init__(self) -> None:
        self._slots: dict[str, tuple[str, Arrays]] = {}

    def __call__(self, slot: str, version: str, compute: Callable[[], Arrays]) -> Arrays:
        if slot not in self._slots or self._slots[slot][0] != version:
            self._slots[slot] = version, compute()
        return self._slots[slot][1]


class NodeCache:
    """Memory-mapped arrays that all of an executor's workers share, private to one exchange.

    They lie in the executor's scratch folder, which Spark removes when the executor ends.
    """

    def __init__(self, *names: str) -> None:
        scratch = os.environ["SPARK_LOCAL_DIRS"].split(",")[0]
        self._folder = Path(scratch, "spe-spark-" + names[0], *names[1:])

    def __call__(self, slot: str, version: str, compute: Callable[[], Arrays]) -> Arrays:
        version = (
            version if version.isalnum() else hashlib.sha256(version.encode()).hexdigest()
        )  # It names a file.
        arrays = self.find(slot, version)
        return self.keep(slot, version, compute()) if arrays is None else arrays

    def find(self, slot: str, version: str) -> Arrays | None:
        try:
            with open(self._folder / slot / version, "rb") as file:
                content, spans = pickle.load(file)
                # Copy-on-write, because Numba compiles a second time for read-only arrays.
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))[
                    _padded(file.tell()) :
                ]
        except FileNotFoundError:
            return None
        return pickle.loads(content, buffers=[data[first:past] for first, past in spans])

    def keep(self, slot: str, version: str, arrays: Arrays) -> Arrays:
        """One file, since every task opens it: a pickle without the arrays' data, and then that data."""
        buffers: list[pickle.PickleBuffer] = []
        content = pickle.dumps(arrays, protocol=5, buffer_callback=buffers.append)
        sizes = [each.raw().nbytes for each in buffers]
        firsts = accumulate(map(_padded, sizes), initial=0)
        parent = self._folder / slot
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            pickle.dump(
                (content, [(first, first + size) for first, size in zip(firsts, sizes, strict=False)]), file
            )
            for each in buffers:
                file.seek(_padded(file.tell()))
                file.write(each.raw())
        for outdated in parent.iterdir():
            if outdated.name != version:
                outdated.unlink(missing_ok=True)
        os.replace(file.name, parent / version)  # A speculative copy of this task sees all of it or none.
        return arrays

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _padded(size: int) -> int:
    return -(-size // _CACHE_LINE) * _CACHE_LINE
