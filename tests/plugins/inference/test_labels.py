import pytest

from nnpiv_core import DoseResponse, debias
from tests.plugins.inference.support import LINEAR_NPIV
from tests.support import draw_confounded


@pytest.mark.parametrize(
    ("doses", "expected"),
    [
        ([2014.75, 2015, 2015.25], ["2014.75", "2015", "2015.25"]),
        ([2014.75], ["2014.75"]),
        ([1 / 3, 2 / 3], ["0.3333", "0.6667"]),
        ([12345.6, 23456.7], ["12346", "23457"]),
    ],
)
def test_dose_names_have_enough_digits_to_be_distinct(doses, expected):
    Z, T, Y = draw_confounded(500)
    result = debias(LINEAR_NPIV, DoseResponse(0, doses), Z, T + doses[0], Y)
    assert [name.split(" = ")[1] for name in result.names] == expected
