"""An estimate of flows as text, as long tables, as figures and as one HTML page."""

import io
import textwrap
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from divergia.flows import Flows
from divergia.flows.pooling import pooled

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { margin-bottom: 0 } h2 { margin: 2.2rem 0 .3rem } p { margin: .4rem 0 }
.basis { border-left: 4px solid #e07b22; background: #fdf5ec; padding: .6rem 1rem; margin: 1rem 0 }
svg { width: 100%; height: auto } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #d5dae0; text-align: right }
thead th { vertical-align: bottom } tbody th { text-align: left } td { white-space: nowrap }
small { display: block; color: #5b6673 }
"""
_TITLES = {"sankey": "Estimated flows", "heatmap": "Where each option's voters went (estimated)"}
_MOST_PRINTED = 16


def summary(before: Any, after: Any) -> str:
    """Say how many units and votes were counted."""
    first, second = (f"{side.to_numpy().sum():,.12g}" for side in (before, after))
    units = "Totals only" if len(before) == 1 else f"{len(before):,} units"
    return (
        f"{units}; {first} in {before.shape[1]} options before, {second} in {after.shape[1]} after."
    )


def printed(flows: Flows, heading: str) -> str:
    """Return the table for a terminal, and what it rests on."""
    table, remark = flows.table, ""
    if max(table.shape) > _MOST_PRINTED:
        table, remark = pooled(flows), " Small options are pooled here; -o writes them all."
    table = table.rename(index=lambda name: _brief(name, 28), columns=lambda name: _brief(name, 14))
    cells = table.to_string(float_format=_number_format(flows), index_names=False)
    return f"{heading}\n\n{cells}\n\n{textwrap.fill(flows.assumption + remark, 96)}"


def details(flows: Flows, level: float) -> Any:
    """Return a row for each move."""
    low, high = flows.interval(level)
    columns = {
        "votes": flows.table,
        "share": flows.shares,
        f"low_{100 * level:g}": low,
        f"high_{100 * level:g}": high,
        "at_least": flows.bounds.lower,
        "at_most": flows.bounds.upper,
    }
    moves = pd.MultiIndex.from_product(flows.table.axes, names=["from", "to"]).to_frame(False)
    return moves.assign(**{name: table.to_numpy().ravel() for name, table in columns.items()})


def by_unit(flows: Flows) -> Any:
    """Return the units' tables, one below another."""
    return flows.unit_tables.reset_index(names=["unit", "from"], allow_duplicates=True)


def draw(flows: Flows, kind: str, target: Path | io.StringIO) -> None:
    """Save a figure. In SVG its labels stay text, to be searched and edited."""
    from matplotlib import rc_context

    from divergia.plot.flows import flow_shares, sankey
    from divergia.plot.style import new_figure

    figure, inline = new_figure(9.6, 6.4, shown=False), isinstance(target, io.StringIO)
    table = flows.table.rename(index=_brief, columns=_brief)
    title = _TITLES[kind] + ", under an assumed cost" * (flows.method == "assumed")
    plot = sankey if kind == "sankey" else flow_shares
    plot(table, ax=figure.add_subplot(), title=None if inline else title)
    bare = {"format": "svg", "metadata": dict.fromkeys(("Creator", "Date", "Format", "Type"))}
    options: dict[str, Any] = bare if inline else {}
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": kind}):
        figure.savefig(target, **options)


def page(flows: Flows, title: str, heading: str, notes: list[str], level: float) -> str:
    """Return a page that needs no other file and runs no script."""
    figures = {}
    for kind in _TITLES:
        draw(flows, kind, buffer := io.StringIO())
        figures[kind] = buffer.getvalue()[buffer.getvalue().index("<svg") :]
    number = _number_format(flows)
    low, high = flows.interval(level)
    change = ""
    if flows.entering or flows.leaving:
        change = "<p>(entering) and (leaving) are each unit's net gain or loss of voters.</p>"
    listed = "".join(f"<li>{escape(note)}</li>" for note in notes)
    estimates = _grid(
        flows,
        lambda *cell: "{}<small>{} to {}</small>".format(*map(number, cell)),
        [flows.table, low, high],
    )
    bounds = _grid(flows, lambda *cell: " to ".join(map(number, cell)), list(flows.bounds))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Voter flows: {escape(title)}</title><style>{_STYLE}</style></head><body>
<h1>Voter flows</h1><p>{escape(title)}. {escape(heading)}</p>
<p class="basis">{escape(flows.assumption)}</p>
{figures["sankey"]}{change}
<h2>Where each option's voters went</h2>{figures["heatmap"]}
<h2>Estimates and {100 * level:g}% intervals</h2>
<p>Rows are the earlier choice and columns the later. The intervals allow for the model's error, as
measured where the true flows are known.</p>{estimates}
<h2>What the results alone prove</h2>
<p>Each true figure lies within these bounds, if only a unit's net change entered or left.</p>
{bounds}
{f"<h2>Notes on the input</h2><ul>{listed}</ul>" if notes else ""}
</body></html>
"""


def _grid(flows: Flows, spell: Callable[..., str], tables: list[Any]) -> str:
    """Return an HTML table of the options that have votes, each cell spelled from `tables`."""
    table, cells = flows.table, np.stack(tables, axis=-1)
    rows, columns = (np.flatnonzero(table.any(axis=axis)) for axis in (1, 0))
    head = "".join(f'<th scope="col">{escape(str(table.columns[j]))}</th>' for j in columns)
    body = "\n".join(
        f'<tr><th scope="row">{escape(str(table.index[i]))}</th>'
        + "".join(f"<td>{spell(*cells[i, j])}</td>" for j in columns)
        + "</tr>"
        for i in rows
    )
    parts = f"<thead><tr><td></td>{head}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="scroll"><table>{parts}</table></div>'


def _number_format(flows: Flows) -> Callable[[float], str]:
    """Show whole voters, or enough decimals if the results are shares or thousands."""
    decimals = 3 - int(np.floor(np.log10(flows.table.to_numpy().sum()) + 1e-6))
    return f"{{:,.{max(decimals, 0)}f}}".format if abs(decimals) < 12 else "{:.4g}".format


def _brief(name: object, most: int = 200) -> str:
    """Cut a label, and drop the control characters that XML and terminals would act on."""
    text = "".join(filter(str.isprintable, str(name)))
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"
