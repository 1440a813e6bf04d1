"""Makes the node's namespaces, and runs a command in their network: `python -m dev.pods COMMAND...`.

The command starts the control plane and the node with `real_cluster`. Nothing in that network can reach out.
"""

import os
import subprocess
import sys

from dev.pods.cluster import ADDRESS, BRIDGE, NODE_VARIABLE
from dev.pods.images import all_images, node_files
from dev.pods.namespaces import private_namespaces

_NETWORK = f"""
ip link set lo up
ip link add {BRIDGE} type bridge
ip address add {ADDRESS}/16 dev {BRIDGE}
ip link set {BRIDGE} up
ip route add default dev {BRIDGE}
"""


def main() -> int:
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("this needs root on Linux, to give an unprivileged user a range of ids")
    # Now, while there is a network.
    all_images()
    with private_namespaces(node_files(), own_network=True) as inside:
        inside.run("sh", "-ec", _NETWORK)
        env = os.environ | {NODE_VARIABLE: f"{inside.pid}:{inside.root}"}
        return subprocess.run(
            ["nsenter", f"--target={inside.pid}", "--net", *sys.argv[1:]], env=env
        ).returncode


if __name__ == "__main__":
    sys.exit(main())
