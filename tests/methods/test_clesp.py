import numpy as np
import pytest
import torch
from helpers import images, interrupt, members, unchanged, weights
from torch import nn

from tta_plugins import CLESP, Optim, UserError
from tta_plugins.core import losses

# Three members, three samples. Sample 0: two votes for class 0, and member 1 is the surer of it. Sample 1: a tie.
# Sample 2: two votes for class 2, but the member surest of class 2 is the one that votes for class 0.
PROBS = np.array(
    [
        [[0.5, 0.3, 0.2], [0.5, 0.3, 0.2], [0.3, 0.3, 0.4]],
        [[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.32, 0.32, 0.36]],
        [[0.1, 0.8, 0.1], [0.2, 0.3, 0.5], [0.5, 0.02, 0.48]],
    ]
)
TEACHERS = np.array([PROBS[1, 0], PROBS[1, 1], PROBS[2, 2]])


class Table(nn.Module):
    """A member whose logits are its parameters."""

    def __init__(self, probs):
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(np.log(probs), dtype=torch.float32))

    def forward(self, images):
        return self.logits + 0


def on_tables(probs=PROBS, **arguments):
    plain_sgd = Optim("SGD", lr=1.0, momentum=0.0)
    return CLESP([Table(member) for member in probs], plain_sgd, **{"loss_scale": 1.0, "guard": 0.0} | arguments)


def gradient(method, probs=PROBS):
    method(torch.zeros(probs.shape[1], 1))
    return np.log(probs) - np.array([member.network.logits.detach().numpy() for member in method.members])


def test_vote_ties_and_teacher():
    election = losses.elect(torch.tensor(PROBS).log())
    assert election.scores.argmax(1).tolist() == [0, 1, 2]
    assert election.decided.tolist() == [True, False, True]
    assert election.teacher.tolist() == [1, 1, 2]


def test_predicts_the_voted_class_and_not_the_teachers():
    assert on_tables()(torch.zeros(3, 1)).argmax(1).tolist() == [0, 1, 2]


def test_two_against_two_is_a_tie_and_a_plurality_is_not():
    votes = torch.eye(4)[torch.tensor([[0, 0], [0, 0], [1, 1], [1, 2], [2, 3]])]
    assert losses.elect(votes).decided.tolist() == [False, True]


@pytest.mark.parametrize(
    ("arguments", "per_member"),
    [
        ({}, -TEACHERS * np.log(PROBS)),
        ({"loss": "kl"}, TEACHERS * np.log(TEACHERS / PROBS)),
        ({"loss": "symmetric"}, -(TEACHERS * np.log(PROBS) + PROBS * np.log(TEACHERS)) / 2),
        ({"teacher": "mean"}, -PROBS.mean(0) * np.log(PROBS)),
        ({"teacher": "hard"}, -np.eye(3) * np.log(PROBS)),
    ],
)
def test_loss(arguments, per_member):
    loss, counted = on_tables(**arguments).student_loss(torch.tensor(PROBS).log())
    assert counted == 2
    assert loss.item() == pytest.approx(per_member.sum(2).mean(0)[[0, 2]].sum(), rel=1e-5)


@pytest.mark.parametrize(("ties", "mask"), [("discard", [1, 0, 1]), ("keep", [1, 1, 1])])
def test_gradient(ties, mask):
    expected = (PROBS - TEACHERS) / 3 * np.array(mask)[:, None]
    np.testing.assert_allclose(gradient(on_tables(ties=ties)), expected, atol=1e-6)


def test_an_undetached_teacher_also_gets_the_targets_gradient():
    surprise = -np.log(PROBS[:, 0]).mean(0)
    extra = TEACHERS[0] * (surprise - TEACHERS[0] @ surprise)
    np.testing.assert_allclose(gradient(on_tables(detach=False))[1, 0], extra, atol=1e-6)


def test_the_step_per_sample_does_not_depend_on_the_batch_size():
    alone = gradient(on_tables(PROBS[:, :1], loss_scale=0.5), PROBS[:, :1])
    np.testing.assert_allclose(alone[:, 0], gradient(on_tables(loss_scale=0.5))[:, 0], atol=1e-6)


def test_a_batch_of_ties_moves_neither_weights_nor_momentum():
    method = CLESP([Table(member[1:2]) for member in PROBS], guard=0.0)
    before = weights(method.members)
    method(torch.zeros(1, 1))
    assert not method.optimizer.state and unchanged(method.members, before)


