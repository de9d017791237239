import re
from pathlib import Path

import pytest
from helpers import NEEDS_TEXT, ROOT, save_tiny_encoder, write_cifar, write_image

from tta_plugins import UserError
from tta_plugins.catalogue import run_name
from tta_plugins.config.files import packaged_configs
from tta_plugins.config.loading import load_config
from tta_plugins.data.imagenet import robustbench_list
from tta_plugins.models.providers import parse_member
from tta_plugins.run.folder import run_folder
from tta_plugins.sweep.grid import plan_sweep

ON_CIFAR = {"OPTIM.METHOD": "Adam", "OPTIM.LR": 1e-3}
ON_IMAGENET = {"OPTIM.METHOD": "SGD", "OPTIM.LR": 2.5e-4}
# From the files of Marsden and Döbler's framework for CIFAR-10-C and ImageNet-C, and from UniEnt's code.
SOURCES = {
    "tent": (ON_CIFAR, ON_IMAGENET),
    "roid": (ON_CIFAR, ON_IMAGENET),
    "cmf": (ON_CIFAR, ON_IMAGENET),
    "deyo": (ON_CIFAR, ON_IMAGENET),
    "adacontrast": ({"OPTIM.METHOD": "SGD", "OPTIM.LR": 2e-4, "OPTIM.WD": 1e-4},) * 2,
    "eata": ({"EATA.D_MARGIN": 0.4, "EATA.FISHER_ALPHA": 1}, {"EATA.D_MARGIN": 0.05, "EATA.FISHER_ALPHA": 2000}),
    "eta": (ON_CIFAR | {"EATA.D_MARGIN": 0.4}, ON_IMAGENET | {"EATA.D_MARGIN": 0.05, "EATA.FISHER_ALPHA": 0}),
    "rdumb": (ON_CIFAR | {"MODEL.RESET_AFTER_NUM_UPDATES": 1000}, ON_IMAGENET | {"EATA.D_MARGIN": 0.05}),
    "cotta": (ON_CIFAR | {"COTTA.RST": 0.01}, {"OPTIM.LR": 0.01, "COTTA.RST": 0.001, "COTTA.AP": 0.1}),
    "sar": ({"OPTIM.METHOD": "SGD", "OPTIM.LR": 1e-3}, ON_IMAGENET),
    "rotta": (ON_CIFAR, ON_CIFAR),
    "rpl": (ON_CIFAR, {"OPTIM.LR": 5e-4}),
    "rmt": (ON_CIFAR, {"OPTIM.LR": 0.01}),
    "santa": (ON_CIFAR, {"OPTIM.LR": 0.01}),
    "memo": ({"OPTIM.LR": 5e-3, "TEST.N_AUGMENTATIONS": 32}, {"OPTIM.LR": 2.5e-4, "TEST.N_AUGMENTATIONS": 64}),
    "unient": (ON_CIFAR, {"OPTIM.METHOD": "SGD", "OPTIM.LR": 1e-3, "OPTIM.NESTEROV": False}),
    "vte": ({"CLIP.PROMPT_MODE": "ensemble"},) * 2,
    "tpt": ({"OPTIM.METHOD": "AdamW", "OPTIM.LR": 5e-3},) * 2,
}
LIKE_IMAGENET = (
    "imagenetc imagenetc_vit imagenetr imageneta imagenetv2 imagenetsketch domainnet126 imagenet_clip zero_shot"
)
EXCEPTIONS = {
    ("imagenetc_vit", "tent"): {"OPTIM.LR": 1e-3},
    **{("domainnet126", name): {"EATA.D_MARGIN": 0.1} for name in ("eata", "eta", "rdumb")},
    **{("cifar100c", name): {"EATA.D_MARGIN": 0.1} for name in ("eata", "eta")},
}


@pytest.mark.parametrize("folder", ["cifar10c", "cifar100c", *LIKE_IMAGENET.split()])
def test_every_shipped_baseline_has_its_sources_values(folder):
    for method, both in SOURCES.items():
        wanted = both["cifar" not in folder] | EXCEPTIONS.get((folder, method), {})
        values = load_config(f"cfgs/{folder}/{method}.yaml").values
        assert {key: values[key] for key in wanted} == wanted, method


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"CLIP.PROMPT_MODE": "ensemble"}, "TPT.CTX_INIT"),
        ({"MODEL.ARCH": "RN50", "MODEL.USE_CLIP": "1", "MODEL.CKPT_PATH": "a"}, "CoOp"),
    ],
)
def test_tpt_refuses_prompts_that_it_would_not_use(keys, cause):
    with pytest.raises(UserError, match=cause):
        load_config("cfgs/imagenet_clip/tpt.yaml", keys)


