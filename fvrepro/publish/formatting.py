"""Format tables and numbers as Markdown that is legible in a terminal, Jupyter and the book."""

import math
import re

import pandas as pd

from fvrepro.study.claims import INCONCLUSIVE, MARGIN


def escape_markdown(text: object) -> str:
    """Escape a user's text, so that it is not parsed as Markdown, HTML or mathematics."""
    # Entities, since Jupyter finds dollar signs before it reads backslash escapes.
    return re.sub(r"[^\w ]|_", lambda match: f"&#{ord(match[0])};", str(text))


def format_mean_sd(values: "pd.Series[float]") -> str:
    """Format a mean, with the sample standard deviation if there is more than one value."""
    return f"{values.mean():.2f}" + (f" ± {values.std():.2f}" if len(values) > 1 else "")


def format_signed(value: float, digits: int = 2) -> str:
    """Format a number with its sign. One that rounds to zero is positive."""
    return f"{round(value, digits) + 0.0:+.{digits}f}".replace("-", "−")


def format_effect(row: "pd.Series[float]") -> str:
    """Format a row's `difference`, with the interval from `low` to `high` if it is finite."""
    difference = format_signed(row["difference"])
    if row["high"] == math.inf:
        return f"{difference} (no interval)"
    interval = f"({format_signed(row['low'])} to {format_signed(row['high'])})"
    return difference + " " + interval.replace(" ", "\N{NO-BREAK SPACE}")


def format_table(table: pd.DataFrame, digits: int = 2) -> str:
    """Format a table, with its index if that has a name. Numeric columns are right-aligned."""

    def format_cell(value: object) -> str:
        if pd.isna(value):
            return "–"
        return f"{value:,.{digits}f}" if isinstance(value, float) else str(value)

    cells = (table.reset_index() if any(table.index.names) else table).map(format_cell)
    alignments = [
        "right" if index > 0 and column.str.match(r"[\d+−–-]").all() else "left"
        for index, (_, column) in enumerate(cells.items())
    ]
    return str(cells.to_markdown(index=False, disable_numparse=True, colalign=alignments or None))


def format_verdicts(claims: pd.DataFrame) -> pd.DataFrame:
    """Format the result of `evaluate_claims` for display."""
    is_below_margin = (
        (claims["rule"] == "better")
        & (claims["verdict"] == INCONCLUSIVE)
        & (claims["high"] < MARGIN)
    )
    columns = {  # the verdict is second, so that a phone shows it without scrolling
        "Claim": claims["statement"],
        "Verdict": "**" + claims["verdict"].mask(is_below_margin, "under a point, if any") + "**",
        "Points (95% interval)": claims.apply(format_effect, axis=1),
        "Folds": claims["folds"],
    }
    return pd.DataFrame(columns)
