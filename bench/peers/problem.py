"""What the peers of bench/control.cc and bench/science.cc share, as bench/problem.h does."""

import ctypes
import hashlib
import json
import math
import os
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from workloads import Array

CACHE = Path(__file__).resolve().parents[2] / "build/peers"


class Inputs:
    """The arrays of one problem, in the order in which they were asked for."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def uniform(self, *shape: int, low: float = -1, high: float = 1) -> "Inputs":
        first = 1 + sum(array.size for array in self.arrays)
        n = np.arange(first, first + math.prod(shape), dtype=np.uint32)
        fractions = n**3 * np.uint32(2654435761) / 2**32
        self.arrays.append((low + (high - low) * fractions).reshape(shape))
        return self

    def indices(self, size: int, count: int) -> "Inputs":
        self.uniform(size, low=0, high=count)
        self.arrays[-1] = self.arrays[-1].astype(np.int32)
        return self


def rk4(f: Callable[[Array], Array], x: Array, dt: float) -> Array:
    k1 = f(x)
    k2 = f(x + dt / 2 * k1)
    k3 = f(x + dt / 2 * k2)
    k4 = f(x + dt * k3)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def compile_for_this_cpu(source: str, language: str) -> tuple[ctypes.CDLL, float]:
    """The library, and the seconds that gcc took when it first met this source."""
    library = CACHE / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
    seconds = library.with_suffix(".seconds")
    if not seconds.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        compiler = ["g++", "-std=c++20"] if language == "c++" else ["gcc"]
        flags = ["-O3", "-march=native", "-fPIC", "-fno-semantic-interposition", "-shared"]
        # Processor time, which a busy machine does not stretch.
        start = os.times()
        command = [*compiler, *flags, "-x", language, "-", "-o", str(library), "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        seconds.write_text(str(sum(os.times()[2:4]) - sum(start[2:4])))
    return ctypes.CDLL(str(library)), float(seconds.read_text())


def report(peer: str, step_us: float, first_seconds: float, outputs: Iterable[Array]) -> None:
    checksums = [float(np.ravel(y) @ (1 + np.arange(np.size(y)) % 11)) for y in outputs]
    row = {"peer": peer, "step_us": step_us, "first_ms": 1e3 * first_seconds}
    print(json.dumps(row | {"checksums": checksums}), flush=True)
