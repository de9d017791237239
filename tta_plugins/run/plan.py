"""What follows from a config before anything is loaded: its hyperparameters, its data, and its protocol in words."""

from dataclasses import replace
from typing import Any

from tta_plugins.catalogue import run_name
from tta_plugins.config.config import Config
from tta_plugins.data import streams
from tta_plugins.data.dataset import Dataset, Drift, Request
from tta_plugins.data.images import CENTRE_CROP, ResizeCrop
from tta_plugins.data.masks import MaskKeys
from tta_plugins.data.open_set import OpenSet
from tta_plugins.names import OPTIM_FIELDS, SCHEDULE_KEYS, domain_title
from tta_plugins.run.folder import run_folder
from tta_plugins.utils.files import user_path


def hyperparameters(config: Config, has_transformer: bool = True) -> dict[str, Any]:
    """Runs are seeds of one row only if these agree."""
    keys = [*config.own_keys, *SCHEDULE_KEYS, "MODEL.COMBINE", "MODEL.ADD_VIEWS", "MIXED_PRECISION"]
    keys += [key for key in config.values if key.startswith("OFFLINE.") and key != "OFFLINE.SPLIT"]
    if config.has_optimizer:
        keys += OPTIM_FIELDS
        if config["OPTIM.VIT_LR"] and has_transformer:
            keys.append("OPTIM.VIT_LR")
    if config.needs_source:
        keys.append("SOURCE.NUM_SAMPLES")
    return {key: config[key] for key in keys}


def request_of(config: Config, members_side: int = 0, resize_crop: ResizeCrop = CENTRE_CROP) -> Request:
    """`members_side` is the image size that the members were trained on, where known."""
    return Request(
        root=user_path(config["DATA_DIR"]),
        clean_dir=user_path(config["CLEAN_DIR"]) if config["CLEAN_DIR"] else None,
        domains=config["CORRUPTION.TYPE"],
        count=config.stream.end,
        takes_first=config.stream.takes_first,
        class_names=config["CORRUPTION.CLASSES"],
        side=config["CORRUPTION.IMAGE_SIZE"] or members_side,
        resize_crop=resize_crop,
        source_domain=config["SOURCE.DOMAIN"],
        masks=MaskKeys.of(config.values),
        drift=Drift.of(config.values),
    )


def dataset_of(config: Config, request: Request | None = None) -> Dataset:
    request = request or request_of(config)
    unknown_classes, folder = config["OPEN_SET.CLASSES"], config["OPEN_SET.DATA_DIR"]
    if not (unknown_classes or folder):
        return config.dataset(request)
    if request.class_names:  # a user lists the members' classes, and may leave the unknown ones out
        request = replace(request, class_names=list(dict.fromkeys([*request.class_names, *unknown_classes])))
    whole = config.dataset(request)
    return OpenSet(whole, unknown_classes, user_path(folder) if folder else None, config["OPEN_SET.SHARE"])


def _resets(config: Config) -> str:
    if config["SETTING"] == "offline":
        epochs, rule = config["OFFLINE.EPOCHS"], config["OFFLINE.STOP"]
        return f"fresh members for each domain, up to {epochs} epochs, stopping rule {rule}"
    if config["MODEL.EPISODIC"]:
        return "reset before every batch (MODEL.EPISODIC, which is not SETTING episodic)"
    if "reset_each_shift" in config["SETTING"]:
        return "reset at each corruption" + (" and severity" if config["PEER"] in ("tent", "cotta") else "")
    return "reset at each severity" if config["PEER"] == "cotta" else "never reset"


def describe(config: Config) -> str:
    """The protocol in force, in words. The same file means different protocols to different peers."""
    parts = [_resets(config)]
    if updates := config["MODEL.RESET_AFTER_NUM_UPDATES"]:
        parts[0] += f" by the stream, but after every {updates} updates"
    if "correlated" in config["SETTING"]:
        delta = config["TEST.DELTA_DIRICHLET"]
        parts.append(f"classes in Dirichlet({delta}) runs" if delta else "sorted by class")
    elif drift := config.stream.drift:
        parts.append(f"{drift['level']} drift by seed {config['RNG_SEED']}, a step every {drift['speed']} images")
    elif config["SETTING"] == "recurring":
        parts.append(f"domains come and go by seed {config['RNG_SEED']}")
    else:
        shuffled = config["TEST.SHUFFLE"] or config["SETTING"] in ("mixed_domains", "offline")
        parts.append(f"shuffled by seed {config['RNG_SEED']}" if shuffled else "file order")
    count = config["CORRUPTION.NUM_EX"]
    parts.append("all images" if count == -1 else f"{count} images per domain ({config['CORRUPTION.SUBSET']})")
    if config["CORRUPTION.OFFSET"]:
        parts[-1] += f", skipping the first {config['CORRUPTION.OFFSET']}"
    if config["TEST.IMBALANCE"] > 1:
        parts.append(f"a long tail of classes, with an imbalance of {config['TEST.IMBALANCE']:g}")
    if speed := config["TEST.STREAM_SPEED"]:
        parts.append(f"a time limit at speed {speed:g}, by {config['TEST.STREAM_COST']}")
    if unknown := ", ".join(config["OPEN_SET.CLASSES"]) or config["OPEN_SET.DATA_DIR"]:
        parts.append(f"unknown classes from {unknown}")
    return f"Protocol: {config['SETTING']}; {'; '.join(parts)}; batch {config['TEST.BATCH_SIZE']}."


def dry_run(config: Config) -> str:
    lines = [f"{run_name(config.values)} would run in {run_folder(config)}", describe(config), *config.notes]
    names = config.dataset.domain_names(request_of(config))
    for number, stage in enumerate(streams.plan(config.stream, names), 1):
        domains = " + ".join(domain_title(*domain) for domain in stage.domains)
        lines.append(f"{number:>4}  round {stage.round}  {'reset' if stage.reset else '':<5}  {domains}")
    return "\n".join(lines)
