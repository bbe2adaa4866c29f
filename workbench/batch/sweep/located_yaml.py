"""YAML in which every value remembers its line, so that an error can name it."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from workbench.errors import WorkbenchError, choices
from workbench.files import text_encoding
from workbench.results.text import shortened, size

# Far more than a sweep needs. Aliases can make a small file expand without end.
MAX_BYTES = 10**6
MOST_VALUES = 100_000
DEEPEST = 20


class LocatedError(WorkbenchError):
    """An error that names its line already."""


@dataclass(frozen=True)
class Located:
    """A value of a YAML file, and the line on which it stands."""

    value: Any  # a scalar, a list of Located, or a dict of them
    line: int
    file: str
    written: str = ""  # a scalar as it stands there: YAML reads the name 1.10 as 1.1

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        """Raise an error about this value."""
        raise LocatedError(f"{self.file}, line {self.line}: {cause}", remedy)

    @property
    def plain(self) -> Any:
        """The value as ordinary lists, dicts and scalars."""
        if isinstance(self.value, dict):
            return {key: entry.plain for key, entry in self.value.items()}
        if isinstance(self.value, list):
            return [entry.plain for entry in self.value]
        return self.value

    @property
    def items(self) -> list["Located"]:
        """The entries of a list. A single value stands for a list of one."""
        if isinstance(self.value, list):
            return self.value
        if self.value is None:
            return []
        return [self]

    def mapping(self, what: str, known: Collection[str] | None = None) -> dict[str, "Located"]:
        """Return the entries of a mapping, whose keys must be `known`. `what` names such a key."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            self.refuse(f"a mapping of {what}s belongs here.", "Write them as `name: value`.")
        for key, entry in self.value.items():
            if known is not None and key not in known:
                entry.refuse(f"there is no {what} '{key}'.", choices(key, known))
        return dict(self.value)

    @property
    def text(self) -> str:
        """The value as it was written. Anything but a scalar is refused."""
        if isinstance(self.value, dict | list | None):
            self.refuse("a name or a path belongs here.", "Put it in quotes if it has a colon.")
        return self.written or str(self.value)


def read_yaml(path: Path) -> Located:
    """Read a YAML file. Any fault in it becomes an error with a remedy."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise WorkbenchError(f"{path} is over {size(MAX_BYTES)}.", "Give a sweep's YAML file.")
        text = content.decode(text_encoding(content))
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            return Located(None, 1, path.name)
        return _locate(loader, root, path.name)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror}.", "Check its name.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "single document" in (error.context or ""):
            Located(None, line, path.name).refuse("a second document starts.", "Remove the `---`.")
        remedy = "Indent with spaces, and put Windows paths in single quotes."
        Located(None, line, path.name).refuse(f"{error.problem}.", remedy)
    except RecursionError:
        cause = f"{path} is nested too deep; the limit is {DEEPEST} levels."
        raise WorkbenchError(cause, "Remove the extra brackets or indentation.") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = f"{path} is not YAML: {shortened(str(error), 120)}."
        raise WorkbenchError(cause, "Save it as UTF-8 text.") from None


def _scalar(loader: yaml.SafeLoader, node: yaml.Node) -> Any:
    """YAML would read the shape 0x3 as 3, 010 as 8, 1:30 as 90, and a folder's name as a date."""
    kind = node.tag.removeprefix("tag:yaml.org,2002:")
    if kind == "timestamp" or (kind in ("int", "float") and re.search("x|:|^0[0-9b]", node.value)):
        return node.value
    value = loader.construct_object(node)
    if isinstance(value, str | int | float | None):
        return value
    return node.value


def _locate(loader: yaml.SafeLoader, root: yaml.Node, file: str) -> Located:
    count = itertools.count(1)  # An alias counts each time that it is used.

    def read(node: yaml.Node, depth: int, line: int | None = None) -> Located:
        here = Located(None, line or node.start_mark.line + 1, file)
        if depth > DEEPEST:
            cause = f"it is nested too deep; the limit is {DEEPEST} levels."
            here.refuse(cause, "Remove the extra brackets or indentation.")
        if next(count) > MOST_VALUES:
            here.refuse(f"over {MOST_VALUES:,} values.", "Split the sweep.")
        if isinstance(node, yaml.SequenceNode):
            return Located([read(child, depth + 1) for child in node.value], here.line, file)
        if isinstance(node, yaml.MappingNode):
            return Located(read_mapping(node, depth), here.line, file)
        return Located(_scalar(loader, node), here.line, file, written=node.value)

    def read_mapping(node: yaml.MappingNode, depth: int) -> dict[str, Located]:
        # A key that a merge brings in may be given again, so only those written here count.
        written_keys = [str(key.value) for key, _ in node.value]
        loader.flatten_mapping(node)
        entries: dict[str, Located] = {}
        for key, child in node.value:
            name = str(key.value)
            entry = read(child, depth + 1, key.start_mark.line + 1)
            if name in entries and written_keys.count(name) > 1:
                entry.refuse(f"'{name}' is given twice.", "Keep one of them.")
            entries[name] = entry
        return entries

    return read(root, 0)
