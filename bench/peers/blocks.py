"""Blocks of well-known networks at their own sizes. bench/blocks.cc has them too.

The peers' batch normalization is spared the running statistics.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from workloads import (
    Array,
    Arrays,
    Ops,
    Workload,
    dense,
    dense_params,
    layer_norm,
    norm_params,
    normal,
    rng,
)


def filters(name: str, window: int, inputs: int, outputs: int) -> Arrays:
    scale = (window * window * inputs) ** -0.5
    return {f"{name}_w": normal(outputs, inputs, window, window, scale=scale)}


def biased_filters(name: str, window: int, inputs: int, outputs: int) -> Arrays:
    return filters(name, window, inputs, outputs) | {f"{name}_b": np.zeros(outputs, np.float32)}


def normed_filters(name: str, window: int, inputs: int, outputs: int) -> Arrays:
    return filters(name, window, inputs, outputs) | norm_params(name, outputs)


def normed_conv(ops: Ops, p: Arrays, name: str, x: Array, stride: int = 1) -> Array:
    return ops.batch_norm(ops.conv(x, p[f"{name}_w"], None, stride), p[f"{name}_g"], p[f"{name}_b"])


def classify(ops: Ops, p: Arrays, b: Arrays, features: Array) -> Array:
    return ops.cross_entropy(dense(ops, p, "out", features), b["y"]).mean()


def mobile() -> Workload:
    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        def block(name: str, x: Array, stride: int) -> Array:
            h = ops.relu6(normed_conv(ops, p, f"{name}0", x))
            h = ops.relu6(normed_conv(ops, p, f"{name}1", h, stride))
            return normed_conv(ops, p, f"{name}2", h)

        h = ops.relu6(block("b", b["image"] + block("a", b["image"], 1), 2))
        return classify(ops, p, b, h.mean((1, 2)))

    params = dense_params("out", 64, 10)
    for name, channels in (("a", 32), ("b", 64)):
        params |= normed_filters(f"{name}0", 1, 32, 192) | normed_filters(f"{name}1", 3, 1, 192)
        params |= normed_filters(f"{name}2", 1, 192, channels)
    return Workload(params, {"image": normal(16, 28, 28, 32), "y": rng.integers(0, 10, 16)}, loss)


def residual() -> Workload:
    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        def layer(name: str, x: Array, stride: int = 1) -> Array:
            return normed_conv(ops, p, name, x, stride)

        h = b["image"]
        h = ops.relu(h + layer("a1", ops.relu(layer("a0", h))))
        h = ops.relu(layer("shortcut", h, 2) + layer("b1", ops.relu(layer("b0", h, 2))))
        return classify(ops, p, b, h.mean((1, 2)))

    params = dense_params("out", 256, 10) | normed_filters("shortcut", 1, 128, 256)
    params |= normed_filters("a0", 3, 128, 128) | normed_filters("a1", 3, 128, 128)
    params |= normed_filters("b0", 3, 128, 256) | normed_filters("b1", 3, 256, 256)
    return Workload(params, {"image": normal(8, 28, 28, 128), "y": rng.integers(0, 10, 8)}, loss)


def unet() -> Workload:
    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        def twice(name: str, x: Array) -> Array:
            for layer in (f"{name}0", f"{name}1"):
                x = ops.relu(ops.conv(x, p[f"{layer}_w"], p[f"{layer}_b"]))
            return x

        def rise(name: str, x: Array, skipped: Array) -> Array:
            x = ops.conv_transpose(x, p[f"{name}_w"], p[f"{name}_b"])
            return twice(name, ops.concat((skipped, x), -1))

        fine = twice("a", b["image"])
        middle = twice("b", ops.max_pool(fine))
        h = rise("e", rise("d", twice("c", ops.max_pool(middle)), middle), fine)
        return classify(ops, p, b, h.reshape(-1, 32))

    params = dense_params("out", 32, 4)
    params |= biased_filters("d", 2, 128, 64) | biased_filters("e", 2, 64, 32)
    for name, (inputs, outputs) in zip("abcde", pairwise((3, 32, 64, 128, 64, 32)), strict=True):
        params |= biased_filters(f"{name}0", 3, inputs, outputs)
        params |= biased_filters(f"{name}1", 3, outputs, outputs)
    batch = {"image": normal(4, 64, 64, 3), "y": rng.integers(0, 4, 4 * 64 * 64)}
    return Workload(params, batch, loss)


def vision_transformer() -> Workload:
    batch, tokens, width = 8, 197, 192

    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        patches = ops.conv(b["image"], p["patch_w"], p["patch_b"], 16).reshape(batch, -1, width)
        h = ops.concat((ops.broadcast(p["class"], (batch, 1, width)), patches), 1) + p["positions"]
        for i in range(2):
            qkv = dense(ops, p, f"qkv{i}", layer_norm(ops, p, f"n{i}a", h))
            qkv = qkv.reshape(batch, tokens, 3, 3, -1)
            mixed = ops.attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], causal=False)
            h = h + dense(ops, p, f"o{i}", mixed.reshape(batch, tokens, width))
            hidden = ops.exact_gelu(dense(ops, p, f"up{i}", layer_norm(ops, p, f"n{i}b", h)))
            h = h + dense(ops, p, f"down{i}", hidden)
        return classify(ops, p, b, h.mean(1))

    params = {"class": normal(width), "positions": normal(tokens, width, scale=0.1)}
    params |= biased_filters("patch", 16, 3, width) | dense_params("out", width, 100)
    for i in range(2):
        params |= dense_params(f"qkv{i}", width, 3 * width) | dense_params(f"o{i}", width, width)
        params |= dense_params(f"up{i}", width, 4 * width) | norm_params(f"n{i}a", width)
        params |= dense_params(f"down{i}", 4 * width, width) | norm_params(f"n{i}b", width)
    data = {"image": normal(batch, 224, 224, 3), "y": rng.integers(0, 100, batch)}
    return Workload(params, data, loss)


def decoder() -> Workload:
    batch, length, width, depth, hidden = 2, 256, 512, 64, 1376

    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        def rotate(x: Array) -> Array:
            turned = ops.concat((-x[..., depth // 2 :], x[..., : depth // 2]), -1)
            return x * ops.cos(b["angles"]) + turned * ops.sin(b["angles"])

        normed = ops.rms_norm(b["x"], p["n0"])
        q, k, v = ((normed @ p[name]).reshape(batch, length, -1, depth) for name in "qkv")
        mixed = ops.attention(rotate(q), rotate(k), v, causal=True)
        h = b["x"] + mixed.reshape(batch, length, width) @ p["o"]
        inner = ops.rms_norm(h, p["n1"])
        h = h + (ops.silu(inner @ p["gate"]) * (inner @ p["up"])) @ p["down"]
        return ((h - b["y"]) ** 2).mean()

    shapes = dict.fromkeys("qkvo", (width, width)) | {"down": (hidden, width)}
    shapes |= dict.fromkeys(("gate", "up"), (width, hidden))
    params = {name: normal(*shape, scale=shape[0] ** -0.5) for name, shape in shapes.items()}
    params |= {name: np.ones(width, np.float32) for name in ("n0", "n1")}
    data = {name: normal(batch, length, width) for name in "xy"}
    return Workload(params, data | {"angles": normal(length, 1, depth)}, loss)


def message_passing() -> Workload:
    nodes, edges, width = 4096, 32768, 64

    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        def mlp(name: str, *parts: Array) -> Array:
            hidden = ops.relu(dense(ops, p, f"{name}0", ops.concat(parts, 1)))
            return layer_norm(ops, p, name, dense(ops, p, f"{name}1", hidden))

        h = dense(ops, p, "in", b["nodes"])
        for turn in "ab":
            ends = (ops.take(h, b[end]) for end in ("senders", "receivers"))
            messages = mlp(f"edge_{turn}", *ends, b["edges"])
            h = h + mlp(f"node_{turn}", h, ops.segment_sum(messages, b["receivers"], nodes))
        return classify(ops, p, b, h)

    params = dense_params("in", 16, width) | dense_params("out", width, 10)
    for name in ("edge_a", "node_a", "edge_b", "node_b"):
        params |= dense_params(f"{name}0", 2 * width + 16 * name.startswith("edge"), width)
        params |= dense_params(f"{name}1", width, width) | norm_params(name, width)
    batch = {end: rng.integers(0, nodes, edges) for end in ("senders", "receivers")}
    features = {"nodes": normal(nodes, 16), "edges": normal(edges, 16)}
    return Workload(params, batch | features | {"y": rng.integers(0, 10, nodes)}, loss)


def recommender() -> Workload:
    size, tables, rows = 2048, 26, 10_000
    below, beside = np.tril_indices(tables + 1, -1)
    widths = {"bottom": (13, 512, 256, 64, 16), "top": (16 + len(below), 512, 256)}

    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        def mlp(name: str, x: Array) -> Array:
            for i in range(len(widths[name]) - 1):
                x = ops.relu(dense(ops, p, f"{name}{i}", x))
            return x

        counts = mlp("bottom", b["counts"])
        categories = [ops.take(p[f"table{i}"], b["ids"][i]) for i in range(tables)]
        features = ops.stack([counts, *categories], 1)
        dots = (features @ features.mT).reshape(size, -1)[:, b["pairs"]]
        logits = dense(ops, p, "out", mlp("top", ops.concat((counts, dots), 1)))
        return (ops.softplus(logits) - b["y"] * logits).mean()

    params = {f"table{i}": normal(rows, 16, scale=0.25) for i in range(tables)}
    for name, sizes in widths.items():
        for i, pair in enumerate(pairwise(sizes)):
            params |= dense_params(f"{name}{i}", *pair)
    batch = {
        "counts": normal(size, 13),
        "ids": rng.integers(0, rows, (tables, size)),
        "pairs": below * (tables + 1) + beside,
        "y": rng.integers(0, 2, (size, 1)).astype(np.float32),
    }
    return Workload(params | dense_params("out", 256, 1), batch, loss, "sgd")


def tagger() -> Workload:
    words, width, units = 10_000, 128, 256

    def loss(ops: Ops, p: Arrays, b: Arrays) -> Array:
        def read(name: str, x: Array) -> Array:
            return ops.lstm(x, p[f"{name}_input_w"], p[f"{name}_state_w"], p[f"{name}_b"])[0]

        x = ops.take(p["words"], b["x"])
        both = ops.concat((read("ahead", x), ops.reverse(read("back", ops.reverse(x)))), -1)
        return classify(ops, p, b, both.reshape(-1, 2 * units))

    params = {"words": normal(words, width)} | dense_params("out", 2 * units, 17)
    for name in ("ahead", "back"):
        params[f"{name}_input_w"] = normal(4 * units, width, scale=0.06)
        params[f"{name}_state_w"] = normal(4 * units, units, scale=0.06)
        params[f"{name}_b"] = np.zeros(4 * units, np.float32)
    batch = {"x": rng.integers(0, words, (40, 32)), "y": rng.integers(0, 17, 40 * 32)}
    return Workload(params, batch, loss)


BLOCKS: dict[str, Callable[[], Workload]] = {
    w.__name__: w
    for w in (
        mobile,
        residual,
        unet,
        vision_transformer,
        decoder,
        message_passing,
        recommender,
        tagger,
    )
}
