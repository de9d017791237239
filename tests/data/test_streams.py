from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tta_plugins import UserError
from tta_plugins.config.loading import load_config
from tta_plugins.data import streams
from tta_plugins.data.batches import Batches, Samples
from tta_plugins.data.images import ArrayImages
from tta_plugins.data.streams import choose_images, dirichlet_order, order_stage
from tta_plugins.names import SETTINGS

LABELS = np.random.default_rng(0).permutation(np.arange(240) % 3)


def loaded(**values):
    layer = {"CORRUPTION.TYPE": ["fog", "snow"]} | {key.replace("__", "."): value for key, value in values.items()}
    return load_config("cfgs/cifar10c/source.yaml", layer)


def config(**values):
    return loaded(**values).stream


def titles(**values):
    cfg = loaded(**values)
    return " ".join("|" * stage.reset + stage.title for stage in streams.plan(cfg.stream, cfg["CORRUPTION.TYPE"]))


@given(
    setting=st.sampled_from([name for name in SETTINGS if name != "offline"]),
    seed=st.integers(0, 99),
    count=st.sampled_from([-1, 90, 150]),
    subset=st.sampled_from(["first", "random", "balanced"]),
    rounds=st.integers(1, 2),
    shuffled=st.booleans(),
    dirichlet=st.booleans(),
    batch=st.integers(7, 100),
)
def test_each_chosen_sample_comes_once_per_round_and_step_with_its_own_label(
    setting, seed, count, subset, rounds, shuffled, dirichlet, batch
):
    cfg = config(
        SETTING=setting,
        RNG_SEED=seed,
        CORRUPTION__NUM_EX=count,
        CORRUPTION__SUBSET=subset,
        CORRUPTION__ROUNDS=rounds,
        CORRUPTION__SHUFFLE_ORDER=shuffled,
        TEST__SHUFFLE=shuffled,
        TEST__DELTA_DIRICHLET=0.5 * dirichlet * ("correlated" in setting),
    )

    def source(name, severity):  # an image's one pixel says which it is
        pixels = np.array([[[[name == "fog", severity, index]]] for index in range(len(LABELS))], dtype=np.uint8)
        return ArrayImages(pixels, LABELS)

    seen = Counter()
    for stage in streams.plan(cfg, ["fog", "snow"]):
        sources = [source(*domain) for domain in stage.domains]
        samples = Samples(sources, *order_stage([LABELS] * len(sources), cfg, 3))
        pixels = np.concatenate([(x * 255).round().int().flatten(1) for x in Batches(samples, batch, "cpu")])
        assert samples.labels.tolist() == LABELS[pixels[:, 2]].tolist()
        seen.update((stage.round, *pixel) for pixel in pixels.tolist())
    chosen = {index for *_, index in seen}
    assert len(chosen) == (len(LABELS) if count == -1 else count)
    visits = {1: 2, 2: 2, 3: 2, 4: 2, 5: 1} if "gradual" in setting else {5: 1}
    places = [(number + 1, fog, level) for number in range(rounds) for fog in (0, 1) for level in visits]
    assert seen == {(*place, index): visits[place[2]] for place in places for index in chosen}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, "|fog5 fog4 snow5 snow4"),
        ({"SETTING": "episodic"}, "|fog5 fog4 |snow5 snow4"),
        ({"SETTING": "episodic", "PEER": "tent"}, "|fog5 |snow5 |fog4 |snow4"),
        ({"PEER": "cotta"}, "|fog5 snow5 |fog4 snow4"),
        ({"SETTING": "mixed_domains"}, "|mixed5 mixed4"),
        ({"SETTING": "offline"}, "|fog5 |fog4 |snow5 |snow4"),
        ({"CORRUPTION__TYPE": ["clean", "fog"], "CORRUPTION__ROUNDS": 2}, "|clean fog5 fog4 clean fog5 fog4"),
    ],
)
def test_order_and_resets(values, expected):
    assert titles(CORRUPTION__SEVERITY=[5, 4], **values) == expected


