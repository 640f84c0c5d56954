import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.steps import up_to_date

MADE = {"settings": {"size": 1}, "inputs": "a"}


def damaged():
    raise InputError("damaged")


@pytest.mark.parametrize("overwrite", [False, True])
def test_only_missing_work_or_new_inputs_are_redone_unasked(overwrite):
    assert up_to_date("x", lambda: MADE, {"size": 1}, "a", overwrite=overwrite)
    assert not up_to_date("x", lambda: MADE, {"size": 1}, "b", overwrite=overwrite)
    assert not up_to_date("x", lambda: None, {"size": 1}, "a", overwrite=overwrite)


@pytest.mark.parametrize(("stored", "message"), [(lambda: MADE, "size was 1 and is now 2"), (damaged, "damaged")])
def test_other_settings_and_damage_need_overwrite(stored, message):
    with pytest.raises(InputError, match=message):
        up_to_date("x", stored, {"size": 2}, "a")
    assert not up_to_date("x", stored, {"size": 2}, "a", overwrite=True)
