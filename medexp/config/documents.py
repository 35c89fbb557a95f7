"""Reading YAML that may be anyone's."""

from functools import cache
from typing import Any

import yaml

_MOST_BYTES, _MOST_VALUES = 1_000_000, 1_000_000


def load_yaml(content: bytes, kind: type[yaml.SafeLoader] = yaml.SafeLoader) -> Any:
    """Raises `ValueError` for any fault. A few lines of aliases can stand for billions of values."""

    @cache
    def values(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1
        return 1 + sum(sum(map(values, item)) if isinstance(item, tuple) else values(item) for item in node.value)

    if len(content) > _MOST_BYTES:
        raise ValueError(f"it is over the limit of {_MOST_BYTES // 10**6} MB")
    try:
        loader = kind(content)
        if (root := loader.get_single_node()) is None:
            return None
        if values(root) > _MOST_VALUES:
            raise ValueError(f"its aliases stand for over {_MOST_VALUES:,} values")
        return loader.construct_document(root)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (yaml.YAMLError, LookupError, TypeError, AttributeError) as error:  # the latter from tags such as !!bool
        raise ValueError(str(error).replace('in "<byte string>", ', "in ")) from None
