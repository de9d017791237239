"""What a member tells a method of itself."""

import pytest
import timm
import torch
import torchvision
from helpers import (
    images,
    network,
)
from torch import nn

from tta_plugins import Member, UserError, adapt
from tta_plugins.core.norm import below_top_layers
from tta_plugins.methods.deyo import DeYO
from tta_plugins.methods.sar import SAR
from tta_plugins.models.cifar import ARCHITECTURES


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.body, self.unused = nn.Linear(7, 3), network(7), nn.Linear(7, 3)

    def forward(self, batch):
        return self.out(self.body(batch))


def torchvision_vit():
    return torchvision.models.VisionTransformer(32, 16, 12, 2, 8, 8)


@pytest.mark.parametrize(
    ("build", "head", "width"),
    [
        (lambda: ARCHITECTURES["resnet20"](10), "fc", 64),
        (lambda: ARCHITECTURES["vgg11_bn"](10), "classifier.6", 512),
        (torchvision_vit, "heads.head", 8),
        (torchvision.models.squeezenet1_1, "classifier", 512),
        (lambda: timm.create_model("test_vit", img_size=32), "head", 64),
        (HeadFirst, "out", 7),
    ],
)
def test_the_head_turns_the_features_into_the_logits(build, head, width):
    member, batch = Member(build(), [0.4], [0.2]), images(3, side=32)
    features = member.features(batch)
    assert (member.head_name, features.shape[:2]) == (head, (3, width))
    torch.testing.assert_close(member.head(features), member(batch))


def test_a_network_without_a_head_says_how_to_name_one():
    with pytest.raises(UserError, match="head=NAME"):
        Member(nn.Sequential(network(), nn.Tanh())).features(images())


def test_a_class_mask_keeps_those_outputs_in_its_order():
    whole = network().eval()
    member = Member(whole, class_mask=[7, 2])
    torch.testing.assert_close(member(images()), whole(images())[:, [7, 2]])
    assert member.head(member.features(images())).shape == (32, 2)


def test_the_input_channels_are_those_of_the_first_convolution():
    assert [Member(net).channels for net in (network(), timm.create_model("resnet10t", in_chans=1))] == [3, 1]


@pytest.mark.parametrize("kind", [SAR, DeYO])
@pytest.mark.parametrize("wrap", [Member, lambda net: net])
@pytest.mark.parametrize("build", [torchvision_vit, lambda: timm.models.VisionTransformer(32, embed_dim=12)])
def test_a_vits_last_three_blocks_and_final_norm_are_left_alone(kind, wrap, build):
    assert len(kind(wrap(build())).optimizer.trained) == 9 * 2 * 2  # blocks, norms in each, scale and shift


def test_a_cached_attention_bias_is_computed_anew():
    from timm.models.levit import Levit

    levit = Levit(img_size=32, num_classes=5, embed_dim=(16, 32), key_dim=8, depth=(1, 1), num_heads=(2, 2)).eval()
    method = adapt(levit, "memo", views=2)
    assert all(method(images(2, seed, side=32)).isfinite().all() for seed in range(2))


@pytest.mark.parametrize(("kind", "trained"), [("DeiT", 18), ("Beit", 18), ("Dinov2", 18), ("ResNet", 12)])
def test_sar_leaves_the_top_layers_of_transformers_models_alone(kind, trained):
    import transformers

    sizes = dict(hidden_size=8, num_hidden_layers=12, num_attention_heads=2, intermediate_size=8)
    sizes = dict(embedding_size=4, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4) if kind == "ResNet" else sizes
    classifier = getattr(transformers, f"{kind}ForImageClassification")(getattr(transformers, f"{kind}Config")(**sizes))
    assert len(below_top_layers(Member(classifier))) == 2 * (trained + (kind == "ResNet"))


class Scores(nn.Sequential):
    def forward(self, batch):
        return (0.01 * super().forward(batch)).sigmoid().flatten(1)


@pytest.mark.parametrize("model", [nn.Sequential(network(), nn.Sigmoid()), Scores(network())])
def test_a_final_sigmoid_shows_a_multi_label_model(model):
    method = adapt(model, "source")
    torch.testing.assert_close(method(images()), model.eval()(images()), atol=1e-5, rtol=0)
    assert method.method.task.name == "multi-label classification 10"
