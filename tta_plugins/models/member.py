"""A network, with its input normalisation and what methods need to know of it."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta_plugins.errors import UserError, explaining
from tta_plugins.models import anatomy
from tta_plugins.models import outputs as returned
from tta_plugins.models.filters import VIEW, as_viewed_by
from tta_plugins.models.outputs import Outputs
from tta_plugins.tasks.multi_label import MultiLabel
from tta_plugins.tasks.registry import USUAL_TASK, task_of_outputs
from tta_plugins.tasks.task import Task
from tta_plugins.utils.files import tensors_hash

_MOST_FEATURES = 8192


class Frame(NamedTuple):
    height: int
    width: int
    squash: bool = False  # or else keep the proportions, and crop the longer side
    kept: float = 1.0  # the share of each side that is left after cropping the centre once more
    bicubic: bool = False

    def apply(self, images: Tensor) -> Tensor:
        """Images of its size are taken to be framed already."""
        size, given = (self.height, self.width), images.shape[2:]
        if given == size:
            return images
        scaled = [int(side / self.kept + 1e-6) for side in size]
        if not self.squash:
            factor = max(scaled[0] / given[0], scaled[1] / given[1])
            scaled = [int(side * factor + 1e-6) for side in given]
        top, left = ((whole - part) // 2 for whole, part in zip(scaled, size, strict=True))
        resized = F.interpolate(images, scaled, mode="bicubic" if self.bicubic else "bilinear", antialias=True)
        return resized[..., top : top + self.height, left : left + self.width].clamp(images.min(), images.max())


class Member(nn.Module):
    """A network with its input normalisation. It takes images in [0, 1] and gives logits.

    Every method holds its models as members. A classifier's logits are `head(features(images))`.

    Args:
        network: Returns logits or probabilities: as a tensor, as `.logits`, or under the key "out". A single
            output stands for two classes.
        mean: Subtracted from the images, as one number or one per channel.
        std: By which they are then divided.
        side: The size of its training images, or 0 if that is not known.
        channels: Those of its input. By default, those of its first convolution.
        head: The name of the module that turns features into logits. By default it is found by running the network.
        top_layers: The names of the modules that SAR and DeYO leave alone. By default they are found by their names.
        class_mask: The outputs to keep, in this order.
        published_accuracy: On clean images, in percent, for `fetch --check`.
        published: Whether the weights are released ones, which tables say.
        gives_probabilities: Whether the network ends in a softmax. A method also finds that out at its first batch.
    """

    mean: Tensor
    std: Tensor
    class_mask: Tensor | None
    # Of a segmenter. A size is (height, width), or the length of the shorter side, or 0 for none.
    training_size: int | tuple[int, int] = 0  # as its files state it
    scaled_to: int | tuple[int, int] = 0  # the size at which its network gets frames
    antialias = True
    reduces_labels = False  # whether its files say that masks count from 1

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        *,
        side: int = 0,
        channels: int = 0,
        head: str = "",
        top_layers: Sequence[str] | None = None,
        class_mask: Sequence[int] | None = None,
        published_accuracy: float | None = None,
        published: bool = False,
        gives_probabilities: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.set_normalisation(mean, std)
        self.set_class_mask(class_mask)
        found = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), 3)
        self.side, self.channels, self.head_name = side, channels or found, head
        self.takes_grey, self.resized_to = channels == 1, 0
        self.top_layers = anatomy.top_layers(network) if top_layers is None else list(top_layers)
        self.published, self.published_accuracy = published, published_accuracy
        self.outputs = Outputs(gives_probabilities)
        self.name = type(network).__name__
        self.class_names: list[str] = anatomy.class_names(network)  # of its outputs, if it states them
        self.channels_last = False
        self.marks: list[str] = []  # of what decides its answers beside the weights
        self.frame: Frame | None = None  # if it frames whole photographs itself
        self.prompts_hash = ""
        self.training = False
        network.eval()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An export may hold a member, and `torch.load` opens those. Earlier ones have no `outputs`."""
        state.setdefault("outputs", Outputs(state.pop("gives_probabilities", False)))
        vars(state["outputs"]).setdefault("padded", {})
        super().__setstate__(state)

    @classmethod
    def of(cls, model: nn.Module) -> "Member":
        """The model itself if it is a member, or else a member that shares its weights."""
        return model if isinstance(model, Member) else cls(model).beside_network()

    def beside_network(self) -> "Member":
        """Give its normalisation the device and type of the network's weights."""
        like = next(self.network.parameters(), self.mean)
        self.mean, self.std = self.mean.to(like), self.std.to(like)
        return self

    @property
    def task(self) -> Task:
        return self.outputs.task or USUAL_TASK

    @property
    def gives_probabilities(self) -> bool:
        return self.outputs.are_probabilities

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def set_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> None:
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1), persistent=False)

    def set_class_mask(self, kept: Sequence[int] | None) -> None:
        """Keep only these outputs, in this order, so that losses and ln(classes) see no others."""
        mask = None if kept is None else torch.tensor(list(kept), device=self.mean.device)
        self.register_buffer("class_mask", mask, persistent=False)

    def _scaled(self, images: Tensor, scale: float) -> Tensor:
        size, given = self.scaled_to or (self.resized_to,) * 2, images.shape[2:]
        if isinstance(size, int):
            size = (round(given[0] * size / min(given)), round(given[1] * size / min(given)))
        wanted = [max(1, round(scale * side)) for side in (size if all(size) else given)]
        antialias = self.antialias and all(size)
        return images if wanted == list(given) else F.interpolate(images, wanted, mode="bilinear", antialias=antialias)

    def _prepared(self, images: Tensor, scale: float = 1.0) -> Tensor:
        if images.dim() != 4:  # no images, and so the network's own affair
            return images
        images = as_viewed_by(self.network, images)
        images = self.frame.apply(images) if self.frame else images
        if self.takes_grey and images.shape[1] == 3:
            red, green, blue = images.split(1, dim=1)
            images = green + 0.299 * (red - green) + 0.114 * (blue - green)  # as Pillow does; exact for grey images
        return ((self._scaled(images, scale) - self.mean) / self.std).contiguous(memory_format=self.layout)

    def as_network_input(self, images: Tensor) -> Tensor:
        """What the network itself is given for these images, at a size that it is known to take."""
        inputs = self._prepared(images)
        size = self.outputs.padded.get(tuple(inputs.shape[2:]))
        return F.interpolate(inputs, size) if size else inputs

    def _as_logits(self, outputs: Any, are_probabilities: bool) -> Tensor:
        if not isinstance(outputs, Tensor) or outputs.dim() < 2:  # which `inspect` refuses
            return outputs
        is_single = outputs.shape[1] == 1
        if are_probabilities and (is_single or self.outputs.are_multi_label):
            outputs = outputs.float().logit(1e-7)
        elif are_probabilities:
            outputs = outputs.clamp_min(1e-12).log()
        logits = torch.cat([torch.zeros_like(outputs), outputs], dim=1) if is_single else outputs
        return logits if self.class_mask is None else logits.index_select(1, self.class_mask)

    def _returned(self, inputs: Tensor) -> Any:
        """The network's main output, with an axis for the classes."""
        outputs = returned.run(self.network, inputs, self.outputs.padded)
        if returned.lacks_class_axis(outputs, inputs):
            self.outputs.lack_class_axis = True
            return outputs[:, None]
        return outputs

    def forward(self, images: Tensor, scale: float = 1.0) -> Tensor:
        """`scale` enlarges the images beyond the size at which the network usually gets them."""
        return self._as_logits(self._returned(self._prepared(images, scale)), self.gives_probabilities)

    def head_layer(self, images: Tensor | None = None) -> nn.Module:
        """Finding it takes one pass, over `images` or over blank ones of the member's size."""
        if not self.head_name:
            side = self.side or 32
            images = self.mean.new_zeros(2, self.channels, side, side) if images is None else images
            self.head_name = anatomy.head_name(self.network, self._prepared(images[:2]))
        return self.network.get_submodule(self.head_name)

    def head_sizes(self) -> tuple[int, int]:
        """Features and classes, before any image is seen: by the named head, or the last linear layer."""
        if isinstance(self.network, torch.jit.ScriptModule):
            raise UserError("This method needs the model's head, which a scripted or traced model does not give away.")
        head = self.network.get_submodule(self.head_name)
        linear = [layer for layer in head.modules() if hasattr(layer, "in_features")]
        if not linear:
            raise UserError("This method works on the features that a linear head is given, and the model has none.")
        sizes: Any = linear[-1]
        if sizes.out_features == 1:
            raise UserError("This method needs a row of the head for each class, and the model has a single output.")
        return sizes.in_features, sizes.out_features if self.class_mask is None else len(self.class_mask)

    def features_and_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From one pass. The features are what the head is given."""
        given: list[Tensor] = []
        with self.head_layer(images).register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])):
            logits = self(images)
        return given[-1], logits

    @torch.no_grad()
    def has_features(self, images: Tensor) -> bool:
        """Whether a head can be found that is given one short vector for each image."""
        try:
            features = self.features(images[[0, -1]])
        except (UserError, IndexError, RuntimeError):  # the last two: a head that is called by keyword, or scripted
            return False
        return isinstance(features, Tensor) and len(features) == 2 and features[0].numel() <= _MOST_FEATURES

    def features(self, images: Tensor) -> Tensor:
        """What the head is given for these images."""
        return self.features_and_logits(images)[0]

    def head(self, features: Tensor) -> Tensor:
        """The logits for these features."""
        head = self.head_layer()
        with torch.autocast(features.device.type, enabled=False):  # a zero-shot head's logits are cosines x 100
            outputs = head(features.to(self.mean.dtype)).flatten(1)
        ends_in_softmax = isinstance(list(head.modules())[-1], nn.Softmax)
        return self._as_logits(outputs, self.gives_probabilities and ends_in_softmax)

    @torch.no_grad()
    def _checked_logits(self, images: Tensor) -> Tensor:
        failures = RuntimeError, AssertionError, ValueError, TypeError, AttributeError, IndexError
        with explaining(f"{self.name} fails on images of shape {tuple(images.shape)}", *failures):
            logits = self(images)
        task_of_outputs(self.name, logits)
        if not logits.isfinite().all():
            raise UserError(f"{self.name} predicts NaN or infinity before any adaptation. Check its weights.")
        return logits

    def count_classes(self, images: Tensor) -> int:
        """Refuses a network that does not give logits for these images."""
        return self._checked_logits(images).shape[1]

    @torch.no_grad()
    def _learn_what_it_ends_in(self, images: Tensor) -> None:
        """Noise is tried too, as one image may mislead."""
        noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(0)).to(images)
        inputs, shown = self._prepared(torch.cat([images, noise])), self.outputs
        outputs = self._returned(inputs)
        ends_in_sigmoid = bool(0 <= outputs.min() <= outputs.max() <= 1)
        if ends_in_sigmoid:
            with torch.inference_mode(False), torch.enable_grad():
                ends_in_sigmoid = returned.ends_in_sigmoid(self._returned(inputs.clone().requires_grad_()))
        shown.is_single = outputs.shape[1] == 1
        shown.are_multi_label |= ends_in_sigmoid or returned.says_it_is_multi_label(self.network)
        shown.are_multi_label &= not shown.is_single
        ends_in_softmax = not ends_in_sigmoid and returned.are_probabilities(outputs)
        shown.are_log_probabilities = returned.are_probabilities(outputs.exp())
        if shown.are_multi_label and (ends_in_softmax or shown.are_log_probabilities):
            raise UserError(f"{self.name} ends in a softmax, so it gives one class, and is not multi-label.")
        if (ends_in_softmax or ends_in_sigmoid) and not self.gives_probabilities:
            shown.are_probabilities = True  # from now on, they are turned back into logits
            self.marks.append("probabilities")

    def inspect(self, images: Tensor) -> Task:
        """Try the network on two of the images, and refuse it if it fails. The first time, learn what it returns."""
        two = images[[0, -1]]
        with torch.random.fork_rng(devices=[]):
            logits = self._checked_logits(two)
            if self.outputs.task is None:
                anatomy.require_independent(self, two)
                self._learn_what_it_ends_in(two)
                task = task_of_outputs(self.name, logits)
                self.outputs.task = MultiLabel(task, logits.shape[1]) if self.outputs.are_multi_label else task
        return self.task

    def fit_to(self, images: Tensor) -> int:
        """Give the network grey images, or its own size, if it fails on these as they are. Returns its class count."""
        failures = []
        ways = itertools.product(dict.fromkeys([self.takes_grey, True]), dict.fromkeys([self.resized_to, self.side]))
        for way in ways:
            self.takes_grey, self.resized_to = way
            try:
                return self.count_classes(images)
            except UserError as error:
                failures.append(error)
        raise failures[-1] if self.channels == 1 else failures[0]

    def try_channels_last(self, images: Tensor) -> None:
        """Convolutions are faster with channels last, but a network that calls `view` on feature maps cannot run so."""
        for self.channels_last in (True, False):
            self.network.to(memory_format=self.layout)  # type: ignore[call-overload]
            try:
                self.count_classes(images)
                return
            except UserError:
                continue

    def weights_hash(self) -> str:
        view = vars(self.network).get(VIEW)
        return tensors_hash([*self.network.state_dict().values(), self.mean, self.std, view], *self.marks)


def for_unit_range(mean: Sequence[float], std: Sequence[float]) -> tuple[list[float], list[float]]:
    """A user's normalisation, which may be meant for pixels from 0 to 255."""
    if max(mean) < 2 and min(std) < 10:
        return list(mean), list(std)
    if min(std) < 1:
        raise UserError(f"The mean {list(mean)} is for pixels from 0 to 255, and the std {list(std)} for 0 to 1.")
    return [value / 255 for value in mean], [value / 255 for value in std]


class Needs(NamedTuple):
    """What a run tells the provider that builds a member."""

    classes: int  # 0 where the data does not tell
    cache: Path  # for downloads
    weights_dir: Path | None = None
    class_names: Callable[[], list[str]] = list  # in the order of the labels
    prompts: Any = None  # gives the `Prompts` about those
    device: torch.device = torch.device("cpu")  # for encoding them
    task: Task = USUAL_TASK
    family: str = ""  # of the data set, whose zoo a RobustBench name is from
