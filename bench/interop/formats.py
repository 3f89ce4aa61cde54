"""Checks Pullback against the reference implementations of the formats that it reads and writes."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from command import FOLDER, ROOT, pullback, require_close, run, run_in_onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def run_tests(pattern: str, **variables: str | Path) -> None:
    command = (ROOT / "build/bin/pullback_tests", "--gtest_brief=1", f"--gtest_filter={pattern}")
    subprocess.run(command, check=True, env=os.environ | {k: str(v) for k, v in variables.items()})


def check_exports() -> None:
    """Every op with its derivatives, as the op table exports them."""
    folder = FOLDER / "exports"
    folder.mkdir(exist_ok=True)
    run_tests("*SurvivesOnnx*", PULLBACK_KEEP_EXPORTS=folder)
    matched, lacking = 0, []
    for model in sorted(folder.glob("*.onnx")):
        onnx.checker.check_model(model, full_check=True)
        arrays = dict(np.load(model.with_suffix(".npz")))
        try:
            results = run_in_onnxruntime(model, arrays)
        except NoKernel:
            lacking.append(model.stem)
            continue
        for name, result in results.items():
            require_close(f"{model.stem}, {name}", result, arrays[name], 1e-3)
        matched += 1
    print(f"exports: {matched} match in ONNX Runtime, which lacks kernels for {lacking}")


def check_weights() -> None:
    graph, inputs = ROOT / "examples/regression.pbtxt", {"x": np.eye(3), "y": np.zeros(3)}
    weights = {"w": np.array([1.0, 2.0, 4.0], np.float16), "b": np.array(0.5)}
    safetensors.numpy.save_file(weights, FOLDER / "given.safetensors")
    np.savez_compressed(FOLDER / "given.npz", w=weights["w"].astype(">f8"), b=weights["b"])
    for given in (FOLDER / "given.safetensors", FOLDER / "given.npz"):
        result = run(graph, inputs | {"x": np.asfortranarray(np.tri(3))}, "--weights", given)
        require_close(given.name, result["prediction"], np.array([1.5, 3.5, 7.5]))
        pullback("convert", graph, FOLDER / "back.safetensors", "--weights", given)
        require_close(
            "saved", safetensors.numpy.load_file(FOLDER / "back.safetensors")["w"], weights["w"]
        )
    print("weights: NumPy and safetensors agree")


def check_event_files() -> None:
    """A run that is resumed gives one unbroken curve."""
    np.savez(FOLDER / "data.npz", x=np.eye(3), y=np.ones(3))
    for stale in ("events", "run"):
        shutil.rmtree(FOLDER / stale, ignore_errors=True)
    flags = (
        "--data",
        FOLDER / "data.npz",
        "--loss",
        "loss",
        "--batch",
        "1",
        "-o",
        FOLDER / "trained.pb",
    )
    folders = ("--tensorboard", FOLDER / "events", "--checkpoints", FOLDER / "run")
    for epochs in ("2", "4"):
        pullback("train", ROOT / "examples/regression.pbtxt", *flags, *folders, "--epochs", epochs)
    events = EventAccumulator(str(FOLDER / "events")).Reload()
    steps = events.Scalars("step/loss")
    np.testing.assert_equal([event.step for event in steps], list(range(1, 13)))
    np.testing.assert_allclose(
        events.Scalars("epoch/loss")[0].value,
        np.mean([event.value for event in steps[:3]]),
        rtol=1e-6,
    )
    print("event files: TensorBoard reads them")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    run_tests("OnnxSuite.*", PULLBACK_ONNX_SUITE=Path(onnx.__file__).parent / "backend/test/data")
    check_exports()
    check_weights()
    check_event_files()
