"""The examples in `config/` stay true."""

import shlex
import subprocess

import yaml

from dev.binaries import REPOSITORY
from dev.service import CARDLEDGER


def test_the_example_profile_is_what_its_command_prints():
    text = (REPOSITORY / "config/scheduler.yaml").read_text()
    arguments = shlex.split(text.splitlines()[0].partition(": cardledger ")[2])
    printed = subprocess.check_output([*CARDLEDGER, *arguments], cwd=REPOSITORY)
    assert yaml.safe_load(printed) == yaml.safe_load(text)
