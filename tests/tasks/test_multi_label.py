import pytest
import torch
from helpers import images, members, segmenter
from torch import nn
from torch.nn import functional as F

from tta_plugins import UserError, adapt
from tta_plugins.tasks.multi_label import MultiLabel
from tta_plugins.tasks.segmentation import Segmentation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def classifier(outputs):
    return members(1, classes=outputs)[0]


def sharp_segmenter(outputs):
    return nn.Sequential(*segmenter(outputs), nn.Upsample(scale_factor=2, mode="bilinear"))


@pytest.mark.parametrize("build", [classifier, sharp_segmenter])
@pytest.mark.parametrize(("outputs", "ending"), [(3, []), (3, [nn.Sigmoid()]), (1, []), (1, [nn.Sigmoid()])])
def test_tent_takes_the_step_of_a_plain_loop_with_the_entropy_of_each_sigmoid(build, outputs, ending):
    plain, is_told = build(outputs).train(), outputs > 1 and not ending
    ours = adapt(nn.Sequential(*build(outputs), *ending), "tent", multi_label=is_told, lr=0.01)
    optimizer = torch.optim.Adam(plain[1].parameters(), 0.01)
    for seed in range(3):
        logits = plain(batch := images(4, seed))
        torch.testing.assert_close(ours(batch), logits.sigmoid() if ending else logits, atol=0.02, rtol=0)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(logits, logits.sigmoid()).backward()
        optimizer.step()


@pytest.mark.parametrize("combine", ["mean_logit", "mean_prob", "vote"])
def test_several_models_are_combined_label_by_label_also_in_an_export_and_a_loaded_state(combine):
    models, batch = members(classes=4), images()
    method, again = (adapt(models, "source", multi_label=True, combine=combine) for _ in range(2))
    scores, logits = method(batch), torch.stack([model(batch) for model in models])
    if combine == "vote":
        assert (scores > 0.5).equal((logits > 0).sum(0) > 1)
    else:
        torch.testing.assert_close(scores, (logits.sigmoid() if combine == "mean_prob" else logits).mean(0))
    torch.testing.assert_close(method.export()(batch), scores)
    again.load_state_dict(method.state_dict(images=True))
    assert again.health() == method.health()


def test_compare_counts_single_outputs():
    model, batch = classifier(4), images()
    labels = (model(batch) > 0).float()
    labels[:, 0] = 1 - labels[:, 0]
    assert adapt(model, "source", multi_label=True).compare(batch, labels)["error"] == 25


def test_a_squeezed_single_output_keeps_its_shape():
    model = nn.Sequential(*classifier(1), nn.Flatten(0))
    torch.testing.assert_close(adapt(model, "source")(images()), model(images()))
    assert adapt(model)(images(64)).shape == (64,)


def test_a_mirrored_view_is_put_back():
    task, frames = MultiLabel(Segmentation(), 3), images(2)
    assert task.mirrored_back(task.as_rows(frames.flip(3), frames), frames).equal(task.as_rows(frames, frames))


def test_what_cannot_be_multi_label_is_refused(refused, demo):
    with pytest.raises(UserError, match="ROID takes no multi-label"):
        adapt(classifier(3), "roid", multi_label=True)(images())
    with pytest.raises(UserError, match="ends in a softmax"):
        adapt(nn.Sequential(classifier(3), nn.Softmax(1)), multi_label=True)(images())
    assert "`predict` takes any model" in refused(*demo("source", "MODEL.MULTI_LABEL", True))
