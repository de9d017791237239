"""What a method logs at each step, written to the run's folder and, if asked, for TensorBoard."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from tta_plugins.core.ensemble import EnsembleMethod
from tta_plugins.records import record
from tta_plugins.utils.files import spreadsheet_text

HEADER = ("step", "images", "name", "member", "value")  # `images` is how many the method had been given by then
_HELD = 512  # values that wait on the device, which then has to finish its work only once for all of them


class ValueLog:
    def __init__(self, folder: Path, logger: str, state: dict[str, Any]) -> None:
        """`state` is that of an interrupted run. What it wrote after that is dropped."""
        self.path, self.step = folder / record.VALUES, state.get("step", 0)
        self.totals = Counter(state.get("totals", {}))  # since the stage began: by value, its sum over steps and images
        self._held: list[tuple[int, int, int, str, Any, Any]] = []
        with self.path.open("a", newline="") as file:
            file.truncate(min(file.tell(), state.get("size", 0)))
        self._board: Any = None
        if logger == "tensorboard":
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=self.step + 1)

    def add(self, method: EnsembleMethod, streamed: int, images: int, running: dict[str, float]) -> None:
        """Takes what the method and its members' methods have logged, with the mean of a name that came twice."""
        self.step += 1
        self._held += [
            (self.step, streamed, images, name, member, value) for member, name, value in method._take_logged()
        ]
        for name, value in running.items() if self._board else ():
            self._board.add_scalar(f"running {name}", value, self.step)
        if len(self._held) >= _HELD:
            self.flush()

    def flush(self) -> None:
        tensors = [value for *_, value in self._held if torch.is_tensor(value)]
        fetched = iter(torch.stack([each.to(tensors[0]) for each in tensors]).tolist() if tensors else ())
        with self.path.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerows([] if file.tell() else [HEADER])
            for step, streamed, images, name, member, held in self._held:
                value = next(fetched) if torch.is_tensor(held) else held
                writer.writerow([step, streamed, spreadsheet_text(name), member, f"{value:.6g}"])
                self.totals.update({f"{name} by step": value, f"{name} by image": value * images})
                if self._board:
                    self._board.add_scalar(name if member == "" else f"{name}/member {member}", value, step)
        self._held = []

    def state(self) -> dict[str, Any]:
        self.flush()
        if self._board:
            self._board.flush()
        return {"step": self.step, "size": self.path.stat().st_size, "totals": dict(self.totals)}
