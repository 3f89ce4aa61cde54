"""The chart of docs/performance.md."""

import math

LEFT, TOP, ROW, PLOT_WIDTH = 110, 44, 26, 480


def ratio_chart(ratios: dict[str, float]) -> str:
    """An SVG with a bar for each workload, and a line where the peer stands."""
    most = math.ceil(max(ratios.values()))
    unit, bottom = PLOT_WIDTH / most, TOP + ROW * len(ratios)
    width, height = LEFT + PLOT_WIDTH + 50, bottom + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"',
        ' font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="{LEFT}" y="24" font-weight="bold">Training step: times faster than the best of JAX and PyTorch</text>',
    ]
    for row, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y = TOP + row * ROW
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="{ROW - 7}" fill="#3573b9"/>',
            f'<text x="{LEFT + ratio * unit + 6:.0f}" y="{y + 14}">{ratio:.1f}x</text>',
        ]
    x = round(LEFT + unit)
    parts += [
        f'<path d="M{x} {TOP - 6}V{bottom + 2}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">fastest peer</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
