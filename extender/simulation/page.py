"""A report as one HTML file that loads nothing and runs no script."""

from collections.abc import Sequence
from html import escape

from extender.simulation.chart import Series, line_chart
from extender.simulation.comparison import Report
from extender.simulation.wording import Row, difference_rows, eviction_rows, summary_rows, verdict

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem }
h2 { font-size: 1.15rem; margin-top: 2rem }
section { display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: start }
section > * { flex: 1 1 24rem; min-width: 0 }
svg { max-width: 100%; height: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .75rem .35rem 0; text-align: left; vertical-align: top }
th, td { border-bottom: 1px solid #8884 }
h2 ~ table { table-layout: fixed }
h2 ~ table th:nth-child(-n+2) { width: 17% }
th { position: sticky; top: 0; background: Canvas }
small { opacity: .75 }
"""
_FRAGMENTED = (
    "Fragmented memory is what one of these GPU pods could use only if it were gathered, on average."
)


def render(report: Report) -> str:
    curves = [Series("A", report.a.curve), Series("B", report.b.curve)]
    return document(
        f"A/B comparison on {report.source}",
        "<section>",
        f"<div>{table(summary_rows(report))}<p><small>{_FRAGMENTED}</small></p></div>",
        line_chart("GPU allocation", "Pods offered", "Card memory booked, %", curves),
        "</section>",
        "<h2>Differences</h2>",
        f"<p>{escape(' '.join([verdict(report), *report.caveats]))}</p>",
        "".join(table(rows) for rows in (difference_rows(report), eviction_rows(report)) if rows),
    )


def document(title: str, *html: str) -> str:
    body = "\n".join(html)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
<h1>{escape(title)}</h1>
{body}
</html>
"""


def table(rows: Sequence[Row]) -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in (("th", rows[0]), *(("td", row) for row in rows[1:]))
    )
    return "\n".join(("<table>", *lines, "</table>"))
