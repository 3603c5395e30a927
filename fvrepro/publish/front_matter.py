"""Generate the tables and the plot that the book's front page and guide include."""

from dataclasses import fields
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fvrepro.publish.formatting import format_signed, format_table, format_verdicts
from fvrepro.publish.plotting import BLUE, FIGURE_WIDTH, GRAY, RED
from fvrepro.publish.summary import format_headline
from fvrepro.study import paper
from fvrepro.study.claims import INCONCLUSIVE, MARGIN, NOT_REPRODUCED, REPRODUCED
from fvrepro.study.record import RECORD_DIRECTORY, RECORD_TITLE, Tables, read_tables
from fvrepro.study.settings import Settings

_AXIS_MINIMUM = -4  # points; a wider axis would hide the small effects
_CHAPTER_BY_CLAIMS_TABLE = {
    "claims_comparison": "09_comparison",
    "claims_rivals": "09b_rivals",
    "claims_sampling": "06_sampling",
    "claims_pyramid": "08_spatial_levels",
    "claims_selection": "07_selection",
    "claims_zca": "10_readings",
}


def collect_paper_claims(record: Tables) -> pd.DataFrame:
    """Return the paper's own claims, each with the `chapter` that tests it."""
    claims = pd.concat(
        record[name].assign(chapter=chapter) for name, chapter in _CHAPTER_BY_CLAIMS_TABLE.items()
    )
    return claims[~claims["claim"].isin(paper.OUR_CLAIMS)].reset_index(drop=True)


def _format_linked_verdicts(claims: pd.DataFrame) -> str:
    links = "[" + claims["statement"] + "](notebooks/" + claims["chapter"] + ")"
    return format_table(format_verdicts(claims.assign(statement=links)).drop(columns="Folds"))


def _plot_effects(claims: pd.DataFrame) -> Figure:
    claims = claims.query("claim != 'dimensions'")  # its unit is not points of accuracy
    figure = Figure((FIGURE_WIDTH, 0.47 * len(claims) + 0.9), dpi=170)
    axes = figure.subplots()
    axes.axvspan(-MARGIN, MARGIN, color="#eee")
    axes.axvline(0, color=GRAY, linewidth=0.8)
    styles = {REPRODUCED: (BLUE, "o"), INCONCLUSIVE: (GRAY, "s"), NOT_REPRODUCED: (RED, "X")}
    for row, claim in enumerate(claims.itertuples()):
        color, marker = styles[claim.verdict]
        if claim.high < _AXIS_MINIMUM:
            label = f"← {format_signed(claim.difference, 0)}"
            axes.text(_AXIS_MINIMUM, row, label, color=color, va="center")
        else:
            axes.plot([claim.low, claim.high], [row, row], color=color, linewidth=2)
            axes.plot(claim.difference, row, marker, color=color)
        axes.text(0.01, row - 0.27, claim.statement, transform=axes.get_yaxis_transform())
        axes.axhline(row + 0.3, color="#ccc", linewidth=0.5)
    axes.set(yticks=[], ylim=(len(claims) - 0.6, -0.9), title=RECORD_TITLE)
    axes.set_xlim(left=_AXIS_MINIMUM - 0.1)
    axes.set_xlabel("Difference in accuracy, points")
    axes.spines["left"].set_visible(False)
    return figure


def _format_parameters() -> str:
    rows = [
        (f"`{field.name}`", f"`{field.default}`", field.metadata["description"])
        for field in fields(Settings)
    ]
    return format_table(pd.DataFrame(rows, columns=["Name", "Default", "Meaning"]))


def _format_profile_costs(costs: pd.DataFrame) -> str:
    columns = {
        "Profile": "`" + costs["profile"] + "`",
        "Minutes": costs["seconds"] / 60,
        "Peak memory, GB": costs["peak_bytes"] / 1e9,
    }
    return format_table(pd.DataFrame(columns), digits=1)


def write_front_matter(directory: Path) -> None:
    directory.mkdir()
    record = read_tables(RECORD_DIRECTORY)
    claims = collect_paper_claims(record)
    _plot_effects(claims).savefig(directory / "effects.png")
    fragments = {
        "headline": format_headline({"Ours": record}),
        "verdicts": _format_linked_verdicts(claims),
        "parameters": _format_parameters(),
        "profiles": _format_profile_costs(record["bench_profiles"]),
    }
    for name, text in fragments.items():
        (directory / f"{name}.txt").write_text(text + "\n", "utf-8")
