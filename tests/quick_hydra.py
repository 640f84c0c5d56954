"""Remembers the parts of hydra's work that are the same for every fairseq command."""

import copy
import functools
import sys


@functools.cache
def quicken_hydra():
    """Every command hands its parser some 280 overrides, nearly all of them fairseq's defaults.

    It looks for a folder of each one's name. It also asks who called it, which is always fairseq, and `inspect` then
    maps every loaded module to its file.
    """
    import fairseq.dataclass.utils
    from hydra._internal.core_plugins.file_config_source import FileConfigSource
    from hydra.core.override_parser.overrides_parser import OverridesParser

    parse = functools.cache(functools.partial(OverridesParser.parse_rule, OverridesParser.create()))
    OverridesParser.parse_rule = lambda _, text, rule: copy.deepcopy(parse(text, rule))
    stock = FileConfigSource.is_group
    is_group = functools.cache(lambda folder, name: stock(FileConfigSource("", f"file://{folder}"), name))
    FileConfigSource.is_group = lambda source, name: is_group(source.path, name)
    caller = fairseq.dataclass.utils.__file__, fairseq.dataclass.utils.__name__
    sys.modules["hydra.experimental.initialize"].detect_calling_file_or_module_from_stack_frame = lambda _: caller
