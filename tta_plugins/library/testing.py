"""The contract that every method must keep, as one function for a test to call."""

import io
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from tta_plugins.config.registry import method_class
from tta_plugins.core.ensemble import EnsembleMethod, as_ensemble, depends_on_batch
from tta_plugins.core.method import Method

_CLASSES = 4


def _network(norm: Callable[[int], nn.Module], width: int) -> nn.Module:
    layers = [nn.Conv2d(3, width, 3, 2, 1), norm(width), nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1), norm(width)]
    head = nn.Linear(width * 16, _CLASSES)
    nn.init.normal_(head.weight, std=0.5)  # confident enough to pass the methods' entropy filters
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), head)


def _batch(seed: int, size: int) -> Tensor:
    return torch.rand(size, 3, 8, 8, generator=torch.Generator().manual_seed(seed))


def _run(method: EnsembleMethod, seed: int, sizes: list[int]) -> Tensor:
    torch.manual_seed(seed)
    return torch.cat([method(_batch(seed + number, size)) for number, size in enumerate(sizes)])


def _require(holds: Any, promise: str) -> None:
    if not holds:
        raise AssertionError(f"A method must {promise}.")


def _are_probabilities(scores: Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(-1) - 1).abs() < 1e-3).all())


def _check(build: Callable[[], EnsembleMethod], sizes: list[int], predicts_first: bool) -> None:
    method = build()
    first = _run(method, 1, sizes)
    _require(first.shape == (sum(sizes), _CLASSES), "return one row of scores per image")
    _require(all(weight.isfinite().all() for weight in method.parameters()), "keep its weights finite")
    _require(not any(module.training for module in method.modules()), "leave its members in eval mode")

    saved = io.BytesIO()
    torch.save(method.state_dict(images=True), saved)
    resumed = build()
    resumed.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    with torch.no_grad():
        method.predict(_batch(9, 5))
    alike = torch.equal(_run(method, 2, sizes), _run(resumed, 2, sizes))
    _require(alike, "keep all its state in its state_dict, and change none of it in predict")

    method.reset()
    _require(torch.equal(_run(method, 1, sizes), first), "equal a new one after reset()")
    with torch.no_grad():
        _require(torch.equal(_run(build(), 1, sizes), first), "learn under torch.no_grad() too")

    images, method = _batch(3, sizes[0]), build()
    with torch.no_grad():
        before = method.predict(images)
    logits = Method.forward(method, images)
    _require(torch.equal(images, _batch(3, sizes[0])), "leave the images as they are")
    _require(not (_are_probabilities(logits) or _are_probabilities(before)), "return logits, not probabilities")
    _require(not predicts_first or torch.allclose(logits, before, atol=1e-4), "predict before it learns")
    if not depends_on_batch(method):
        with torch.no_grad():
            alike = torch.allclose(method.predict(images)[:, :1], method.predict(images[:1]), atol=1e-3)
        _require(alike, "set depends_on_batch if an image's prediction depends on the others")


def check_method(
    method: str | type[Method], *, predicts_first: bool = True, batch_size: int = 40, **arguments: Any
) -> None:
    """Raise `AssertionError` unless the method, built with `arguments`, keeps the contract.

    It runs on tiny BatchNorm, GroupNorm and LayerNorm networks, with a short batch and a batch of one.
    Set `predicts_first` to False if `adapt` does not return what `predict` would, as when it averages views.
    """
    kind = method_class(method) if isinstance(method, str) else method
    source = (_batch(0, 8), torch.arange(8) % _CLASSES) if kind.needs_source_labels else _batch(0, 8)
    norms: list[Callable[[int], nn.Module]] = [
        nn.BatchNorm2d,
        lambda width: nn.GroupNorm(2, width),
        lambda width: nn.LayerNorm([width, 4, 4]),
    ]
    with torch.random.fork_rng(devices=[]):
        for norm in norms:
            torch.manual_seed(0)
            members = [_network(norm, width) for width in (4, 6, 8)]

            def build(members: list[nn.Module] = members) -> EnsembleMethod:
                return as_ensemble(kind, deepcopy(members), arguments, {"source": [source], "num_classes": _CLASSES})

            _check(build, [batch_size, batch_size, batch_size // 6 + 1, 1], predicts_first)
