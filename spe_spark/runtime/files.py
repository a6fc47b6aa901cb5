"""Small files and folders on any file system that Spark's Hadoop configuration can reach."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from spe_spark.errors import InputError


class Files:
    def __init__(self, spark: SparkSession) -> None:
        self._jvm = cast(Any, spark._jvm)
        self._configuration = spark._jsparkSession.sessionState().newHadoopConf()
        self._path = self._jvm.org.apache.hadoop.fs.Path

    def _open(self, path: str) -> tuple[Any, Any]:
        location = self._path(path)
        try:
            system = location.getFileSystem(self._configuration)
        except Py4JJavaError as error:
            raise InputError(
                f"The file system of a path cannot be opened: {error.java_exception.getMessage()}"
            ) from None
        # Hadoop's local checksums would reject a file, such as LATEST, that a person has edited.
        return system.getRaw() if _is_local(system) else system, location

    def exists(self, path: str) -> bool:
        system, location = self._open(path)
        return system.exists(location)

    def is_folder(self, path: str) -> bool:
        system, location = self._open(path)
        return system.isDirectory(location)

    def absolute(self, path: str) -> str:
        system, location = self._open(path)
        return system.makeQualified(location).toString()

    def names(self, folder: str) -> list[str]:
        """The sorted entries of a folder, or none if it is missing."""
        system, location = self._open(folder)
        if not system.exists(location):
            return []
        return sorted(status.getPath().getName() for status in system.listStatus(location))

    def modified(self, path: str) -> float:
        """When a folder's entries last changed, in seconds since 1970. Object stores do not date folders."""
        system, location = self._open(path)
        statuses = [system.getFileStatus(location), *system.listStatus(location)]
        return max(status.getModificationTime() for status in statuses) / 1000

    @contextmanager
    def scratch(self, folder: str) -> Iterator[None]:
        """Make a folder, and afterwards delete it, along with any parents made for it that are then empty."""
        system, location = self._open(self.absolute(folder))
        made, parent = [], location.getParent()
        while parent and not system.exists(parent):
            made.append(parent)
            parent = parent.getParent()
        try:
            writable = system.mkdirs(location)
        except Py4JJavaError:
            writable = False
        if not writable:
            raise InputError(
                f"Cannot write in {parent.toString()}. Name an output where a folder can be made."
            )
        try:
            yield
        finally:
            system.delete(location, True)
            with suppress(Py4JJavaError):  # Deleting a folder that is not empty fails, as it should.
                for each in made:
                    system.delete(each, False)

    def replace(self, source: str, target: str, aside: str) -> None:
        """Rename over a file or folder, which waits at `aside` until the new one is in place."""
        if self.exists(target):
            self.rename(target, aside)
        self.rename(source, target)
        self.delete(aside)

    def read_text(self, path: str) -> str:
        system, location = self._open(path)
        stream = system.open(location)
        try:
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream)).decode()
        finally:
            stream.close()

    def write(self, path: str, content: str | bytes) -> None:
        """Create or replace a file so that a reader sees all of the old content or all of the new."""
        system, location = self._open(path)
        # An object store shows an upload only when it is whole, and cannot rename atomically.
        renames = system.getUri().getScheme() in ("file", "hdfs", "viewfs", "webhdfs")
        draft = (
            self._path(location.getParent(), f".{location.getName()}.{uuid.uuid4().hex}")
            if renames
            else location
        )
        stream = system.create(draft, True)
        stream.write(bytearray(content.encode() if isinstance(content, str) else content))
        stream.close()
        if _is_local(system):
            self.rename(draft.toString(), path)
        elif renames:
            hadoop = self._jvm.org.apache.hadoop.fs
            options = self._jvm.java.lang.reflect.Array.newInstance(
                hadoop.Options.Rename.OVERWRITE.getClass(), 1
            )
            options[0] = hadoop.Options.Rename.OVERWRITE
            hadoop.FileContext.getFileContext(system.getUri(), self._configuration).rename(
                draft, location, options
            )

    def rename(self, source: str, target: str) -> None:
        system, location = self._open(source)
        if not system.rename(location, self._path(target)):
            raise OSError(f"Could not rename {source} to {target}")

    def delete(self, path: str) -> None:
        system, location = self._open(path)
        system.delete(location, True)


def _is_local(system: Any) -> bool:
    return system.getUri().getScheme() == "file"
