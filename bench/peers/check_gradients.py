"""Compares the loss and gradients that `pullback_bench --gradients=FOLDER` saved with a peer's.

usage: check_gradients.py torch|jax FOLDER WORKLOAD...

Prints each workload's largest relative error as a JSON line, and fails if one is too large.
"""

import importlib
import json
import sys
from pathlib import Path

import catalog
import numpy as np

# In float32 a few of a million ReLUs lie within a rounding of 0, and each engine picks its own side.
TOLERANCES = {"float32": 1e-3, "float64": 1e-10}


def main(peer_name: str, folder: str, *workloads: str) -> None:
    peer = importlib.import_module(f"{peer_name}_peer")
    wrong = []
    for name in workloads:
        ours = np.load(Path(folder) / f"{name}.npz")
        loss, gradients = peer.loss_and_gradients(catalog.build(name))
        theirs = {k: catalog.in_pullback_layout(k, v) for k, v in gradients.items()}
        theirs["loss"] = np.float64(loss)
        # A shift that a later batch normalization takes away has a gradient of rounding errors.
        least = 1e-2 * np.median([np.linalg.norm(v) for v in gradients.values()])
        errors = {
            k: np.linalg.norm(ours[k] - v) / max(np.linalg.norm(v), least)
            for k, v in theirs.items()
        }
        row = {"workload": name, "peer": peer_name, "error": float(np.max([*errors.values()]))}
        print(json.dumps(row), flush=True)
        wrong += [
            f"{name}: {k} differs from {peer_name}'s by {error:.2g} of its norm"
            for k, error in errors.items()
            if not error <= TOLERANCES[ours[k].dtype.name]
        ]
    if wrong:
        sys.exit("\n".join(wrong))


if __name__ == "__main__":
    main(*sys.argv[1:])
