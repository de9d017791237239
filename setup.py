from pathlib import Path

from setuptools import find_packages, setup

CONFIG_PACKAGES = [
    "tta_plugins.cfgs",
    *(f"tta_plugins.cfgs.{path.name}" for path in Path("cfgs").iterdir() if path.is_dir()),
]
REQUIREMENTS = [
    line for line in Path("requirements.txt").read_text(encoding="utf-8").splitlines() if line[:1].isalpha()
]
# It pins timm 1.0.9, which cannot download a model through huggingface_hub 2.
ROBUSTBENCH = ["robustbench==1.1.1", "huggingface_hub<2"]
SLURM, CORRUPT = ["submitit>=1.5"], ["imagecorruptions-imaug>=1.1.5"]
# SigLIP's tokenizer needs sentencepiece and protobuf. OpenCLIP 3 needs a newer timm than RobustBench allows.
HF = ["transformers>=4.46", "sentencepiece", "protobuf", "open_clip_torch>=2.29,<3"]
VIDEO, ONNX = ["av>=14.1"], ["onnx", "onnxscript", "onnxruntime"]
DOCS = ["sphinx", "myst-parser", "furo"]
TESTING = ["hypothesis", "pytest", "pytest-xdist", "setuptools>=70.1", "tensorboard"]
LINTING = ["import-linter", "mypy", "ruff", "types-PyYAML", "types-requests"]

setup(
    name="tta_plugins",
    version="0.3.0",
    description="CLESP, an ensemble method for test-time adaptation, inside a benchmark",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11.4",
    packages=[*find_packages(include=["tta_plugins*"]), *CONFIG_PACKAGES],
    package_dir={"tta_plugins.cfgs": "cfgs"},
    package_data={"": ["*.yaml", "*.html", "*.pyi", "py.typed"]},
    install_requires=[*REQUIREMENTS, *ROBUSTBENCH],
    extras_require={
        "slurm": SLURM,
        "hf": HF,
        "clip": HF,
        "corrupt": CORRUPT,
        "video": VIDEO,
        "onnx": ONNX,
        "tensorboard": ["tensorboard"],
        "marsden": ["einops", "iopath", "open_clip_torch<3", "webdataset"],
        "dev": [*TESTING, *LINTING, *SLURM, *HF, *CORRUPT, *VIDEO, *ONNX, *DOCS],
    },
    entry_points={"console_scripts": ["tta-benchmark = tta_plugins.cli:main"]},
)
