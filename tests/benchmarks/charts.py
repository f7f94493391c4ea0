"""Draws the manual's charts."""

from html import escape

WIDTH, LABELS, BAR, GAP = 720, 210, 16, 10
COLOURS = ("#2f6fde", "#e08a1e", "#8a94a6")


def bar_chart(path, title, series, groups, unit=""):
    """`groups` has a value of each of the `series` by label."""
    most = max(value for values in groups.values() for value in values)
    parts = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>']
    for n, name in enumerate(series):
        parts.append(f'<rect x="{LABELS + 150 * n}" y="36" width="12" height="12" fill="{COLOURS[n]}"/>')
        parts.append(f'<text x="{LABELS + 150 * n + 18}" y="47">{escape(name)}</text>')
    top = 60
    for label, values in groups.items():
        middle = top + BAR * len(values) / 2 + 4
        parts.append(f'<text x="{LABELS - 10}" y="{middle}" text-anchor="end">{escape(label)}</text>')
        for colour, value in zip(COLOURS, values, strict=False):
            length = (WIDTH - LABELS - 70) * value / most
            parts.append(f'<rect x="{LABELS}" y="{top}" width="{length:.0f}" height="{BAR - 2}" fill="{colour}"/>')
            figure = f"{value:,.0f}" if most > 20 else f"{value:.1f}"
            parts.append(f'<text x="{LABELS + length + 6:.0f}" y="{top + 12}">{figure}{unit}</text>')
            top += BAR
        top += GAP
    font = 'font-family="sans-serif" font-size="13"'
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" {font}>'
    path.write_text("\n".join([frame, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", ""]))
