"""Putting a part's figures in docs/benchmarks.md, between `<!-- PART -->` and `<!-- end -->`.

The manual has what a user would choose by. Targets, ratios and earlier releases stay in the run's output.
"""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import chart
from benchmarks.report import Row, tables
from tests.support.programs import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"


def write_rows(part: str, rows: Sequence[Row]) -> None:
    shown = [replace(row, at_least=None, at_most=None, note="") for row in rows if row.is_for_users]
    if shown:
        write(part, tables(shown))


def write(part: str, text: str) -> None:
    if part == "queues":
        shutil.copy(chart.PATH, PAGE.parent)
        text = f"![Signed POSTs a second, for webhookd and four task queues]({chart.PATH.name})\n\n{text}"
    before, rest = PAGE.read_text(encoding="utf-8").split(start := f"<!-- {part} -->\n")
    PAGE.write_text(f"{before}{start}\n{text}\n\n{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")
