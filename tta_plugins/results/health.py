"""The label-free signs, as cells of a table."""

from collections.abc import Sequence
from typing import Any

from tta_plugins.protocols.predictions import mean_error

AVERAGED = ("changed", "confidence", "spread", "kappa")
HEADER = [*AVERAGED, "collapsed", "hurts"]
NOTE = (
    "In %: predictions changed from the source's, mean confidence, and the spread over the classes. Kappa is the "
    "members' agreement beyond chance. The last two count domains. These are signs, not errors: see docs/health.md."
)


def means(domains: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """A record from before the signs were kept has none."""
    return {name: mean_error([domain.get("health", {}).get(name) for domain in domains]) for name in AVERAGED}


def _count(domains: Sequence[dict[str, Any]], sign: str, value: object) -> str:
    judged = [domain["health"][sign] == value for domain in domains if sign in domain.get("health", {})]
    return f"{sum(judged)} of {len(judged)}" if judged else "-"


def cells(domains: Sequence[dict[str, Any]]) -> list[str]:
    figures = [
        "-" if value is None else f"{value:.{2 if name == 'kappa' else 1}f}" for name, value in means(domains).items()
    ]
    return [*figures, _count(domains, "collapsed", True), _count(domains, "verdict", "hurts")]
