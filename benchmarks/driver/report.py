"""Results as Markdown and as a chart."""

import math
from collections.abc import Iterable, Sequence
from xml.sax.saxutils import escape

from driver.compare import PeerResult, Row


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, cells)) + " |\n" for cells in lines)


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def ratio(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}x"


def span(values: list[float], pattern: str) -> str:
    if not values:
        return "not read"
    least, most = format(min(values), pattern), format(max(values), pattern)
    return least if least == most else f"{least} to {most}"


def _marked(result: PeerResult) -> str:
    return ratio(result.speedup) + "†" * result.weaker + "‡" * result.by_host


def peer_cell(row: Row, peer: str) -> str:
    if peer in row.peers:
        return _marked(row.peers[peer])
    if peer not in row.dropped:
        return ""
    return "differs" if row.dropped[peer].startswith("differs") else "fails"


def results_table(rows: list[Row], peers: list[str]) -> str:
    header = ["Workload", "MB", "Floor, us", "winnow, us", *(f"Over {peer}" for peer in peers)]
    table = markdown(
        header,
        (
            [
                row.name,
                f"{row.compulsory_bytes / 1e6:.1f}",
                microseconds(row.floor),
                microseconds(row.seconds),
                *(peer_cell(row, peer) for peer in peers),
            ]
            for row in rows
        ),
    )
    notes = {
        "†": "The peer leaves ties, duplicates or the order of additions to chance.",
        "‡": "The peer has a stream of its own, so both were timed from the call to the end.",
    }
    return table + "".join(f"\n{mark} {note}\n" for mark, note in notes.items() if mark in table)


def chart(title: str, bars: list[tuple[str, float, str]]) -> str:
    """One bar for each (workload, speed-up, peer), from 1x on a logarithmic axis."""
    left, top, pitch, octave = 190, 48, 16, 56
    octaves = [0, *(math.log2(speedup) for _, speedup, _ in bars)]
    first, last = math.floor(min(octaves)), math.ceil(max(octaves))
    width = max(left + (last - first) * octave + 150, 8 * len(title))
    height = top + len(bars) * pitch + 10

    def x_of(position: float) -> float:
        return round(left + (position - first) * octave, 1)

    def text(x: float, y: int, words: str, anchor: str = "start") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="18" font-size="14">{escape(title)}</text>',
    ]
    for tick in range(first, last + 1):
        color = "#ddd" if tick else "black"
        parts.append(f'<path d="M{x_of(tick)} {top - 4}V{height - 8}" stroke="{color}"/>')
        parts.append(text(x_of(tick), top - 9, f"{2.0**tick:g}x", "middle"))
    for at, (name, speedup, peer) in enumerate(bars):
        y, (start, end) = top + at * pitch, sorted([x_of(0), x_of(math.log2(speedup))])
        color = "#2b7bba" if speedup >= 1 else "#d95f02"
        parts.append(text(left - 8, y + 10, name, "end"))
        parts.append(f'<path d="M{start} {y}H{end}v{pitch - 4}H{start}" fill="{color}"/>')
        parts.append(text(end + 4, y + 10, f"{ratio(speedup)} {peer}".strip()))
    return "\n".join([*parts, "</svg>\n"])
