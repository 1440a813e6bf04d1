"""Private namespaces in which an unprivileged user looks like root, on a root folder of its own.

Real root only starts them, to map a range of ids: a container's user must differ from its runtime's.
"""

import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dev.node.isolation import NOBODY
from dev.node.machine import hand_over

MOST_SECONDS = 3600
MOST_MEMORY = 6 * 2**30
# For each process. The watchdog holds their sum.
_LIMITS = (f"--data={MOST_MEMORY}", "--nproc=4096")
# Root inside is nobody outside. The other ids lie far above those that a system gives to its users.
_ID_MAP = f"0 {NOBODY} 1\n1 1900000001 65535\n"
_PATH = "/opt:/usr/sbin:/usr/bin"
# It reads the root's files from its input.
_CHANGE_ROOT = """
mount --bind "$0" "$0"; cd "$0"
tar --extract --exclude './dev/*'
for name in null zero full random urandom tty; do touch dev/$name; mount --bind /dev/$name dev/$name; done
ln -s /proc/self/fd dev/fd
mkdir -p dev/shm old
mount --rbind /sys sys
mount -t proc proc proc
pivot_root . old; cd /; umount --lazy /old
mount --make-rshared /
"""


@dataclass(frozen=True)
class Namespaces:
    # As the machine knows their first process, and their `/`.
    pid: int
    root: Path

    def enter(self) -> list[str]:
        """Goes before a command."""
        clean = ["env", "-i", f"PATH={_PATH}", "HOME=/root"]
        return ["prlimit", *_LIMITS, "nsenter", f"--target={self.pid}", "--all", *clean]

    def run(self, *command: str | Path, reading: Path | None = None) -> str:
        with (reading or Path(os.devnull)).open("rb") as source:
            done = subprocess.run([*self.enter(), *command], stdin=source, capture_output=True, check=False)
        if done.returncode:
            said = (done.stdout + done.stderr).decode(errors="replace")[-4000:]
            raise ChildProcessError(f"{' '.join(map(str, command))} failed:\n{said}")
        return done.stdout.decode()


@contextmanager
def private_namespaces(files: Path, *, own_network: bool) -> Iterator[Namespaces]:
    """`files` is a tar archive of their root. All that runs in them ends with them, or with this process."""
    root = Path(tempfile.mkdtemp(prefix="cardledger-pods-", dir="/tmp"))
    hand_over(root)
    kinds: Sequence[str] = ("--user", "--mount", "--pid", "--ipc", "--uts", *["--net"] * own_network)
    unprivileged = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--pdeathsig=KILL"]
    # A shell reaps orphans, as a first process must.
    first = ["sh", "-c", f"sleep {MOST_SECONDS}; :"]
    holder = subprocess.Popen([*unprivileged, "unshare", *kinds, "--fork", "--kill-child", *first], cwd="/")
    children: list[psutil.Process] = []
    try:
        while not (children := psutil.Process(holder.pid).children()):
            if holder.poll() is not None:
                raise ChildProcessError("this system gives an unprivileged user no private namespaces")
            time.sleep(0.01)
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{children[0].pid}/{name}").write_text(_ID_MAP)
        threading.Thread(target=_cap_memory, args=(children[0],), daemon=True).start()
        made = Namespaces(children[0].pid, root)
        made.run("sh", "-ec", _CHANGE_ROOT, root, reading=files)
        yield made
    finally:
        holder.kill()
        holder.wait()
        # The kernel ends the rest, and their mounts with them.
        psutil.wait_procs(children, timeout=30)
        shutil.rmtree(root, ignore_errors=True)


def _cap_memory(first: psutil.Process) -> None:
    def memory_of(process: psutil.Process) -> int:
        with suppress(psutil.Error):
            uid = process.uids().real
            if uid == NOBODY or uid > 1_900_000_000:
                used = process.memory_info()
                return int(used.rss - used.shared)
        return 0

    while first.is_running():
        if sum(map(memory_of, psutil.process_iter())) > MOST_MEMORY:
            print(f"The namespaces have passed {MOST_MEMORY >> 30} GiB of memory, and are ended.", flush=True)
            first.kill()
        time.sleep(1)
