"""Runs exported cases with h5py and NumPy alone, as on a machine that opdiff cannot reach.

opdiff export cases --op gemm --path fp16 --suite model.toml
python run_cases.py cases
opdiff check cases
"""

import json
import sys
from pathlib import Path

import h5py
import numpy as np


def linear(x, weights, alpha):
    """The kernel under test."""
    return (alpha * (x.astype(np.float32) @ weights.astype(np.float32).T)).astype(np.float16)


folder = Path(sys.argv[1])
for file in sorted((folder / "inputs").iterdir()):
    with h5py.File(file) as case, h5py.File(folder / "outputs" / file.name, "w") as results:
        arguments = json.loads(case.attrs["arguments"])
        results["c"] = linear(case["a"][:], case["b"][:], arguments["alpha"])
