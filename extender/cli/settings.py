"""`settings`: what the leader runs with."""

from typing import Any

import yaml

from extender.cli.client import AsJson, Client, asks_the_service
from extender.cli.screen import show_json


@asks_the_service
def settings(client: Client, as_json: AsJson = False) -> None:
    """Print the settings that the leader runs with, defaults filled in, as a settings file."""
    told = client.fetch("/api/v1/settings", dict[str, Any])
    if as_json:
        show_json(told)
    else:
        print(yaml.safe_dump(told, sort_keys=False), end="")
