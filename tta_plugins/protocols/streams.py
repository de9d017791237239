"""An online stream as plain data: which domains come when, and where the method is reset."""

from dataclasses import dataclass

import numpy as np
from yacs.config import CfgNode

from tta_plugins.catalogue import CLEAN, GRADUAL, domain_title


@dataclass(frozen=True)
class Stage:
    """A stretch of the stream: one domain, or in a mixed stream all of them. Batches never cross stages."""

    domains: tuple[tuple[str, int], ...]  # corruption and severity
    round: int
    reset: bool

    @property
    def title(self) -> str:
        return domain_title(*self.domains[0]) if len(self.domains) == 1 else domain_title("mixed", self.severity)

    @property
    def severity(self) -> int:
        return max(severity for _, severity in self.domains)


def severities(cfg: CfgNode) -> list[int]:
    if cfg.CORRUPTION.DATASET == "folder":
        return [0]
    listed = list(cfg.CORRUPTION.SEVERITY)
    return list(GRADUAL) if "gradual" in cfg.SETTING and len(listed) == 1 else listed


def _one_round(cfg: CfgNode, names: list[str]) -> list[tuple[list[tuple[str, int]], bool]]:
    levels = severities(cfg)
    episodic = "reset_each_shift" in cfg.SETTING
    if "mixed_domains" in cfg.SETTING:
        return [([(name, 0 if name == CLEAN else level) for name in names], False) for level in levels]
    steps = [(place, step) for place in range(len(names)) for step in range(len(levels))]
    severity_outside = cfg.PEER in ("tent", "cotta")
    stages = []
    for place, step in sorted(steps, key=lambda pair: pair[::-1]) if severity_outside else steps:
        if names[place] == CLEAN and step:
            continue  # clean images have no severities to go through
        reset = (episodic or (cfg.PEER == "cotta" and place == 0)) if severity_outside else (episodic and step == 0)
        domain = (names[place], 0 if names[place] == CLEAN else levels[step])
        stages.append(([domain], reset or cfg.SETTING == "offline"))
    return stages


def plan(cfg: CfgNode, names: list[str]) -> list[Stage]:
    if cfg.CORRUPTION.SHUFFLE_ORDER:
        names = [names[index] for index in np.random.RandomState(cfg.RNG_SEED).permutation(len(names))]
    return [
        Stage(tuple(domains), number + 1, reset or (number, position) == (0, 0))
        for number in range(cfg.CORRUPTION.ROUNDS)
        for position, (domains, reset) in enumerate(_one_round(cfg, names))
    ]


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
    return f"Protocol: {cfg.SETTING}; {'; '.join(parts)}; batch {cfg.TEST.BATCH_SIZE}."
