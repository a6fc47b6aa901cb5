"""What a comparison has finished so far, kept in a file so that it can resume."""

import json
from collections.abc import Callable
from typing import Any

from spe_spark.errors import InputError
from spe_spark.runtime.files import Files


class Journal:
    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder, self._path = files, folder, f"{folder}/journal.json"
        if not files.exists(self._path) and any(not name.startswith(".") for name in files.names(folder)):
            raise InputError(f"{folder} holds something other than a comparison. Name a new --output.")
        self._entries: dict[str, Any] = (
            json.loads(files.read_text(self._path)) if files.exists(self._path) else {}
        )

    def once(self, key: str, work: Callable[[], Any]) -> Any:
        """What `work` gave in an earlier attempt, or gives now."""
        if key not in self._entries:
            self._entries[key] = work()
            self._files.write(self._path, json.dumps(self._entries))
        return self._entries[key]

    def require(self, key: str, value: str) -> None:
        if self.once(key, lambda: value) != value:
            raise InputError(
                f"{self._folder} holds a comparison of other data or settings. Name a new --output."
            )