PATHS = [f"{folder}/{name}" for folder, names in packaged_configs().items() for name in names]
SWEEPS = [path for path in PATHS if "sweeps" in path]
SEGMENTATION = [path for path in PATHS if re.search("acdc/|cityscapes/|segmentation(_folder)?/", path)]
CONFIGS = [path for path in PATHS if path not in SWEEPS + SEGMENTATION]
FACTORIES = {
    "cifar10c": "network",
    "cifar100c": "hundred",
    "imagenetc": "thousand",
    "demo": "network",
    "folder": "three",
}
# Every method once, and every file in which a data set has hyperparameters of its own. Some need other members.
STEPPED = [
    path
    for path in CONFIGS
    if Path(path).parent.name in FACTORIES and Path(path).stem not in ("foa", *NEEDS_TEXT)
    if "/folder/" in path or (ROOT / path).is_file()
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for classes in (10, 100):
        write_cifar(root, classes)
        for number in range(classes + 4):  # more than the stream takes, as those could leak
            write_image(root / f"clean{classes}" / f"{number % classes:03}" / f"{number}.png", number)
    for number, name in enumerate(robustbench_list()[10:14]):
        write_image(root / "val" / name, number)
        write_image(root / "own_clean" / str(number % 3) / f"clean{number}.png", number)
    for number, name in enumerate(robustbench_list()[:10]):
        write_image(root / "ImageNet-C/fog/5" / name, number)
        write_image(root / "val" / name, number)
        write_image(root / "own/fog" / str(number % 3) / f"{number}.png", number)
    return root


def test_every_config_loads_and_names_its_method_and_real_members():
    for path in CONFIGS:
        single = re.search("domainnet|_vit|clip|zero_shot|ccc", path)
        pair = {"MODEL.MEMBERS": "timm:resnet18,timm:resnet50"} if single and re.search("clesp|iel|coca", path) else {}
        config = load_config(path, pair)
        assert run_name(config.values) == Path(path).stem.replace("base", "source")
        assert all(parse_member(item, config.dataset.family) for item in config.member_items())


@pytest.mark.parametrize("path", STEPPED)
def test_a_step_of_every_config(path, data, finish):
    config, dataset = load_config(path), Path(path).parent.name
    member = f"python:helpers:{FACTORIES[dataset]}"
    words = {
        "MODEL.MEMBERS": f"[{member},{member}]",
        "DATA_DIR": data / "own" if dataset == "folder" else data,
        "CLEAN_DIR": {"cifar10c": data / "clean10", "cifar100c": data / "clean100"}.get(
            dataset, data / "own_clean" if dataset == "folder" else ""
        ),
        "CORRUPTION.TYPE": "contrast" if dataset == "demo" else "fog",
        "CORRUPTION.NUM_EX": 10 if config["SETTING"] == "offline" or config["TEST.BATCH_SIZE"] > 1 else 1,
        "CORRUPTION.SUBSET": "first",
        "SOURCE.NUM_SAMPLES": 4,
        "TEST.N_AUGMENTATIONS": 2,
    } | dict.fromkeys(config.values.keys() & {"RMT.NUM_SAMPLES_WARM_UP"}, 4)
    words |= dict.fromkeys(config.values.keys() & {"RESERVOIR.STYLE_WEIGHTS"}, "random")
    if config.values.get("MODEL.ENCODER"):
        words["MODEL.ENCODER"] = f"hf:{save_tiny_encoder('encoder')}"
    run = finish("--cfg", path, *(f"{key}={value}" for key, value in words.items()))
    record, wrong = run.record, run.predictions[config["MODEL.COMBINE"]] != run.predictions["label"]
    assert record["name"] == Path(path).stem.replace("base", "source")
    assert record["dataset"] == dataset and record["mean_error"] == pytest.approx(100 * wrong.mean())
    assert record["passes"]["forward"] >= 1
    assert (record["trained_parameters"] > 0) == ("OPTIM.LR" in record["hyperparameters"])


@pytest.mark.parametrize("path", SWEEPS)
def test_every_sweep_plans(path):
    jobs, failures = plan_sweep(path, {})
    assert jobs and not failures


@pytest.mark.parametrize("name", ["clesp", "clesp_plus", "clesp_distil", "source", "tent", "eata", "cotta"])
def test_the_files_that_users_open_first_are_real_and_say_what_the_composed_ones_would(name):
    Path("composed.yaml").write_text(f"_BASE_: [cfgs/cifar10c/base.yaml, cfgs/methods/{name}.yaml]")
    assert (ROOT / f"cfgs/cifar10c/{name}.yaml").is_file()
    assert load_config(f"cfgs/cifar10c/{name}.yaml").values == load_config("composed.yaml").values


def test_a_new_data_set_or_method_costs_one_file():
    for path, text in {"mine/base": "CORRUPTION: {DATASET: demo}", "methods/fast": "OPTIM: {LR: 0.5}"}.items():
        Path(f"cfgs/{path}").parent.mkdir(parents=True)
        Path(f"cfgs/{path}.yaml").write_text(text)
    assert run_folder(load_config("cfgs/mine/roid.yaml")).name.startswith("demo_roid_")
    assert load_config("cfgs/mine/fast.yaml")["OPTIM.LR"] == load_config("cfgs/demo/fast.yaml")["OPTIM.LR"] == 0.5
    with pytest.raises(UserError, match="no config file cfgs/demo/absent.yaml"):
        load_config("cfgs/demo/absent.yaml")
