"""Calls the pullback command, and ONNX Runtime beside it."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/interop"
Arrays = dict[str, np.ndarray]


def pullback(*arguments: str | Path) -> str:
    command = (ROOT / "build/bin/pullback", *arguments)
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout


def saved(inputs: Arrays) -> Path:
    np.savez(FOLDER / "inputs.npz", allow_pickle=False, **inputs)
    return FOLDER / "inputs.npz"


def run(model: Path, inputs: Arrays, *flags: str | Path) -> Arrays:
    pullback("run", model, "--inputs", saved(inputs), "--out", FOLDER / "outputs.npz", *flags)
    return dict(np.load(FOLDER / "outputs.npz"))


def milliseconds(model: Path, inputs: Arrays) -> float:
    report = pullback("bench", model, "--inputs", saved(inputs), "--seconds", "2")
    ((figure, unit),) = re.findall(r"^run: ([0-9.]+) (\w+)", report, re.MULTILINE)
    return float(figure) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]


def session(model: Path) -> onnxruntime.InferenceSession:
    onnxruntime.set_default_logger_severity(3)
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def run_in_onnxruntime(model: Path, inputs: Arrays) -> Arrays:
    runtime = session(model)
    results = runtime.run(None, {given.name: inputs[given.name] for given in runtime.get_inputs()})
    return {
        output.name: result for output, result in zip(runtime.get_outputs(), results, strict=True)
    }


def require_close(
    what: str, actual: np.ndarray, expected: np.ndarray, tolerance: float = 1e-4
) -> None:
    """The tolerance is relative to the largest expected element."""
    scale = np.abs(np.nan_to_num(expected.astype(float), posinf=0, neginf=0)).max(initial=1e-3)
    np.testing.assert_equal(actual.shape, expected.shape, err_msg=what)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=what)
