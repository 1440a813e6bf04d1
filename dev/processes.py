"""Child processes that log to a file, and loopback ports for them."""

import atexit
import os
import random
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

LOOPBACK = "127.0.0.1"
# Below the kernel's ephemeral range, so no outgoing connection takes a port during a restart.
PORTS = range(20000, 32000)

_reservations: list[socket.socket] = []


def free_port() -> int:
    """A TCP port that stays ours: other test processes see the UDP socket kept on the same number."""
    for port in random.SystemRandom().sample(PORTS, 200):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((LOOPBACK, port))
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port
    raise OSError(f"no free port found from {PORTS.start} to {PORTS.stop}")


class Process:
    """A command that can be started again after it ends, appending to the same log."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self._env = {**os.environ, **(env or {})}
        self._cwd = cwd or log.parent
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int:
        assert self._child is not None, "not started"
        return self._child.pid

    def start(self) -> "Process":
        assert not self.running, f"{self.command[0]} already runs"
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env, cwd=self._cwd
            )
        atexit.register(self.kill)
        return self

    def require_running(self) -> None:
        if not self.running:
            raise ChildProcessError(f"{self.command[0]} has ended:\n{log_tail(self.log)}")

    def kill(self) -> None:
        """kill -9."""
        self._end(signal.SIGKILL)

    def terminate(self) -> int | None:
        """SIGTERM, and the exit status."""
        return self._end(signal.SIGTERM)

    def _end(self, signal_number: int) -> int | None:
        if self._child is None:
            return None
        self._child.send_signal(signal_number)
        status = self._child.wait(timeout=90)
        atexit.unregister(self.kill)
        return status


def log_tail(log: Path, lines: int = 40, since: int = 0) -> str:
    """The last lines written after byte offset `since`."""
    with log.open("rb") as stream:
        stream.seek(since)
        return "\n".join(stream.read().decode(errors="replace").splitlines()[-lines:])
