"""Appends what a shadow sees to its recording."""

import fcntl
import logging
import os
from pathlib import Path

from extender.model.errors import InputError
from extender.simulation.recording import HEADER_LINE, line_for
from extender.simulation.steps import ClusterStep, NodeGone, NodeSeen, QuotaSeen

log = logging.getLogger(__name__)


class Recorder:
    """Unbuffered, so that the file can be read at any time and a kill costs at most one line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Most events of nodes and quotas change nothing that is recorded.
        self._digests: dict[tuple[str, ...], int] = {}
        try:
            self._file = path.open("a+b", buffering=0)
        except OSError as error:
            raise InputError(f"cannot record to {path}: {error.strerror or error}") from None
        try:
            self._begin()
        except (OSError, InputError) as error:
            self.close()
            raise InputError(
                f"cannot record to {path}: {getattr(error, 'strerror', None) or error}"
            ) from None

    def write(self, step: ClusterStep) -> None:
        if self._file.closed:
            return
        line = line_for(step)
        if self._is_repeat(step, line):
            return
        try:
            self._append(line)
        except OSError as error:
            # A recording with a hole would mislead, and the comparison is useful without one.
            log.error("the recording stops here", extra={"file": str(self._path), "cause": error.strerror})
            self.close()

    def close(self) -> None:
        self._file.close()

    def _begin(self) -> None:
        descriptor = self._file.fileno()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("another shadow is recording to it") from None
        if size := os.fstat(descriptor).st_size:
            if os.pread(descriptor, len(HEADER_LINE), 0) != HEADER_LINE:
                raise InputError("it exists, and is no recording of this version")
            if os.pread(descriptor, 1, size - 1) != b"\n":
                self._append(b"\n")
        self._append(HEADER_LINE)

    def _append(self, content: bytes) -> None:
        while content:
            content = content[self._file.write(content) :]

    def _is_repeat(self, step: ClusterStep, line: bytes) -> bool:
        if isinstance(step, NodeGone):
            self._digests.pop((step.name,), None)
        if not isinstance(step, NodeSeen | QuotaSeen):
            return False
        key = (step.node.metadata.name,) if isinstance(step, NodeSeen) else (step.namespace, step.name)
        last, self._digests[key] = self._digests.get(key), hash(line)
        return last == hash(line)
