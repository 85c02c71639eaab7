"""Time cbrun beside bare Docker and Harbor, and print the ratios with their spread."""

import os
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from tabulate import tabulate

from speed import commands, resources, trials
from speed.bench import Bench

PARTS = {
    "trials": trials.trivial_trials,
    "judge": trials.judging,
    "check": trials.checking,
    "scale": trials.scaling,
    "cluster": trials.cluster,
    "start": commands.start_up,
    "image": resources.second_image,
    "workspace": resources.workspaces,
    "log": resources.long_log,
    "idle": resources.idling,
    # Last, since they make this process grow, and a child's peak memory starts at its parent's.
    "benchmarks": commands.benchmarks,
    "commands": commands.run_folders,
}

parser = ArgumentParser("make speed ARGS=", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
parser.add_argument("--rounds", type=int, default=3, help="timed rounds, after one that warms the caches")
parser.add_argument("--cases-root", type=Path, help="the suites for `judge` and `check` (default: the starters)")
args = parser.parse_args()
if unknown := set(args.parts) - PARTS.keys():
    parser.error(f"there is no part {min(unknown)}")

with tempfile.TemporaryDirectory(prefix="cbrun-speed-") as scratch:
    os.environ["CBRUN_IMAGE_NAMESPACE"] = "cbrun-speed"
    bench = Bench(Path(scratch), args.rounds, args.cases_root and args.cases_root.resolve())
    rows = [row for name in args.parts or PARTS for row in PARTS[name](bench)]
print(tabulate(rows, ["Work", "Median (least to most)", "Target", ""], "github", disable_numparse=True))
