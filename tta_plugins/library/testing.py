"""The contract that every method must keep, as one function for a test to call."""

import io
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.config.registry import method_class
from tta_plugins.core.ensemble import EnsembleMethod, as_ensemble, depends_on_batch
from tta_plugins.core.method import Method
from tta_plugins.errors import UserError
from tta_plugins.models.member import Member
from tta_plugins.models.outputs import are_probabilities
from tta_plugins.models.zero_shot import TextTower, ZeroShot

_CLASSES = 4


def _network(norm: Callable[[int], nn.Module], width: int) -> nn.Module:
    layers = [nn.Conv2d(3, width, 3, 2, 1), norm(width), nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1), norm(width)]
    head = nn.Linear(width * 16, _CLASSES)
    nn.init.normal_(head.weight, std=0.5)  # confident enough to pass the methods' entropy filters
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), head)


class _Letters(TextTower):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(128, 8)

    def tokens(self, texts: Sequence[str]) -> Tensor:
        return torch.tensor([list(text.ljust(24, "\0").encode()) for text in texts])

    def token_embedding(self) -> nn.Module:
        return self.embedding

    def forward(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens).sum(1)


def _vision_language_model() -> nn.Module:
    """With a ViT, for the methods that take no plain network."""
    from timm.models.vision_transformer import VisionTransformer

    vit, text = VisionTransformer(8, 4, num_classes=0, embed_dim=8, depth=2, num_heads=2), _Letters()
    features = F.normalize(torch.randn(_CLASSES, 8))
    return Member(ZeroShot(vit, features, 10.0, 0.0, "abcd", partial(deepcopy, text)), side=8, head="head")


def _batch(seed: int, size: int) -> Tensor:
    return torch.rand(size, 3, 8, 8, generator=torch.Generator().manual_seed(seed))


def _run(method: EnsembleMethod, seed: int, sizes: list[int]) -> Tensor:
    torch.manual_seed(seed)
    return torch.cat([method(_batch(seed + number, size)) for number, size in enumerate(sizes)])


def _require(holds: Any, promise: str) -> None:
    if not holds:
        raise AssertionError(f"A method must {promise}.")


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
    logits = method.adapt(images).detach()
    _require(torch.equal(images, _batch(3, sizes[0])), "leave the images as they are")
    _require(not (are_probabilities(logits[0]) or are_probabilities(before[0])), "return logits, not probabilities")
    alike = torch.allclose(logits, before, atol=1e-4)
    _require(alike or not predicts_first, "predict before it learns, or set predicts_first to False")
    if not depends_on_batch(method):
        with torch.no_grad():
            alike = torch.allclose(method.predict(images)[:, :1], method.predict(images[:1]), atol=1e-3)
        _require(alike, "set depends_on_batch if an image's prediction depends on the others")


def check_method(
    method: str | type[Method], *, predicts_first: bool | None = None, batch_size: int = 40, **arguments: Any
) -> None:
    """Raise `AssertionError` unless a method keeps the contract. Call it from a test.

    The contract covers the shapes of its logits, its state dict, `reset`, and predicting before it learns. It is tried
    on tiny BatchNorm, GroupNorm and LayerNorm networks, with a short batch and a batch of one. A method that refuses
    those gets a tiny vision-language model.

    Args:
        method: Its class, or its name.
        predicts_first: Whether `adapt` must return what `predict` would have. By default, as the class says.
        batch_size: Of the full batches.
        arguments: For its constructor.
    """
    kind = method_class(method) if isinstance(method, str) else method
    source = (_batch(0, 8), torch.arange(8) % _CLASSES) if kind.needs_source_labels else _batch(0, 8)
    norms: list[Callable[[int], nn.Module]] = [
        nn.BatchNorm2d,
        lambda width: nn.GroupNorm(2, width),
        lambda width: nn.LayerNorm([width, 4, 4]),
    ]
    offered, sizes = {"source": [source], "num_classes": _CLASSES}, [batch_size, batch_size, batch_size // 6 + 1, 1]

    def build(members: list[nn.Module]) -> EnsembleMethod:
        return as_ensemble(kind, deepcopy(members), arguments, offered)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        ensembles = [[_network(norm, width) for width in (4, 6, 8)] for norm in norms]
        try:
            build(ensembles[0])
        except UserError:
            ensembles = [[_vision_language_model() for _ in range(2)]]
        for members in ensembles:
            _check(partial(build, members), sizes, kind.predicts_first if predicts_first is None else predicts_first)
