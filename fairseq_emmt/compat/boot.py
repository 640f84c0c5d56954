"""Lets fairseq 0.12.2 and hydra 1.0 import on Python 3.11 and later, and find this plugin by name.

They fail before `--user-dir` is read, so setup.py also installs this file as a top-level module that a
`.pth` file runs at start-up. It therefore uses only the standard library, never imports `fairseq_emmt`,
and does nothing until one of the modules in `_REPAIRS` is imported.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import Any

_PLUGIN = "fairseq_emmt"
_Execute = Callable[[ModuleType], None]


def _hashable_configs(execute: _Execute, module: ModuleType) -> None:
    """Python 3.11 refuses unhashable dataclass defaults. Factories would not do: fairseq reads `default`."""
    import dataclasses

    stock = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if cls is None:
            return lambda late: dataclass(late, **options)
        cls = stock(cls, **options)
        if cls.__module__ == module.__name__ and cls.__hash__ is None:
            cls.__hash__ = object.__hash__
        return cls

    dataclasses.dataclass = dataclass
    try:
        execute(module)
    finally:
        dataclasses.dataclass = stock


def _plugin_scan(execute: _Execute, module: Any) -> None:
    """hydra scans its plugins with `find_module`, which Python 3.12 removed."""
    import importlib
    import pkgutil

    loader = SimpleNamespace(load_module=importlib.import_module)
    finder = SimpleNamespace(find_module=lambda name: loader)

    def walk_packages(**options: Any) -> Iterator[tuple[Any, str, bool]]:
        return ((finder, name, is_package) for _, name, is_package in pkgutil.walk_packages(**options))

    execute(module)
    module.pkgutil = SimpleNamespace(walk_packages=walk_packages)


def _user_dir_by_name(execute: _Execute, module: Any) -> None:
    """fairseq takes `--user-dir` as a path, which misses editable installs and an imported package."""
    import functools
    import importlib.util
    import os

    execute(module)
    stock = module.import_user_module

    @functools.wraps(stock)
    def import_user_module(args: Any) -> None:
        user_dir = os.path.normpath(getattr(args, "user_dir", None) or ".")
        imported = os.path.basename(user_dir) == _PLUGIN and _PLUGIN in sys.modules
        if imported or (user_dir == _PLUGIN and not os.path.isdir(user_dir) and importlib.util.find_spec(_PLUGIN)):
            importlib.import_module(_PLUGIN).register()
        else:
            stock(args)

    module.import_user_module = import_user_module


_REPAIRS: dict[str, Callable[[_Execute, Any], None]] = {
    "fairseq.utils": _user_dir_by_name,
    "hydra.conf": _hashable_configs,
    "fairseq.dataclass.configs": _hashable_configs,
    "fairseq.models.transformer.transformer_config": _hashable_configs,
}
if sys.version_info >= (3, 12):
    _REPAIRS["hydra.core.plugins"] = _plugin_scan


class _RepairingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _REPAIRS[self.name](super().exec_module, module)


class _RepairingFinder:
    repairs_fairseq = True

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if sys.meta_path[0] is not self and self in sys.meta_path:
            # pytest puts its own finder first and then imports hydra, which has a pytest plugin.
            sys.meta_path.remove(self)
            sys.meta_path.insert(0, self)
        spec = PathFinder.find_spec(name, path) if name in _REPAIRS else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _RepairingLoader(name, spec.loader.path)
        return spec


def install() -> None:
    """Add the import hook once, whichever of its two names this file was imported under."""
    if not any(hasattr(finder, "repairs_fairseq") for finder in sys.meta_path):
        sys.meta_path.insert(0, _RepairingFinder())
