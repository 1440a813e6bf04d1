"""Reading and writing the files that commands are given. Every failure names the file."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from extender.model.errors import InputError
from extender.model.settings import Settings, parse_settings

T = TypeVar("T")


def read_file(path: Path, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_settings(path: Path | None) -> Settings:
    return Settings() if path is None else read_file(path, parse_settings)
