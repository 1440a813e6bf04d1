"""Reads YAML without the guesses by which YAML 1.1 changes what a file says."""

from collections.abc import Hashable
from typing import Any

import yaml

from extender.model.errors import InputError, quoted


def _resolvers(*kinds: str) -> dict[Any, Any]:
    tags = {f"tag:yaml.org,2002:{kind}" for kind in kinds}
    return {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in tags]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class TypedLoader(yaml.SafeLoader):
    """Gives the types of JSON. Dates and `=` stay text, as they do in Kubernetes."""

    yaml_implicit_resolvers = _resolvers("null", "merge", "bool", "int", "float")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # PyYAML keeps the last of two equal keys, which would drop the first of two joined files.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise InputError(
                        f"line {key.start_mark.line + 1}: the key {quoted(key.value)} appears twice"
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class TextLoader(TypedLoader):
    """Leaves every value as text, for a reader that knows its type: the label `gpu: on` is no boolean."""

    yaml_implicit_resolvers = _resolvers("null", "merge")


def yaml_documents(content: bytes | str, loader: type[TypedLoader]) -> list[object]:
    """The documents that are not empty. Every failure is an `InputError` of one line."""
    try:
        return [document for document in yaml.load_all(content, loader) if document is not None]
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}{error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(" ".join(str(error).split())) from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError) as error:
        # PyYAML lets these through for values such as `!!int x`.
        raise InputError(f"it has a value that YAML cannot read: {quoted(error)}") from None
