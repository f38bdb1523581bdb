"""The drain rates as a bar chart in SVG."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from benchmarks import drain
from benchmarks.report import Effort, Row, number

_WIDTH, _TOP, _LINE = 820, 70, 30
_LEFT, _LONGEST_BAR = 320, 430
_OURS, _QUEUE, _NO_STORAGE = "#1f6feb", "#8c959f", "#d0d7de"
_OTHERS = {
    drain.CEILING: _NO_STORAGE,
    drain.HTTPX: _NO_STORAGE,
    drain.PGQUEUER: _QUEUE,
    drain.PGQUEUERS: _QUEUE,
    drain.PROCRASTINATE: _QUEUE,
    drain.CELERY: _QUEUE,
}


def write(path: Path, rows: Sequence[Row], effort: Effort, system: str) -> None:
    cases = (drain.UNORDERED, drain.SESSIONS)
    colours = _OTHERS | {drain.ours(database, case): _OURS for database in effort.databases for case in cases}
    bars = sorted((row for row in rows if row.name in colours), key=lambda row: -row.value)
    scale = _LONGEST_BAR / max(max(row.samples) for row in bars)
    height = _TOP + _LINE * len(bars) + 12
    title = "Signed POSTs a second, draining a backlog of 1 KB events"
    method = f"Median of {effort.runs}, with the slowest and the fastest run. {system}, nginx on loopback."

    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
        f' viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',  # readable on a dark page too
        f'<text x="16" y="28" font-size="16" font-weight="bold">{title}</text>',
        f'<text x="16" y="48" font-size="12" fill="#59636e">{escape(method)}</text>',
    ]
    for place, row in enumerate(bars):
        lines += _bar(row, _TOP + _LINE * place + 10, scale, colours[row.name])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, "</svg>\n"]), encoding="utf-8")


def _bar(row: Row, y: int, scale: float, colour: str) -> Iterator[str]:
    low, high = (_LEFT + round(scale * pick(row.samples)) for pick in (min, max))
    yield f'<text x="{_LEFT - 10}" y="{y + 4}" text-anchor="end">{escape(row.name)}</text>'
    yield f'<rect x="{_LEFT}" y="{y - 10}" width="{scale * row.value:.0f}" height="20" fill="{colour}"/>'
    yield f'<path d="M{low} {y - 4}v8m0 -4H{high}m0 -4v8" stroke="#1f2328" fill="none"/>'
    yield f'<text x="{high + 8}" y="{y + 4}">{number(row.value)}</text>'
