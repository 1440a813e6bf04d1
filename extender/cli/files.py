"""Reading and writing the files that commands are given. Every failure names the file."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from extender.cli.long_runs import Progress
from extender.cli.terminal import printable
from extender.cluster.dump import KINDS, Json, Kinds, parse_dump
from extender.model.errors import InputError
from extender.model.settings import Settings, parse_settings
from extender.workloads.kinds import enabled_workloads

if TYPE_CHECKING:
    from extender.model.node import NodeFacts
    from extender.simulation.trace import TracePod

T = TypeVar("T")


def read_file(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_settings(path: Path | None) -> Settings:
    return Settings() if path is None else read_file(path, _parse_settings)


def _parse_settings(content: bytes) -> Settings:
    # Only the table of kinds can tell a misspelt one.
    enabled_workloads(settings := parse_settings(content))
    return settings


def read_dump(path: Path, kinds: Kinds = KINDS) -> list[Json]:
    progress = partial(Progress(), title=printable(f"Reading {path.name}"))
    objects, warning = read_file(path, partial(parse_dump, kinds={**KINDS, **kinds}, progress=progress))
    if warning:
        _warn(path, warning)
    return objects


def read_trace(
    nodes: Path, pods: Path, *, timed: bool, traits: bool = False
) -> tuple[list["NodeFacts"], list["TracePod"]]:
    # Imported here so that the other commands start without NumPy.
    from extender.simulation.trace import parse_nodes, parse_pods

    cluster = read_file(nodes, parse_nodes)
    parse = partial(parse_pods, timed=timed, traits=traits, nodes=cluster, warn=partial(_warn, pods))
    return cluster, read_file(pods, parse)


def _warn(path: Path, warning: str) -> None:
    print(printable(f"cardledger: warning: {path}: {warning}"), file=sys.stderr)


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Fails before a long run starts, and never lets an output replace an input."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"cannot write {path}: {cause}")
    if path.is_file() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"cannot write {path}: it is one of the inputs")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: Permission denied")


def write_file(path: Path, content: bytes) -> None:
    """A file is replaced whole or not at all. A pipe or a device, such as /dev/stdout, is written to."""
    try:
        if path in (Path("/dev/stdout"), Path("/dev/fd/1")):
            # Opened anew, a file that it is redirected to would be overwritten by what is printed next.
            sys.stdout.buffer.write(content)
            return
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".cardledger-") as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
