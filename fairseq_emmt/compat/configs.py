"""Quicker copying and reading of omegaconf 2.0's configurations.

It copies a node together with its parent, and so the whole configuration, and hydra does that hundreds of times
while it composes one. From 2.1 on a copy keeps the parent that it had, as it does here.

It also searches every value that is read for references, and fairseq's trainer reads some ninety an update.
"""

import copy
from collections import defaultdict
from typing import Any

import omegaconf
from omegaconf import DictConfig, ListConfig, ValueNode

_stock_read = DictConfig._get_impl


def speed_up() -> None:
    if omegaconf.__version__.startswith("2.0."):
        for kind in (DictConfig, ListConfig, *ValueNode.__subclasses__()):
            setattr(kind, "__deepcopy__", _copy_node)  # noqa: B010
        setattr(DictConfig, "_get_impl", _read)  # noqa: B010


def _read(config: DictConfig, key: Any, default_value: Any) -> Any:
    content = vars(config)["_content"]
    if type(content) is dict and type(key) is str and (node := content.get(key)) is not None:
        value = node._value()
        if type(value) in (bool, int, float):
            return value
        if type(value) in (dict, list) and not isinstance(node, ValueNode):
            return node
    return _stock_read(config, key, default_value)


def _copy_node(node: Any, memo: dict[int, Any]) -> Any:
    new = memo[id(node)] = object.__new__(type(node))
    fields = vars(new)
    for name, value in vars(node).items():
        if name == "_parent":
            fields[name] = memo.get(id(value), value)  # one that is being copied too is in the memo already
        elif name == "_metadata" and not value.resolver_cache:
            # Its other fields are types and plain values, over which deepcopy would spend most of its time.
            fields[name] = object.__new__(type(value))
            vars(fields[name]).update(vars(value), flags=dict(value.flags), resolver_cache=defaultdict(dict))
        else:
            fields[name] = copy.deepcopy(value, memo)
    if not isinstance(new, ValueNode):
        new._re_parent()
    return new
