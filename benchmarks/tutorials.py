"""Follow the tutorials as a reader would, and renew their pictures: python -m benchmarks.tutorials"""

import contextlib
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from tta_plugins import cli

DOCS = Path(__file__).resolve().parents[1] / "docs"
# By tutorial: each picture in docs/pictures, and the file that the tutorial writes it to.
PICTURES = {
    "new-method.md": {"tutorial_stream.png": "report/plots/table1_stream.png"},
    "degraded-model.md": {"tutorial_digits.png": "digits.png"},
}


def follow(page: Path) -> dict[str, Any]:
    """In the working directory. Returns the variables that its Python code has left.

    A block that begins with a file's name is saved as that file. Other Python is run, and so are the commands.
    """
    variables: dict[str, Any] = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if file := re.match(r"# (\w+\.\w+)\n", block):
            Path(file[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            exec(block, variables)
        elif language == "bash":
            for program, *words in map(shlex.split, block.splitlines()):
                if program == "tta-benchmark" and cli.main(words):
                    raise RuntimeError(f"In {page.name}, this command failed: {shlex.join(words)}")
    return variables


if __name__ == "__main__":
    for name, pictures in PICTURES.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            sys.path.insert(0, folder)
            follow(DOCS / "tutorials" / name)
            for picture, written in pictures.items():
                shutil.copy(written, DOCS / "pictures" / picture)
