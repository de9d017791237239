"""What a run ran on, so that it is never resumed on, or passed off for, other weights, code or images."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from tta_plugins.config import registry
from tta_plugins.config.config import Config
from tta_plugins.data import streams
from tta_plugins.errors import StaleError
from tta_plugins.models.anatomy import is_transformer
from tta_plugins.models.member import Member
from tta_plugins.names import CLEAN
from tta_plugins.records.record import Record, revision_label
from tta_plugins.run.inputs import Inputs
from tta_plugins.run.plan import hyperparameters
from tta_plugins.utils.code_hash import code_hash
from tta_plugins.utils.files import fingerprint

Domain = tuple[str, int]
TO_RERUN = "Add --force to run it again, which keeps the old folder."


def _describe_member(member: Member) -> dict[str, Any]:
    return {
        "name": member.name,
        "weights_hash": member.weights_hash(),
        "published": member.published,
        "parameters": sum(parameter.numel() for parameter in member.parameters()),
    }


def method_code(config: Config) -> str | None:
    """A built-in method has its revision instead."""
    modules = {registry.reference_of(config["MODEL.ADAPTATION"]).partition(":")[0], config.method.__module__}
    own = sorted(module for module in modules if module.partition(".")[0] != "tta_plugins")
    return fingerprint(*map(code_hash, own)) if own else None


def _hash_of_pool(inputs: Inputs, domain: Domain) -> str:
    """Of all the images that some seed would draw, so that it is the same at every seed."""
    images, stream = inputs.dataset.domain(*domain), inputs.stream
    end = stream.end if stream.takes_first and stream.count > 0 else len(images)
    return images.content_hash(range(stream.offset, end))


def _hashes(inputs: Inputs, pools: dict[Domain, str]) -> dict[str, Any]:
    modules = [spec.name.partition(":")[0] for spec in inputs.specs if spec.provider.is_users_code]
    source, prompts = inputs.source, [member.prompts_hash for member in inputs.members]
    return {
        "images": fingerprint(*pools.values()),
        "image size": [*inputs.image_shape, *(member.resized_to for member in inputs.members)],
        "framing": list(inputs.dataset.request.resize_crop),
        "members' code": fingerprint(*map(code_hash, modules)) if modules else None,
        "method's code": method_code(inputs.config),
        "source images": source.sources[0].content_hash(source.pool) if source else None,
        "clean images": _hash_of_pool(inputs, (CLEAN, 0)) if inputs.clean else None,
    } | ({"prompts": fingerprint(prompts)} if any(prompts) else {})


def _describe_stream(inputs: Inputs, signatures: dict[Domain, list[bytes]]) -> dict[str, Any]:
    """`fingerprint` pins the exact samples and resets; runs that share a `design` differ by seed alone."""
    split = list(inputs.config["OFFLINE.SPLIT"]) if inputs.stream.setting == "offline" else None
    data = fingerprint(*chain(*signatures.values()))
    open_set = {"open_set": found} if (found := streams.open_set_design(inputs.config.values)) else {}
    samples = [inputs.samples(stage) for stage in inputs.stages]
    orders = [(each.domains, each.indices) for each in samples]
    path = inputs.dataset.path_hash
    return ({"path": path} if path else {}) | {
        "fingerprint": streams.stream_fingerprint(data + path, inputs.stages, split, orders),
        "official_data": inputs.dataset.official,
        "design": {"corruptions": inputs.names, **inputs.stream.design(), "split": split, "data": data} | open_set,
    }


class Provenance:
    """Take it before adaptation changes the weights."""

    def __init__(self, inputs: Inputs) -> None:
        count = inputs.stream.end
        domains = sorted({domain for stage in inputs.stages for domain in stage.domains})
        opened = {domain: inputs.dataset.domain(*domain) for domain in domains}
        signatures = {domain: each.signature(len(each) if count == -1 else count) for domain, each in opened.items()}
        pools = {domain: _hash_of_pool(inputs, domain) for domain in opened}
        self.has_transformer = any(map(is_transformer, inputs.members))
        self.described: dict[str, Any] = {
            "hyperparameters": hyperparameters(inputs.config, self.has_transformer),
            "members": [_describe_member(member) for member in inputs.members],
            "stream": _describe_stream(inputs, signatures),
            "inputs": _hashes(inputs, pools),
        }
        self.weights = fingerprint([member["weights_hash"] for member in self.described["members"]])
        # For a checkpoint: one fingerprint of what every stage depends on, then one of each stage.
        path = inputs.dataset.path_hash
        of_stages = [fingerprint([pools[each] + path for each in stage.domains]) for stage in inputs.stages]
        self.fingerprints = [fingerprint(self.weights, self.described["inputs"] | {"images": None}), *of_stages]
        self.signatures_by_stage = [[signatures[domain] for domain in stage.domains] for stage in inputs.stages]


def _checked(described: Mapping[str, Any]) -> dict[str, Any]:
    design = described["stream"]["design"]
    weights = [member["weights_hash"] for member in described["members"]]
    facts = {"weights": weights, "images or labels": design["data"], "domains": design["corruptions"]}
    facts["paths"] = described["stream"].get("path")
    return facts | {"OPTIM.VIT_LR": described["hyperparameters"].get("OPTIM.VIT_LR")} | described.get("inputs", {})


def require_current(finished: Record, now: dict[str, Any], folder: object) -> None:
    """Refuse a finished run that had other inputs than those `now` described."""
    present = _checked(now)
    if not present["OPTIM.VIT_LR"]:  # no member is a transformer
        del present["OPTIM.VIT_LR"]
    if changed := [name for name, value in _checked(finished).items() if value != present.get(name, value)]:
        raise StaleError(
            f"{folder} holds a run of this config on other weights or images, or other code. "
            f"Changed since: {', '.join(changed)}. {TO_RERUN}"
        )


def caveats(finished: Record, revision: int) -> list[str]:
    """What a finished run that passed `require_current` may still not stand for."""
    found = []
    if finished["earlier_revisions"] or finished["revision"] != revision:
        found.append(f"It is a run of {revision_label(finished)}, and the method is now at revision {revision}.")
    if "inputs" not in finished:
        found.append("It was recorded without hashes of its code and all its images, so those are not checked.")
    return found
