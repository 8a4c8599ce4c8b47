import math

import pytest

from weebill.model.fields import reals, wholes


@pytest.mark.parametrize("stranger", [-1, 10, True, 2.0, "3", None, [4]])
def test_one_bad_value_among_whole_numbers_is_refused(stranger):
    with pytest.raises(ValueError, match="not a whole number from 0 to 9"):
        wholes([0, stranger, 9], 0, 9)


@pytest.mark.parametrize("stranger", [0.5, 1e16, math.nan, math.inf, 10**400, "3", None])
def test_one_bad_value_among_real_numbers_is_refused(stranger):
    with pytest.raises(ValueError, match="not a number from 1 to"):
        reals([1.0, stranger, 9.0], 1)


def test_good_values_keep_their_order():
    assert wholes([9, 0, 4], 0, 9) == (9, 0, 4)
    assert repr(reals([2, -1.5])) == "(2.0, -1.5)"
    assert wholes([]) == reals([]) == ()
