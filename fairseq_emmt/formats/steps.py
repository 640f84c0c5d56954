"""The one rule for whether a step that has run before must run again."""

from collections.abc import Callable, Mapping
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.meta import differences


def up_to_date(
    output: object,
    stored: Callable[[], Mapping[str, Any] | None],
    settings: Mapping[str, Any],
    inputs: Any = None,
    *,
    overwrite: bool = False,
    keep_both: str = "keep both with --name",
) -> bool:
    """Whether `output` is what these settings and inputs give. If not, the step may replace it.

    `stored` reads the `settings` and `inputs` that made `output`. It gives None if there is no output, and raises an
    InputError if that is damaged. New inputs simply call for new work. Other settings, or damage, are refused unless
    `overwrite` is given, since the user may want what is there; `keep_both` says how to keep it.
    """
    try:
        old = stored()
        if old is not None and (changed := differences(dict(old["settings"]), dict(settings))):
            raise InputError(
                f"{output} was made with other settings ({changed}); {keep_both}, or replace it with --overwrite"
            )
    except InputError:
        if overwrite:
            return False
        raise
    return old is not None and (inputs is None or old.get("inputs") == inputs)
