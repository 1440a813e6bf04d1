"""The example cluster of `serve --demo`, and what to try on it."""

import shlex
import sys

import orjson

_LIMITS = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 30000}
_POD = {"metadata": {"name": "try-me"}, "spec": {"containers": [{"resources": {"limits": _LIMITS}}]}}


def greeting(url: str) -> str:
    asking = orjson.dumps({"Pod": _POD, "NodeNames": ["a100-1", "a100-2", "l4-1"]}).decode()
    binding = orjson.dumps({"PodName": "try-me", "PodNamespace": "default", "Node": "a100-2"}).decode()
    command = shlex.quote(sys.argv[0])
    return (
        f"\ncardledger is serving an example cluster. The dashboard is at {url}/\n\n"
        f"Ask where a pod of 30000 MiB fits:\n  curl {url}/filter --data '{asking}'\n\n"
        f"Bind it:\n  curl {url}/bind --data '{binding}'\n\n"
        f"See every card, and why a pod waits:\n  {command} top --url {url}\n"
        f"  {command} explain research/sweep --url {url}\n"
    )
