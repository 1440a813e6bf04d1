import argparse
import shlex

from dev import soak as package
from dev.service import CARDLEDGER
from dev.soak.run import soak
from dev.verdict import run_and_report

parser = argparse.ArgumentParser(prog="python -m dev.soak", description=package.__doc__)
parser.add_argument("--seed", type=int, default=1, help="fixes the pods and the faults, but not their timing")
parser.add_argument("--faults", type=int, default=200, help="how many faults must strike")
parser.add_argument(
    "--command", type=shlex.split, default=CARDLEDGER, help="what to run in place of cardledger"
)
arguments = parser.parse_args()
run_and_report("soak", lambda plane: soak(plane, arguments.seed, arguments.faults, command=arguments.command))
