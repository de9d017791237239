"""Class names, given in a key or in a file that the key names."""

import csv
import json

from tta_plugins.config.files import read_text
from tta_plugins.errors import UserError, explaining
from tta_plugins.utils.files import user_path


def _from_json(content: object) -> list[str]:
    """A list, or a mapping between names and the numbers from 0, either way round."""
    if isinstance(content, dict):
        numbered = all(isinstance(value, int) for value in content.values())
        pairs = {value: key for key, value in content.items()} if numbered else {int(k): v for k, v in content.items()}
        if sorted(pairs) != list(range(len(content))):
            raise ValueError("its numbers do not run from 0 without a gap")
        content = [pairs[number] for number in range(len(pairs))]
    if not isinstance(content, list) or not all(isinstance(name, str | int) for name in content):
        raise ValueError("it holds neither a list of names nor a mapping between names and numbers")
    return [str(name) for name in content]


def class_names(key: str, items: list[str]) -> list[str]:
    """No classifier has one class, so a single item is a file: JSON, or a name per line, or one line with commas."""
    if len(items) != 1:
        return items
    path = user_path(items[0])
    if not path.is_file():
        raise UserError(f"{key} takes two names or more, or a file, and there is no file {path}.")
    text = read_text(path)
    with explaining(f"{path} is no list of classes", ValueError, RecursionError, advice="."):
        names = _from_json(json.loads(text)) if path.suffix.lower() == ".json" else text.strip().splitlines()
    if len(names) == 1:
        names = next(csv.reader(names, skipinitialspace=True))
    names = [name.strip() for name in names if name.strip()]
    if len(names) < 2:
        raise UserError(f"{path} names fewer than two classes. Put one name on each line.")
    return names