@pytest.mark.parametrize(
    ("trained", "moved"),
    [
        ("all_but_bn", {"0.weight", "0.bias", "5.weight", "5.bias"}),
        ("norm", {"1.weight", "1.bias"}),
        ("all", {"0.weight", "0.bias", "1.weight", "1.bias", "5.weight", "5.bias"}),
    ],
)
def test_which_weights_move(trained, moved):
    networks = members(classes=2)
    before = weights(networks[0])
    CLESP([network.train() for network in networks], trained=trained, guard=0.0)(images())
    assert {name for name, value in networks[0].state_dict().items() if not torch.equal(value, before[name])} == moved


@pytest.mark.parametrize(("batch_norm", "alike"), [("frozen", True), ("batch", False)])
def test_frozen_batch_norm_ignores_the_rest_of_the_batch(batch_norm, alike):
    method = CLESP(members(), batch_norm=batch_norm)
    assert torch.allclose(method.predict(images())[:, :4], method.predict(images()[:4]), atol=1e-5) == alike


class Biased(nn.Module):
    """Its logits are its input, plus a bias."""

    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(3))

    def forward(self, logits):
        return logits.flatten(1) + self.bias


# The unadapted votes are 30, 10 and 10. A bias of 0.2 on class 1 makes them 20, 20 and 10; on class 0, 40, 0 and 10.
CLOSE_CALLS = torch.tensor([[1, 0, 0], [0.5, 0.4, 0], [0.4, 0.5, 0], [0, 0, 1]]).repeat_interleave(
    torch.tensor([20, 10, 10, 10]), dim=0
)[:, None, None]


def after_drifting(towards, **arguments):
    method = CLESP([Biased(), Biased()], **arguments)
    method(CLOSE_CALLS)
    for member in method.members:
        member.network.bias.data[towards] = 0.2
    return method, method(CLOSE_CALLS).argmax(1).bincount(minlength=3).tolist()


def test_the_adapted_members_answer_while_their_votes_are_the_evener():
    method, votes = after_drifting(1)
    assert votes == [20, 20, 10] and method.members[0].network.bias[1] > 0.19


def test_members_that_fall_behind_are_rolled_back_and_the_unadapted_answer():
    method, votes = after_drifting(0)
    assert votes == [30, 10, 10] and not method.members[0].network.bias.any()
    assert not method.optimizer.state


def test_within_the_margin_the_unadapted_answer_and_learning_goes_on():
    method, votes = after_drifting(0, guard=0.5)
    assert votes == [30, 10, 10] and method.members[0].network.bias[0] > 0.19
    assert method.predict(CLOSE_CALLS)[0].argmax(1).bincount().tolist() == votes


def test_a_guard_of_0_is_the_papers_rule_alone():
    assert after_drifting(0, guard=0.0)[1] == [40, 0, 10]


def test_a_run_tells_its_steps_and_rollbacks_and_resumes_across_one(demo, finish, command, monkeypatch):
    words = demo("clesp", "CLESP.LOSS_SCALE", 1e-8, "TEST.BATCH_SIZE", 20, "CORRUPTION.TYPE", "brightness,pixelate")
    whole = finish(*words, "SAVE_DIR", "whole")
    for domain in whole.record["domains"]:
        assert domain["steps"] + domain["rollbacks"] == 10 and 0 <= domain["answered_by_adapted"] <= 100
        assert f"{domain['steps']} steps, {domain['rollbacks']} rollbacks" in whole.log
    assert whole.record["domains"][0]["rollbacks"] and "stored statistics" in whole.out
    interrupt(monkeypatch, after=13)
    assert command(*words).status == 130
    resumed = finish(*words)
    assert resumed.predicts_as(whole) and resumed.record["domains"] == whole.record["domains"]


def test_a_method_that_never_took_a_step_says_so(demo, finish):
    assert "never took a step" in finish(*demo("pl", "PL.THRESHOLD", 1, "CORRUPTION.TYPE", "contrast")).out
    assert not any("never took a step" in finish(*demo(name)).out for name in ("pl", "norm"))


def test_settings_under_which_no_weight_would_change_are_refused():
    with pytest.raises(UserError, match="change no weight"):
        CLESP(members(), Optim("SGD"))
    with pytest.raises(UserError, match="16-bit weights"):
        CLESP([member.half() for member in members()])


def test_refuses_what_it_cannot_run():
    with pytest.raises(UserError, match="at least 2 members"):
        CLESP(members(1))
    with pytest.raises(UserError, match="Did you mean 'paper'"):
        CLESP(members(), teacher="papr")
    with pytest.raises(UserError, match="class counts"):
        CLESP([*members(1), *members(1, classes=3)])(images())
