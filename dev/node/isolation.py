"""Runs a node's program in private namespaces: `python isolation.py ROOT PORT PROGRAM [ARGUMENT...]`.

A kubelet sets sysctls, makes cgroups and mounts file systems. Here it is an unprivileged user who only
looks like root. It can write to the folder ROOT, which is its `/`, and reach one loopback PORT.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

NOBODY = 65534
LOOPBACK = "127.0.0.1"
READ_ONLY = ("usr", "bin", "sbin", "lib", "lib64", "etc", "sys")
DEVICES = ("dev/null", "dev/zero", "dev/random", "dev/urandom")

# From the kernel's headers. The namespaces are mount, cgroup, UTS, IPC, user, PID and network.
CLONE_NEW_ALL = 0x20000 | 0x2000000 | 0x4000000 | 0x8000000 | 0x10000000 | 0x20000000 | 0x40000000
MS_BIND, MS_REC, MS_PRIVATE, MNT_DETACH = 0x1000, 0x4000, 0x40000, 2
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
PR_SET_PDEATHSIG, PR_SET_DUMPABLE = 1, 4
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def _system_call(name: str, *arguments: object) -> None:
    if getattr(_libc, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _fork(work: Callable[[], int]) -> int:
    if child := os.fork():
        return child
    try:
        os._exit(work())
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)


def _exit_code(child: int) -> int:
    return abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _enter_namespaces() -> None:
    if os.getuid() == 0:
        # The machine's root could still write to /proc/sys from inside a user namespace.
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        _system_call("prctl", PR_SET_DUMPABLE, 1)
    user, group = os.getuid(), os.getgid()
    _system_call("unshare", CLONE_NEW_ALL)
    for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
        Path("/proc/self", name).write_text(text)
    _system_call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)


def _bind(source: Path, target: Path) -> None:
    _system_call("mount", bytes(source), bytes(target), None, MS_BIND | MS_REC, None)


def _change_root(root: Path) -> None:
    _system_call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    _bind(root, root)
    for name in ("proc", "dev", "tmp"):
        (root / name).mkdir(exist_ok=True)
    read_only = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
    for name in (name for name in READ_ONLY if Path("/", name).exists()):
        (root / name).mkdir(exist_ok=True)
        _bind(Path("/", name), root / name)
        arguments = (AT_FDCWD, bytes(root / name), AT_RECURSIVE, read_only, ctypes.c_size_t(len(read_only)))
        _system_call("syscall", SYS_MOUNT_SETATTR, *arguments)
    for name in DEVICES:
        (root / name).touch()
        _bind(Path("/", name), root / name)
    _system_call("mount", b"proc", bytes(root / "proc"), b"proc", 0, None)
    os.chdir(root)
    # This stacks the old root on the new one, from where it can be unmounted.
    _system_call("pivot_root", b".", b".")
    _system_call("umount2", b".", MNT_DETACH)
    os.chdir("/")


def _run_inside(root: Path, port: int, command: list[str], outside: socket.socket) -> int:
    _enter_namespaces()
    with socket.socket() as listener:
        fcntl.ioctl(listener, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        listener.bind((LOOPBACK, port))
        listener.listen()
        socket.send_fds(outside, [b"."], [listener.fileno()])

    def become_program() -> int:
        _system_call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
        _change_root(root)
        os.execv(command[0], command)

    # Only a child is in the new PID namespace.
    return _exit_code(_fork(become_program))


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _relay(listener: socket.socket, port: int) -> None:
    """Joins each connection made inside to the same port outside."""
    while True:
        inner, _ = listener.accept()
        try:
            outer = socket.create_connection((LOOPBACK, port))
        except OSError:
            inner.close()
            continue
        for ends in ((inner, outer), (outer, inner)):
            threading.Thread(target=_copy, args=ends, daemon=True).start()


def main() -> int:
    root, port, *command = sys.argv[1:]
    ours, theirs = socket.socketpair()
    child = _fork(lambda: _run_inside(Path(root), int(port), command, theirs))
    theirs.close()
    for descriptor in socket.recv_fds(ours, 1, 1)[1]:
        threading.Thread(
            target=_relay, args=(socket.socket(fileno=descriptor), int(port)), daemon=True
        ).start()
    return _exit_code(child)


if __name__ == "__main__":
    sys.exit(main())