def test_gradual_goes_up_and_down():
    assert titles(SETTING="gradual", CORRUPTION__TYPE="fog") == "|fog1 fog2 fog3 fog4 fog5 fog4 fog3 fog2 fog1"


def test_the_corruption_order_follows_the_seed():
    orders = {titles(RNG_SEED=seed, CORRUPTION__SHUFFLE_ORDER=True) for seed in range(8)}
    assert orders == {"|fog5 snow5", "|snow5 fog5"}


def test_correlated_is_sorted_and_mixed_is_mixed():
    assert (np.diff(LABELS[order_stage([LABELS], config(SETTING="correlated"), 3)[1]]) >= 0).all()
    assert np.count_nonzero(np.diff(order_stage([LABELS, LABELS], config(SETTING="mixed_domains"), 3)[0])) > 180


def test_a_smaller_delta_gives_longer_runs_of_one_class():
    labels = np.arange(2000) % 10
    changes = [np.count_nonzero(np.diff(labels[dirichlet_order(labels, delta, 0)])) for delta in (0.01, 0.1, 10)]
    assert changes[0] < changes[1] < changes[2] < 100
    with pytest.raises(UserError, match="DELTA_DIRICHLET"):
        dirichlet_order(labels[:50], 0.1, 0)


def test_a_balanced_subset_is_balanced_or_refused():
    chosen = choose_images(LABELS, config(CORRUPTION__SUBSET="balanced", CORRUPTION__NUM_EX=21), 3)
    assert np.bincount(LABELS[chosen]).tolist() == [7, 7, 7]
    with pytest.raises(UserError, match="evenly"):
        choose_images(LABELS, config(CORRUPTION__SUBSET="balanced", CORRUPTION__NUM_EX=20), 3)


def test_a_dry_run_loads_and_writes_nothing(command, tmp_path):
    outcome = command("--cfg", "cfgs/imagenetc/tent.yaml", "SETTING", "episodic", "--dry-run")
    assert outcome.status == 0 and outcome.out.count("round 1  reset") == 15
    assert list(tmp_path.iterdir()) == []


def test_recurring_domains_play_whole_batches_in_runs_until_each_is_used_up():
    order = streams.recurring_order([40, 43, 40], 4, [1, 1])
    domains = np.searchsorted([40, 83], order, side="right")
    assert sorted(order) == list(range(123)) and not np.ptp(domains[:120].reshape(-1, 4), axis=1).any()
    assert 3 < np.count_nonzero(np.diff(domains)) < 20
    assert not np.array_equal(order, streams.recurring_order([40, 43, 40], 4, [1, 2]))


def test_a_long_tail_falls_off_exponentially_and_is_spread_over_the_files():
    labels = np.tile([0, 1, 2, -2], 100)
    kept = streams.long_tail(labels, 25)
    assert [np.sum(labels[kept] == label) for label in (0, 1, 2, -2)] == [100, 20, 4, 41]
    assert np.bincount(labels[kept[kept < 200]] + 2).tolist()[2:] == [50, 10, 2]


@pytest.mark.parametrize("setting", ["recurring", "correlated", "mixed_domains"])
def test_a_long_tail_combines_with_a_setting_and_has_its_balanced_error(finish, command, demo, setting):
    from sklearn.metrics import balanced_accuracy_score

    words = ("SETTING", setting, "TEST.IMBALANCE", 10, "CORRUPTION.ROUNDS", 2, "TEST.BATCH_SIZE", 20)
    run = finish(*demo("source", *words, "MODEL.MEMBERS", "demo:narrow"))
    first = run.predictions["domain"] == 0
    labels, answers = run.predictions["label"][first], run.predictions["mean_logit"][first]
    expected = 100 - 100 * balanced_accuracy_score(labels, answers)
    assert run.record["domains"][0]["scores"]["balanced_error"] == pytest.approx(expected)
    assert np.sum(labels == 0) > 5 * np.sum(labels == 9) and "Balanced error" in run.out
    assert "imbalance: 10.0, not 1" in command("submit", "logs", "--out", "a.zip").out
    assert command("verify", "a.zip", "--data-dir", ".").status == 0
