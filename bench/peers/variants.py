"""Models beside the nine, which show whether the speed is general. bench/variants.cc has them too."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from workloads import Array, Arrays, Ops, Workload, cnn, dense, dense_params, mlp, normal, rng


def float64(work: Workload) -> Workload:
    def widen(arrays: Arrays) -> Arrays:
        return {k: v.astype(np.float64) if v.dtype == np.float32 else v for k, v in arrays.items()}

    return replace(work, params=widen(work.params), batch=widen(work.batch))


def embedding() -> Workload:
    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        rows = ops.take(p["table"], b["x"]).reshape(512, -1)
        return ((dense(ops, p, "out", rows) - b["y"]) ** 2).mean()

    params = {"table": normal(100_000, 64)} | dense_params("out", 8 * 64, 1)
    return Workload(
        params, {"x": rng.integers(0, 100_000, (512, 8)), "y": normal(512, 1)}, loss, "sgd"
    )


def depthwise() -> Workload:
    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        h = b["image"]
        for layer in ("d0", "d1"):
            h = ops.relu(ops.conv(h, p[f"{layer}_w"], p[f"{layer}_b"]))
        return (h**2).mean()

    params: Arrays = {}
    for layer in ("d0", "d1"):
        params |= {
            f"{layer}_w": normal(48, 1, 3, 3, scale=0.3),
            f"{layer}_b": normal(48, scale=0.01),
        }
    return Workload(params, {"image": normal(32, 28, 28, 48)}, loss)


def pairwise() -> Workload:
    def loss(ops: Ops, p: Arrays, _: Arrays) -> Array:
        return ops.exp(-((p["points"][:, None] - p["points"][None]) ** 2).sum(2)).mean()

    return Workload({"points": normal(1000, 3)}, {}, loss, "sgd")


VARIANTS: dict[str, Callable[[], Workload]] = {
    "mlp_odd": lambda: mlp(97, (301, 203, 77, 13)),
    "mlp_batch1": lambda: mlp(1),
    "mlp_batch4096": lambda: mlp(4096),
    "mlp_float64": lambda: float64(mlp()),
    "mlp_wide": lambda: mlp(64, (2048, 4096, 2048, 10)),
    "mlp_forward": lambda: replace(mlp(), optimizer=None),
    "cnn_forward": lambda: replace(cnn(), optimizer=None),
    "embedding": embedding,
    "depthwise": depthwise,
    "pairwise": pairwise,
}
