"""What follows from a config before anything is loaded: its folder, its stream, and its protocol in words."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from tta_plugins.config.keys import CORE, method_keys, published_vit_lr
from tta_plugins.config.loading import Config
from tta_plugins.data import streams
from tta_plugins.data.dataset import Dataset, Request
from tta_plugins.data.images import CENTRE_CROP, ResizeCrop
from tta_plugins.data.open_set import OpenSet
from tta_plugins.declarations import argument_defaults
from tta_plugins.migrate import records as earlier
from tta_plugins.names import OPTIM_FIELDS, SCHEDULE_KEYS, domain_title, run_name
from tta_plugins.records.record import CHECKPOINT
from tta_plugins.utils.files import fingerprint, user_path

_WITHOUT_EFFECT = ("SAVE_DIR", "LOGGER", "DESC_LATEX", "TEST.NUM_WORKERS", "SPEED.CHUNK_SIZE")


def _folder(config: Config, named: dict[str, Any]) -> Path:
    cfg = config.cfg
    if cfg.MODEL.ADD_VIEWS and named.get("CLESP_PLUS.FLIP"):  # its earlier runs mirrored, and lack that key
        named = {key: value for key, value in named.items() if key != "CLESP_PLUS.FLIP"}
    dataset, name = (
        re.sub(r"\W+", "-", text, flags=re.ASCII).strip("-")[:40]
        for text in (cfg.CORRUPTION.DATASET, run_name(config.values))
    )
    return user_path(cfg.SAVE_DIR) / f"{dataset}_{name}_{cfg.SETTING}_seed{cfg.RNG_SEED}_{fingerprint(named)[:8]}"


def run_folder(config: Config) -> Path:
    """A key counts only where it departs from its default, so that adding one renames no run."""
    values, own = config.values, config.own_keys
    defaults = {name: key.default for name, key in (CORE | own).items()}
    defaults["OPTIM.VIT_LR"] = published_vit_lr(config.method, values)
    named = {
        key: value
        for key, value in values.items()
        if key not in _WITHOUT_EFFECT and (key in earlier.FIRST_KEYS or value != defaults[key])
    }
    named = earlier.with_removed_keys(named)
    for keys in earlier.naming_keys(named | config.removed, values, method_keys(config.method)):
        if earlier.holds_run_at(folder := _folder(config, keys), values["OPTIM.VIT_LR"]):
            return folder
    begun = {key: value for key, value in earlier.DEFAULTS.items() if key in own and values[key] == defaults[key]}
    unfinished = _folder(config, named | config.removed | begun)
    return unfinished if (unfinished / CHECKPOINT).exists() else _folder(config, named)


def hyperparameters(config: Config, has_transformer: bool = True) -> dict[str, Any]:
    """Runs are seeds of one row only if these agree."""
    keys = [*config.own_keys, *SCHEDULE_KEYS, "MODEL.COMBINE", "MODEL.ADD_VIEWS", "MIXED_PRECISION"]
    keys += [key for key in config.values if key.startswith("OFFLINE.") and key != "OFFLINE.SPLIT"]
    if "optim" in argument_defaults(config.method):
        keys += OPTIM_FIELDS
        if config.cfg.OPTIM.VIT_LR and has_transformer:
            keys.append("OPTIM.VIT_LR")
    if config.needs_source:
        keys.append("SOURCE.NUM_SAMPLES")
    return {key: config.values[key] for key in keys}


def request_of(config: Config, members_side: int = 0, resize_crop: ResizeCrop = CENTRE_CROP) -> Request:
    """`members_side` is the image size that the members were trained on, where known."""
    cfg = config.cfg
    return Request(
        root=user_path(cfg.DATA_DIR),
        clean_dir=user_path(cfg.CLEAN_DIR) if cfg.CLEAN_DIR else None,
        domains=cfg.CORRUPTION.TYPE,
        count=config.stream.end,
        takes_first=cfg.CORRUPTION.SUBSET == "first",
        class_names=cfg.CORRUPTION.CLASSES,
        side=cfg.CORRUPTION.IMAGE_SIZE or members_side,
        resize_crop=resize_crop,
        source_domain=cfg.SOURCE.DOMAIN,
    )


def dataset_of(config: Config, request: Request | None = None) -> Dataset:
    request, keys = request or request_of(config), config.cfg.OPEN_SET
    if not (keys.CLASSES or keys.DATA_DIR):
        return config.dataset(request)
    if request.class_names:  # a user lists the members' classes, and may leave the unknown ones out
        request = replace(request, class_names=list(dict.fromkeys([*request.class_names, *keys.CLASSES])))
    folder = user_path(keys.DATA_DIR) if keys.DATA_DIR else None
    return OpenSet(config.dataset(request), keys.CLASSES, folder, keys.SHARE)


def describe(cfg: CfgNode) -> str:
    """The protocol in force, in words. The same file means different protocols to different peers."""
    if cfg.SETTING == "offline":
        resets = f"fresh members for each domain, up to {cfg.OFFLINE.EPOCHS} epochs, stopping rule {cfg.OFFLINE.STOP}"
    elif cfg.MODEL.EPISODIC:
        resets = "reset before every batch (MODEL.EPISODIC, which is not SETTING episodic)"
    elif "reset_each_shift" in cfg.SETTING:
        resets = "reset at each corruption" + (" and severity" if cfg.PEER in ("tent", "cotta") else "")
    else:
        resets = "reset at each severity" if cfg.PEER == "cotta" else "never reset"
    parts = [resets]
    if cfg.MODEL.RESET_AFTER_NUM_UPDATES:
        parts = [f"{resets} by the stream, but after every {cfg.MODEL.RESET_AFTER_NUM_UPDATES} updates"]
    if "correlated" in cfg.SETTING:
        delta = cfg.TEST.DELTA_DIRICHLET
        parts.append(f"classes in Dirichlet({delta}) runs" if delta else "sorted by class")
    else:
        shuffled = cfg.TEST.SHUFFLE or cfg.SETTING in ("mixed_domains", "offline")
        parts.append(f"shuffled by seed {cfg.RNG_SEED}" if shuffled else "file order")
    count = cfg.CORRUPTION.NUM_EX
    parts.append("all images" if count == -1 else f"{count} images per domain ({cfg.CORRUPTION.SUBSET})")
    if cfg.CORRUPTION.OFFSET:
        parts[-1] += f", skipping the first {cfg.CORRUPTION.OFFSET}"
    if speed := cfg.TEST.STREAM_SPEED:
        parts.append(f"a time limit at speed {speed:g}, by {cfg.TEST.STREAM_COST}")
    if unknown := ", ".join(cfg.OPEN_SET.CLASSES) or cfg.OPEN_SET.DATA_DIR:
        parts.append(f"unknown classes from {unknown}")
    return f"Protocol: {cfg.SETTING}; {'; '.join(parts)}; batch {cfg.TEST.BATCH_SIZE}."


def dry_run(config: Config) -> str:
    lines = [f"{run_name(config.values)} would run in {run_folder(config)}", describe(config.cfg), *config.notes]
    names = config.dataset.domain_names(request_of(config))
    for number, stage in enumerate(streams.plan(config.stream, names), 1):
        domains = " + ".join(domain_title(*domain) for domain in stage.domains)
        lines.append(f"{number:>4}  round {stage.round}  {'reset' if stage.reset else '':<5}  {domains}")
    return "\n".join(lines)
