"""What `replay` places on Alibaba's traces. As a script, it records the named policies anew."""

import hashlib
import json
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from dev.binaries import REPOSITORY
from dev.objects import Json
from tests.compatibility.product import cardledger_json, loaded

DIGESTS = Path(__file__).with_name("replays.json")
FOLDER = REPOSITORY.parent / "shared" / "traces"
NODES = FOLDER / "openb_node_list_gpu_node.csv"
TRACES = ("default", "cpu200", "gpushare40", "gpushare100", "gpuspec25", "multigpu30")
POLICIES = ("binpack", "spread", "pack", "bestfit", "fgd")


def replayed(trace: str, policy: str, folder: Path) -> Json:
    """The digest covers every pod's node and cards."""
    out = folder / "placements.csv"
    files = (f"--nodes={NODES}", f"--pods={FOLDER}/openb_pod_list_{trace}.csv", f"--placements={out}")
    placed = cardledger_json("replay", *files, f"--policy={policy}")["placed"]
    return {"placed": placed, "sha256": hashlib.sha256(out.read_bytes()).hexdigest()}


if __name__ == "__main__":
    digests = loaded(DIGESTS)
    with TemporaryDirectory() as temporary:
        for trace, policy in product(TRACES, sys.argv[1:] or POLICIES):
            digests[f"{trace} {policy}"] = replayed(trace, policy, Path(temporary))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in digests.items())
    DIGESTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
