"""Every key that belongs to no single method, with its default, its limits and its meaning."""

from typing import Any

from tta_plugins.core.method import Method
from tta_plugins.core.optim import DATA_SETS_OPTIM, Optim
from tta_plugins.data.dataset import Drift
from tta_plugins.declarations import MIRROR, Option, argument_defaults, option, options_of
from tta_plugins.names import OPTIM_FIELDS, RULES, TUNING_RULES


def by_key(*options: Any) -> dict[str, Option]:
    return {each.key.upper(): each for each in options}


CORE = by_key(
    option(
        "DESC",
        "",
        help="The row's name in tables. A child config that changes the method or its keys does not inherit it.",
    ),
    option("DESC_LATEX", "", help="The same, as LaTeX."),
    option(
        "LOGGER", "none", choices=("none", "tensorboard"), help="Where else the logged values and the running error go."
    ),
    option("SETTING", "continual", help="The protocol, such as `continual`, `episodic` or `offline`."),
    option(
        "PEER",
        "none",
        choices=("none", "tent", "cotta", "marsden"),
        help="Follow that framework's script where its config is silent.",
    ),
    option("RNG_SEED", 1, low=0, high=2**32 - 1, help="On one CPU with one thread count, it fixes the predictions."),
    option("DEVICE", "auto", help="`auto` is CUDA where there is one. Or `cpu`, `cuda:1`, `mps`."),
    option("MIXED_PRECISION", False, help="Compute in bfloat16, which is slow on a CPU that lacks it."),
    option("DETERMINISM", False, help="Use torch's deterministic algorithms, so that a GPU repeats a run exactly."),
    option("SAVE_DIR", "./logs", help="Each run gets a folder there."),
    option("DATA_DIR", "./data", help="Where the data sets lie."),
    option("CKPT_DIR", "./ckpt", help="Where downloaded weights are kept."),
    option("CLEAN_DIR", "", help="Clean images in class folders, in place of the data set's own."),
    option("MODEL.ADAPTATION", "source", help="A method's name, or `python:module:Class`."),
    option("MODEL.MEMBERS", [], item=dict, help="The models of the ensemble."),
    option(
        "MODEL.ARCH",
        "",
        help="One model in place of the members. Of the two keys, the one set later decides. Without either, it is"
        " `Standard`.",
    ),
    option("MODEL.WEIGHTS", "IMAGENET1K_V1", help="The weights of a bare torchvision name."),
    option("MODEL.USE_CLIP", False, help="Read `MODEL.ARCH` and `MODEL.WEIGHTS` as OpenCLIP's names."),
    option("MODEL.CKPT_PATH", "", help="A checkpoint for `MODEL.ARCH`."),
    option("MODEL.WEIGHTS_DIR", "", help="Take `cifar:` members from files there, such as `cifar10_resnet20.pt`."),
    option(
        "MODEL.COMBINE",
        "mean_logit",
        choices=RULES,
        help="How the members' outputs become one. It decides the error, and the record holds all three. `clesp` "
        "votes.",
    ),
    option("MODEL.EPISODIC", False, help="Reset before each batch."),
    option("MODEL.RESET_AFTER_NUM_UPDATES", 0, low=0, help="Reset after so many steps, as RDumb does. With 0, never."),
    option("MODEL.ADD_VIEWS", False, help="Let a baseline answer from the filtered views of CLESP+ too."),
    option("MODEL.MULTI_LABEL", False, help="For `predict` and `adapt`: each output has a sigmoid of its own."),
    option("MODEL.SAVE_ADAPTED", False, help="Save the members before each reset and at the end."),
    option(
        "CLIP.PROMPT_MODE",
        "custom",
        choices=("custom", "ensemble", "seven", "cupl", "all_prompts"),
        help="`ensemble` is OpenAI's 80 templates, and `seven` the best of those. `cupl` is sentences by class, "
        "and `all_prompts` adds the 80.",
    ),
    option(
        "CLIP.PROMPT_TEMPLATE", ["a photo of a {}."], item=str, help="One template or a list, for the mode `custom`."
    ),
    option("CLIP.PROMPT_PATH", "", help="A JSON file that gives each class name a list of sentences."),
    option(
        "CLIP.CLASS_NAMES",
        [],
        item=str,
        help="A list or a file, matched to the folders by name or id, or else in their order. ImageNet's ids get "
        "OpenCLIP's names.",
    ),
    option("CORRUPTION.DATASET", "cifar10c", help="A data set's name, or `python:module:Class`."),
    option(
        "CORRUPTION.TYPE",
        [],
        item=str,
        help="The domains, in order. By default the standard ones. Also `clean`, and `heldout` for the four extra "
        "corruptions.",
    ),
    option(
        "CORRUPTION.SEVERITY",
        [5, 4, 3, 2, 1],
        item=int,
        low=1,
        high=5,
        help="In this order. The shipped configs have 5 alone.",
    ),
    option("CORRUPTION.NUM_EX", -1, low=-1, help="Images per domain, or -1 for all. ImageNet-C has 5,000 by default."),
    option("CORRUPTION.OFFSET", 0, low=0, help="Leave out so many images at the start of each domain."),
    option(
        "CORRUPTION.SUBSET",
        "first",
        choices=("first", "random", "balanced"),
        help="Which images: the first, a seeded draw, or the first of each class.",
    ),
    option("CORRUPTION.ROUNDS", 1, low=1, high=1000, help="Play the stream so many times."),
    option("CORRUPTION.SHUFFLE_ORDER", False, help="Order the corruptions by the seed."),
    option(
        "CORRUPTION.CLASSES",
        [],
        item=str,
        help="For your own images: the members' classes in their order, as a list, a text file or JSON.",
    ),
    option(
        "CORRUPTION.IMAGE_SIZE",
        0,
        low=0,
        high=4096,
        help="For your own images: their side, or a limit on a frame's shorter side. With 0, the members' own.",
    ),
    option(
        "TEST.BATCH_SIZE",
        128,
        low=1,
        help="The shipped configs have 200 on CIFAR and 64 on ImageNet. A domain's last batch may be shorter.",
    ),
    option(
        "TEST.SHUFFLE",
        False,
        help="Shuffle each domain by the seed, as Marsden and Döbler do. Tent and CoTTA keep the file order.",
    ),
    option(
        "TEST.DELTA_DIRICHLET",
        0.0,
        low=0,
        help="In a correlated stream, a larger value gives shorter runs of a class. With 0, it is sorted by class.",
    ),
    option("TEST.IMBALANCE", 1.0, low=1, help="A long tail: the first class has so many times the images of the last."),
    option(
        "TEST.WINDOW_LENGTH",
        1,
        low=1,
        help="At batch size 1, judge each image together with those before it, so many in all.",
    ),
    option("TEST.NUM_WORKERS", 4, low=0, help="Processes that read or generate images."),
    option(
        "TEST.CLEAN_AFTER",
        False,
        help="After each domain, measure the clean error without learning, to show forgetting.",
    ),
    option("TEST.KEEP_EXAMPLES", False, help="Copy one frame of each domain into a segmenter's run and its report."),
    option(
        "TEST.STREAM_SPEED",
        0.0,
        low=0,
        high=1000,
        help="A time limit. At 1, batches arrive as fast as the unadapted members answer. With 0 there is none.",
    ),
    option(
        "TEST.STREAM_COST",
        "time",
        choices=("time", "passes"),
        help="What a step costs under a time limit: its measured time, or its counted passes.",
    ),
    option("OPEN_SET.CLASSES", [], item=str, help="Classes of the data set to hold out as unknown."),
    option(
        "OPEN_SET.DATA_DIR", "", help="Or a folder of unknown images with the same domains, as `corrupt` writes it."
    ),
    option(
        "OPEN_SET.SHARE",
        0.0,
        low=0,
        high=0.99,
        help="Of unknown images in the stream, which ends when either kind runs out. With 0 it takes all of both.",
    ),
    option("MASKS.VALUES", [], item=str, help="For each class, the number or colour that masks show it by."),
    option("MASKS.IGNORE", [], item=str, help="The numbers or colours of pixels that do not count. By default, 255."),
    option(
        "MASKS.REDUCE_LABELS",
        "auto",
        choices=("auto", "true", "false"),
        help="Whether masks count from 1, with 0 for unlabelled pixels. `auto` asks the model's processor.",
    ),
    option(
        "MASKS.ORIENTATION",
        "auto",
        choices=("auto", "stored", "upright"),
        help="Where EXIF turns a frame: whether its mask was drawn on the stored pixels, or on the upright frame.",
    ),
    option(
        "CCC.LEVEL",
        Drift.level,
        choices=("easy", "medium", "hard"),
        help="The corruptions hold an unadapted model at 40%, 20% or 0% accuracy.",
    ),
    option("CCC.SPEED", Drift.speed, low=1, high=1_000_000, help="Images before a severity changes."),
    option(
        "CCC.PARTS",
        Drift.parts,
        low=1,
        high=1000,
        help="The stream has so many parts of `CORRUPTION.NUM_EX` images, and each has its error.",
    ),
    option(
        "CCC.HELD_OUT",
        Drift.held_out,
        low=0,
        help="Keep the last so many clean images out of the stream, as source images.",
    ),
    option(
        "CCC.CELL_IMAGES",
        Drift.cell_images,
        low=10,
        help="Images on which the accuracy under one pair of severities is measured.",
    ),
    option(
        "SOURCE.NUM_SAMPLES",
        2000,
        low=-1,
        help="Clean images for a method that needs them, or -1 for all up to 100,000, as `santa`, `rmt` and "
        "`petta` have.",
    ),
    option(
        "SOURCE.DOMAIN",
        "",
        help="On DomainNet-126, which decides the order of the others. By default, the first member's.",
    ),
    option("OPTIM.STEPS", 1, low=1, help="Steps per batch. The last step's prediction counts."),
    option(
        "OPTIM.METHOD",
        Optim.method,
        choices=("Adam", "AdamW", "SGD"),
        help="The optimizer. Some methods have their own, and so do ImageNet's configs.",
    ),
    option(
        "OPTIM.LR",
        Optim.lr,
        low=0,
        help="The learning rate. Some methods have their own, and so do ImageNet's configs.",
    ),
    option(
        "OPTIM.VIT_LR",
        Optim.vit_lr,
        low=0,
        help="That of transformers. With 0 it is `OPTIM.LR`. Unless you state either, it is the method's published"
        " one.",
    ),
    option("OPTIM.BETA", Optim.beta, low=0, high=0.999999, help="Adam's first beta. The second is 0.999."),
    option("OPTIM.MOMENTUM", Optim.momentum, low=0, high=1, help="Of SGD."),
    option("OPTIM.DAMPENING", Optim.dampening, low=0, high=1, help="Of SGD."),
    option("OPTIM.NESTEROV", Optim.nesterov, help="Whether SGD has Nesterov momentum."),
    option("OPTIM.WD", Optim.weight_decay, low=0, help="Weight decay."),
    option("OFFLINE.EPOCHS", 3, low=1, help="At most so many."),
    option(
        "OFFLINE.SPLIT",
        [70.0, 20.0, 10.0],
        item=float,
        low=0,
        high=100,
        help="Tuning, validation and evaluation, in percent. IEL has 90, 0, 10.",
    ),
    option(
        "OFFLINE.STOP", "none", choices=("none", "accuracy", "loss", "agreement", "collapse"), help="The stopping rule."
    ),
    option("OFFLINE.PATIENCE", 2, low=1, help="Epochs in a row that may be worse than the best."),
    option(
        "OFFLINE.TOLERANCE",
        0.0,
        low=0,
        help="How much worse still counts as no worse, in points of accuracy or nats of loss.",
    ),
    option("OFFLINE.AGREEMENT", 0.95, above=0, high=1, help="The threshold of the rule `agreement`."),
    option("OFFLINE.COLLAPSE", 0.95, above=0, high=1, help="The threshold of the rule `collapse`."),
    option(
        "OFFLINE.EVAL_BATCH_SIZE", 200, low=1, help="For measuring. It matters to a method that uses batch statistics."
    ),
    option("CUDNN.BENCHMARK", True, help="Let cuDNN choose its kernels by timing them."),
    option(
        "SPEED.CHANNELS_LAST",
        "cpu",
        choices=("never", "cpu", "always"),
        help="Where to use that memory layout. A network that cannot run so is left as it is.",
    ),
    option("SPEED.KEEP_MEMORY", True, help="On a CPU with glibc, keep freed memory for the next batch."),
    option(
        "SPEED.CHUNK_SIZE",
        0,
        low=0,
        help="Images that `clesp` backpropagates at a time, for the same step. With 0 it goes by their size and "
        "the device.",
    ),
    option("TUNED.TRIALS", 0, low=0, help="How many points of its grid `tune` tried. It writes all of these keys."),
    option("TUNED.RULE", "error", choices=TUNING_RULES, help="What it chose by."),
    option("TUNED.VALUES", "", help="What it chose."),
    option("TUNED.DATASET", "", help="The data set that it tuned on."),
    option("TUNED.TYPE", [], item=str, help="The domains that it tuned on."),
    option("TUNED.OFFSET", 0, low=0, help="Their first image."),
    option("TUNED.NUM_EX", -1, low=-1, help="How many images of each."),
    option(
        "TUNED.READ_TEST_IMAGES",
        False,
        help="Marks the row as tuned on test data, where source images were test images in clean form.",
    ),
)


def method_keys(method: type[Method]) -> dict[str, Option]:
    return by_key(*options_of(method).values())


def own_keys(method: type[Method], has_views: bool) -> dict[str, Option]:
    """The method's, and that of the views which `MODEL.ADD_VIEWS` gives it."""
    return method_keys(method) | (by_key(MIRROR) if has_views else {})


def optim_keys(method: type[Method]) -> dict[str, Any]:
    """The optimizer that the method's constructor names as its own, if any."""
    optim = argument_defaults(method).get("optim")
    is_own = isinstance(optim, Optim) and optim is not DATA_SETS_OPTIM
    return {key: getattr(optim, field) for key, field in OPTIM_FIELDS.items()} if is_own else {}


def published_vit_lr(method: type[Method], values: dict[str, Any]) -> float:
    """The default of OPTIM.VIT_LR. `Optim.on` gives it to the members that turn out to be transformers."""
    return method.vit_lr.get(values["OPTIM.LR"], 0.0) if values["OPTIM.METHOD"] == "SGD" else 0.0
