import pytest
import torch
from helpers import images, network, segmenter
from torch import nn
from torch.nn import functional as F

from tta_plugins import UserError, adapt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class WithSkip(nn.Module):
    """It takes only multiples of 4."""

    def __init__(self):
        super().__init__()
        self.body = segmenter()

    def forward(self, x):
        return x + F.interpolate(self.body(F.avg_pool2d(x, 2)), scale_factor=4)


def test_a_frame_that_the_stride_does_not_divide_is_padded_and_its_answer_cut():
    model, frame = WithSkip().eval(), images(1, side=14)[..., :9]
    expected = model(F.pad(frame, (0, 3, 0, 2), mode="replicate"))[..., :14, :9]
    torch.testing.assert_close(adapt(model, "source")(frame), expected)
    assert adapt(model, "cotta")(images(1, side=12)).shape == (1, 3, 12, 12)


def test_a_classifier_of_one_size_is_never_padded():
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3 * 64, 5))
    with pytest.raises(UserError, match="fails on images of shape"):
        adapt(model, "source")(images(2, side=7))


def test_mask2former_answers_as_its_processor_says():
    import transformers

    torch.manual_seed(0)
    stages = dict(depths=[1] * 4, hidden_sizes=[8] * 4, embedding_size=8, out_indices=[1, 2, 3, 4])
    widths = dict.fromkeys(("feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"), 32)
    widths |= dict(encoder_feedforward_dim=8, encoder_layers=1, decoder_layers=2, num_queries=4, num_attention_heads=2)
    config = transformers.Mask2FormerConfig(
        backbone_config=transformers.ResNetConfig(**stages), num_labels=3, init_std=0.5, **widths
    )
    model, frame = transformers.Mask2FormerForUniversalSegmentation(config).eval(), images(1, side=64)
    (expected,) = transformers.Mask2FormerImageProcessor().post_process_semantic_segmentation(model(frame), [(64, 64)])
    assert (adapt(model, "source")(frame).argmax(1) == expected).float().mean() > 0.9
    assert adapt(model, "tent")(frame).shape == (1, 3, 64, 64)


def test_a_detector_is_refused_as_one(refused):
    class Detector(nn.Sequential):
        def forward(self, x):
            return [{"boxes": each, "scores": each} for each in super().forward(x)]

    with pytest.raises(UserError, match="Detectors are not supported"):
        adapt(Detector(network()))(images())
    words = ("--cfg", "cfgs/demo/source.yaml", "MODEL.MEMBERS", "torchvision:fasterrcnn_resnet50_fpn:COCO_V1")
    assert "Detectors are not supported" in refused(*words)
