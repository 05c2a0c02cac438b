"""Times opdiff beside what users do without it: fp64 in PyTorch, then assert_close."""

import argparse
import re
from pathlib import Path

import goals
import timing
import torch
import wide

parser = argparse.ArgumentParser(prog="./dev peers", description=__doc__)
parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
parser.add_argument("--seconds", type=float, default=1, help="spent on a row, at least")
parser.add_argument(
    "words",
    nargs="*",
    metavar="[wide] PATTERN",
    help="wide times every operator and way in; a row is run if its name matches every pattern",
)
arguments = parser.parse_args()
part = wide if arguments.words[:1] == ["wide"] else goals
patterns = arguments.words[part is wide :]

rows = [
    row
    for row in part.rows(arguments.build.resolve())
    if all(re.search(pattern, row.name) for pattern in patterns)
]
if not rows:
    parser.error(f"no row matches {' '.join(patterns)}")
torch.manual_seed(0)
timing.show(rows, arguments.seconds)
