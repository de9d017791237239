from pathlib import Path

import pytest

from tta_plugins import UserError
from tta_plugins.config.files import read_overrides
from tta_plugins.config.loading import load_config
from tta_plugins.names import CORRUPTIONS
from tta_plugins.run.folder import run_folder

CLESP = "cfgs/cifar10c/clesp.yaml"


def load(*words, path=CLESP):
    return load_config(path, read_overrides(words))


def from_file(content, *words):
    Path("my.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(*words, path="my.yaml")


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        (["OPTIM.WD", "0"], "OPTIM.WD", 0.0),
        (["OPTIM.STEPS", "1e1"], "OPTIM.STEPS", 10),
        (["RNG_SEED", "010"], "RNG_SEED", 10),
        (["TEST.SHUFFLE", "true"], "TEST.SHUFFLE", True),
        (["test.shuffle=yes"], "TEST.SHUFFLE", True),
        (["CORRUPTION.TYPE", "[fog,snow]"], "CORRUPTION.TYPE", ["fog", "snow"]),
        (["CORRUPTION.TYPE", "[fog,", "snow]"], "CORRUPTION.TYPE", ["fog", "snow"]),
        (["CORRUPTION.TYPE", "['Fog', \"none\"]"], "CORRUPTION.TYPE", ["fog", "clean"]),
        (["CORRUPTION.TYPE", "spatter"], "CORRUPTION.TYPE", ["spatter"]),
        (["CORRUPTION.SEVERITY", "3"], "CORRUPTION.SEVERITY", [3]),
        (["CORRUPTION.SEVERITY", "(1,2)"], "CORRUPTION.SEVERITY", [1, 2]),
        (["CORRUPTION.DATASET", "CIFAR-100-C"], "CORRUPTION.DATASET", "cifar100c"),
        (["MODEL.ADAPTATION", "BNTest"], "MODEL.ADAPTATION", "norm"),
        (["SETTING", "Episodic"], "SETTING", "reset_each_shift"),
        (["OPTIM.METHOD", "sgd"], "OPTIM.METHOD", "SGD"),
        (["DESC", "no"], "DESC", "no"),
        (["DESC=a=b"], "DESC", "a=b"),
    ],
)
def test_overrides_as_people_type_them(words, key, value):
    assert load(*words).values[key] == value


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["OPTIM.LRR", "1"], "Did you mean 'OPTIM.LR'"),
        (["BATCH_SIZE", "1"], "Did you mean 'TEST.BATCH_SIZE'"),
        (["MODEL.ADAPTATION", "tnet"], "Did you mean 'tent'"),
        (["CORRUPTION.TYPE", "fogg"], "Did you mean 'fog'"),
        (["OPTIM.LR", "nan"], "OPTIM.LR must be a finite"),
        (["OPTIM.LR", "-1"], "OPTIM.LR must be at least 0"),
        (["OPTIM.LR"], "has no value"),
        (["TEST.BATCH_SIZE", "1.5"], "whole number"),
        (["CORRUPTION.SEVERITY", "[5,6]"], "at most 5"),
        (["CORRUPTION.NUM_EX", "12000"], "10000 images per domain"),
        (["CORRUPTION.NUM_EX", "0"], "NUM_EX must be"),
        (["CORRUPTION.TYPE", "[]"], "is empty"),
        (["MODEL.ARCH", "Standard"], "at least 2 members"),
        (["MODEL.MEMBERS", "[{CHECKPOINT: a.pt}]"], "needs ARCH"),
        (["DEVICE", "gpu"], "DEVICE must be"),
        (["DATA_DIR", ""], "DATA_DIR has no value"),
        (["TEST.WINDOW_LENGTH", "8"], "needs TEST.BATCH_SIZE 1"),
        (["TEST.DELTA_DIRICHLET", "0.1"], "correlated"),
        (["SETTING", "offline", "OFFLINE.SPLIT", "[70,20,20]"], "adding up to 100"),
        (["CLIP.FREEZE_TEXT_ENCODER", "False"], "CLIP.FREEZE_TEXT_ENCODER False is not supported"),
        (["BN.EPS", "1e-3"], "BN.EPS"),
        (["GTTA.STEPS_ADAIN", "5"], "GTTA.STEPS_ADAIN belongs to"),
        (["DEYO.AUG_TYPE", "occ"], "DEYO.AUG_TYPE"),
    ],
)
def test_bad_overrides_are_named(words, message):
    with pytest.raises(UserError, match=message):
        load(*words)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("OPTIM:\n  LR: 1\n  lr: 2\n", "line 3: the key lr appears twice"),
        ("OPTIM:\n  LR: 1\nOPTIM:\n  WD: 0\n", "OPTIM appears twice"),
        ("OPTIM.LR: 1\nOPTIM:\n  LR: 2\n", "OPTIM.LR appears twice"),
        ("OPTIM:\n\tLR: 1\n", "spaces, not tabs"),
        ("OPTIM:\n  LR:\n", "OPTIM.LR must be"),
        ("OPTIM:\n  LR: .nan\n", "OPTIM.LR must be"),
        ("# nothing\n", "is empty"),
        ("- a\n", "KEY: value"),
        ("_BASE_: my.yaml\n", "inherits from itself"),
        ("DESC: é\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files_are_named(content, message):
    with pytest.raises(UserError, match=message):
        from_file(content)


def test_a_file_saved_on_windows():
    config = from_file(f"\ufeff_BASE_: {CLESP}\r\noptim:\r\n\xa0 wd:\xa00\r\nTEST:\r\n")
    assert config.values == load().values


def test_home_is_expanded_but_saved_as_typed(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = load("SAVE_DIR", "~/runs")
    assert run_folder(config).parent == tmp_path / "runs" and "~/runs" in config.to_yaml()


def test_the_saved_config_loads_to_the_same_run():
    config = load("DESC", "123", "MODEL.MEMBERS", "[cifar:resnet20, {ARCH: 'python:a:b', MEAN: 0.5, STD: [1, 2, 3]}]")
    assert from_file(config.to_yaml()).values == config.values


def test_the_later_of_arch_and_members_decides():
    text = "MODEL:\n  ARCH: Standard\n"
    assert from_file(text, "MODEL.MEMBERS", "cifar:resnet20").member_items() == ["cifar:resnet20"]
    assert load("MODEL.ARCH", "Standard", path="cfgs/cifar10c/tent.yaml").member_items()[0]["ARCH"] == "Standard"


def test_cottas_spelling_and_its_hard_coded_imagenet_values():
    text = "MODEL: {ADAPTATION: cotta, ARCH: Standard_R50}\nCORRUPTION: {DATASET: imagenet}\nOPTIM: {MT: 0.9}\n"
    config = from_file(text)
    expected = {"teacher_momentum": 0.9, "restore": 0.001, "confidence": 0.1, "loss": "symmetric", "views": 32}
    assert config.method_arguments() == expected
    assert config["CORRUPTION.NUM_EX"] == 5000 and "PEER tent" in config.notes[0]


def test_the_standard_order_is_tents():
    assert list(CORRUPTIONS) == load()["CORRUPTION.TYPE"]
    assert CORRUPTIONS[:4] == ("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur")


@pytest.mark.parametrize(
    ("config", "key"), [("tent", "CLESP.GUARD"), ("source", "OPTIM.LR"), ("tent", "CLESP_PLUS.FLIP")]
)
def test_a_key_that_no_method_reads_is_refused(config, key):
    with pytest.raises(UserError, match=f"{key} is set, and .* does not read it"):
        load_config(f"cfgs/demo/{config}.yaml", {key: "0"})


def test_a_child_config_that_changes_the_method_does_not_inherit_the_name():
    Path("ours.yaml").write_text("_BASE_: cfgs/demo/tent.yaml\nDESC: Ours")
    for text, name in (("OPTIM: {LR: 0.1}", ""), ("RNG_SEED: 2", "Ours")):
        Path("child.yaml").write_text(f"_BASE_: ours.yaml\n{text}")
        assert name == load_config("child.yaml")["DESC"]
