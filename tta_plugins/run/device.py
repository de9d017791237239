"""The device, its memory, and the switches that change speed and nothing else."""

import ctypes
import os
import platform
import random
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch

from tta_plugins.config.config import Config
from tta_plugins.errors import UserError, explaining
from tta_plugins.utils.files import usable_cpus

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4  # from glibc's malloc.h


def find_device(name: str) -> torch.device:
    """Where there is a card that torch cannot use, torch itself says why."""
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UserError(
            f"DEVICE {name} is absent: torch {torch.__version__} sees {count} CUDA devices. Try DEVICE cpu."
        )
    with explaining(f"Torch cannot compute on {device}", RuntimeError, AssertionError, advice=". Try DEVICE cpu."):
        torch.ones(1, device=device).add(1).item()
    return device


def prepare(config: Config) -> torch.device:
    if config["DETERMINISM"]:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # before CUDA starts
    if config["DETERMINISM"] != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(config["DETERMINISM"])
    device = find_device(config["DEVICE"])
    torch.backends.cudnn.benchmark = config["CUDNN.BENCHMARK"] and not config["DETERMINISM"]
    torch.backends.cudnn.deterministic = config["DETERMINISM"]
    torch.set_num_threads(min(torch.get_num_threads(), usable_cpus()))
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    elif config["SPEED.KEEP_MEMORY"] and platform.libc_ver()[0] == "glibc":
        # Otherwise each large activation is returned to the kernel, and faulted in again page by page.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_MXFAST, 0)  # unmerged scraps would split the freed blocks, and the heap would keep growing
    return device


def seed_all(*numbers: int) -> None:
    """Seeding by position in the stream lets a resumed run draw what the whole run would have."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def random_state() -> dict[str, Any]:
    """In types that load without running code."""
    name, keys, *rest = cast(tuple, np.random.get_state())
    cuda = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    numpy = (name, keys.tolist(), *rest)
    return {"torch": torch.get_rng_state(), "cuda": cuda, "numpy": numpy, "python": random.getstate()}


def set_random_state(state: dict[str, Any]) -> None:
    torch.set_rng_state(state["torch"])
    np.random.set_state(state["numpy"])
    random.setstate(state["python"])
    for each in state["cuda"] if torch.cuda.is_initialized() else ():
        torch.cuda.set_rng_state(each)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"{device.type} ({platform.machine()}, threads: {torch.get_num_threads()})"


def tf32_in_use(device: torch.device) -> list[str]:
    """The kinds of float32 operation that the device rounds to TF32's ten bits. By torch's default, convolutions."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return []
    backends: dict[str, Any] = {"convolutions": torch.backends.cudnn.conv, "matmul": torch.backends.cuda.matmul}  # type: ignore[attr-defined]
    allowed = os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return [kind for kind, backend in backends.items() if allowed and backend.fp32_precision == "tf32"]


def peak_memory_mb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


@contextmanager
def explaining_device_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, UserError) as error:
        if "does not have a deterministic implementation" in str(error):
            operation = str(error).partition(" does not have")[0]
            raise UserError(f"{operation} is not deterministic on this device, so DETERMINISM cannot hold.") from error
        says_so = any(text in str(error) for text in ("out of memory", "can't allocate memory"))
        if not (says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise UserError(
            "Out of memory. These leave the protocol as it is: a lower SPEED.CHUNK_SIZE (for clesp; try 4), fewer "
            "--jobs, or a freer device. The same command then resumes. "
            "These make a new run, with other numbers: MIXED_PRECISION True, fewer MODEL.MEMBERS, for your own "
            "images a lower CORRUPTION.IMAGE_SIZE (--size), and last a lower TEST.BATCH_SIZE, "
            "which leaves the standard protocol."
        ) from error
