"""On what, by what rule and from how many trials a run's hyperparameters were chosen: from its TUNED keys to words."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tta_plugins.data.registry import facts_of
from tta_plugins.errors import explaining
from tta_plugins.names import CORRUPTIONS, EXTRA_CORRUPTIONS

Tuning = dict[str, Any]
_RULES = {"error": "error, with labels", "kappa": "kappa, without labels", "spread": "spread, without labels"}


def _span(keys: Mapping[str, Any], section: str) -> tuple[float, float]:
    first, count = keys.get(f"{section}.OFFSET", 0), keys[f"{section}.NUM_EX"]
    drawn = section == "CORRUPTION" and keys["CORRUPTION.SUBSET"] != "first"
    return first, math.inf if count == -1 or drawn else first + count


def _corruption(domain: str, keys: Mapping[str, Any]) -> str:
    """`corrupt` puts the severity into a folder's name."""
    name, _, severity = domain.lower().rpartition("_")
    is_graded = severity.isdigit() and name in (*CORRUPTIONS, *EXTRA_CORRUPTIONS)
    return name if is_graded and not keys.get("TUNED.TELLS_SEVERITIES_APART") else domain.lower()


def meets_tuning_data(keys: Mapping[str, Any]) -> bool:
    """Whether the stream may hold an image that was tuned on, under the same corruption at any severity."""
    (first, end), (tuned_first, tuned_end) = _span(keys, "CORRUPTION"), _span(keys, "TUNED")
    domains = {_corruption(name, keys) for name in keys.get("CORRUPTION.TYPE", [])}
    tuned = {_corruption(name, keys) for name in keys.get("TUNED.TYPE", [])}
    share_a_domain = not domains or not tuned or bool(domains & tuned)  # none listed: all
    share_an_image = first < tuned_end and tuned_first < end
    return keys["TUNED.DATASET"] == keys["CORRUPTION.DATASET"] and share_a_domain and share_an_image


def describe_data(keys: Mapping[str, Any]) -> str:
    dataset, domains, (first, end) = facts_of(keys["TUNED.DATASET"]), keys.get("TUNED.TYPE", []), _span(keys, "TUNED")
    named = [] if not domains or domains == list(dataset.corruptions) else [", ".join(domains)]
    if domains and domains == list(dataset.extra_corruptions):
        named = ["the held-out corruptions"]
    images = f"images from {first + 1:,}" if first else "all images"
    if end < math.inf:
        images = f"images {first + 1:,} to {end:,}"
    return ", ".join([dataset.title, *named, images])


def of_keys(keys: Mapping[str, Any]) -> Tuning | None:
    """From a config's values by their dotted names. None if it was not tuned."""
    if not keys.get("TUNED.TRIALS"):
        return None
    wanted = 'TUNED.VALUES must be a JSON object, such as {"OPTIM.LR": 0.001}'
    with explaining(wanted, ValueError, TypeError, RecursionError):
        values = dict(json.loads(keys["TUNED.VALUES"] or "{}"))
    return {
        "trials": keys["TUNED.TRIALS"],
        "rule": keys["TUNED.RULE"],
        "data": describe_data(keys),
        "values": values,
        "changed": [key for key, value in values.items() if keys.get(key) != value],
        "on_test_data": meets_tuning_data(keys) or keys.get("TUNED.READ_TEST_IMAGES", False),
    }


def describe(tuning: Mapping[str, Any]) -> str:
    rule = _RULES.get(tuning["rule"], tuning["rule"])
    values = ", ".join(f"{key} {value}" for key, value in tuning["values"].items())
    text = f"Tuned on {tuning['data']}; by {rule}; best of {tuning['trials']} trials"
    text += f": {values}." if values else "."
    if tuning["changed"]:
        text += f" Changed by hand since: {', '.join(map(str, tuning['changed']))}."
    return text + (" That data overlaps the test stream." if tuning["on_test_data"] else "")
