"""Runs the load test headless, writes locust's HTML report, and exits non-zero on any failure."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from loadtest.clusters import Fleet
from loadtest.serving import serving
from loadtest.shapes import add_options, positive

_HERE = Path(__file__).parent
# For the pods that are under way when a shape ends. One cut off would spoil the recount.
_STOP_SECONDS = 70


def run_locust(url: str, options: argparse.Namespace) -> int:
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.unlink(missing_ok=True)
    command = [
        *(sys.executable, "-m", "locust", f"--locustfile={_HERE / 'locustfile.py'}"),
        *("--headless", "--only-summary", f"--stop-timeout={_STOP_SECONDS}"),
        *(f"--host={url}", f"--html={options.report}"),
        *(f"--seconds={options.seconds}", f"--traces={options.traces}"),
        *([f"--shape={options.shape}"] if options.shape else []),
        *(["--allow-live"] if options.allow_live else []),
    ]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(_HERE.parent)}, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m loadtest", description=__doc__)
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--url", help="a running service (default: start one on the embedded back end)")
    target.add_argument("--nodes", type=positive, default=200, help="of the service that is started")
    parser.add_argument("--report", type=Path, default=Path("build/loadtest.html"))
    add_options(parser)
    options = parser.parse_args()
    with ExitStack() as stack:
        url = options.url
        if url is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cardledger-loadtest-")))
            dump = Fleet.of(options.nodes).write_dump(folder / "cluster.json")
            url = stack.enter_context(serving(folder, f"--cluster={dump}")).url
        status = run_locust(url, options)
    if options.report.exists():
        print(f"The report is {options.report}")
    return status


if __name__ == "__main__":
    sys.exit(main())
