"""MODEL.ADD_VIEWS, the control for CLESP+."""

import json

import torch
from helpers import images, members

from tta_plugins import CLESPPlus, Optim, adapt

VIEWS = {"MODEL.ADD_VIEWS": True}


def test_a_baseline_given_the_views_learns_as_it_does_without(demo, finish):
    runs = [finish(*demo("tent", "MODEL.SAVE_ADAPTED", True, "MODEL.ADD_VIEWS", on)) for on in (False, True)]
    saved = [torch.load(run.folder / "members/pixelate5/member0.pt") for run in runs]
    torch.testing.assert_close(*saved, atol=0, rtol=0)
    assert not runs[0].predicts_as(runs[1])


def test_views_and_scores_are_those_of_clesp_plus():
    """Without BatchNorm and head starts, nothing else tells the two apart."""
    networks = members(2, norm=lambda width: torch.nn.GroupNorm(2, width))
    batch = torch.rand(64, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    control, ours = adapt(networks, "source", **VIEWS), CLESPPlus(networks, Optim(lr=0), watch_skew=False)
    ours(batch)
    with torch.no_grad():
        logits = [ours._run(0, name, batch).logits.mean((1, 2)) for name in ours.scores if name != "source"]
    weights = (30 * torch.tensor([score for name, score in ours.scores.items() if name != "source"])).softmax(0)
    torch.testing.assert_close(control(batch), sum(map(torch.mul, weights, logits)), atol=1e-3, rtol=0)


def test_roid_corrects_its_prior_once_after_the_views_are_weighed():
    plain = adapt(members(1), "roid", prior_correction=False, **VIEWS)(images())
    prior = plain.softmax(1).mean(0)
    smoothing = 1 / 10 / prior.max()
    expected = 10 * plain * (prior + smoothing) / (1 + 10 * smoothing)
    torch.testing.assert_close(adapt(members(1), "roid", **VIEWS)(images()), expected)


def test_a_reset_forgets_the_weighing_and_a_state_from_before_it_had_a_memory_loads():
    method = adapt(members(2), "tent", **VIEWS)
    first = method(images(8))
    method(images(8, seed=1))
    method.load_state_dict({name: value for name, value in method.state_dict().items() if ".memory." not in name})
    method.reset()
    assert torch.equal(method(images(8)), first)


def test_a_run_with_the_earlier_views_is_marked_and_never_pooled(demo, finish, command):
    old, new = (finish(*demo("norm", "MODEL.ADD_VIEWS", True, "RNG_SEED", seed)) for seed in (1, 2))
    (old.folder / "results.json").write_text(json.dumps(old.record | {"revision": 1}))
    out = command("report", "logs").out
    assert new.record["revision"] == 3 and "norm (revision 1)" in out and out.count("added views") >= 2
