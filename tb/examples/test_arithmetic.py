"""The study of other arithmetics shows what the manual says that it shows."""

import pytest

from examples import arithmetic

SHOWN = ["Q16.16, 33", "Q8.16, 33", "Q12.16, 33", "Q16.8, 33", "Q16.12, 33", "Q16.20, 33"]
SHOWN += ["Q16.16, 17", "Q16.16, 65"]


@pytest.mark.regress
def test_the_m1s_fraction_bits_and_knots_are_at_the_knee(figures):
    try:
        models = arithmetic.models()
    except OSError as error:
        pytest.skip(f"cannot fetch the models: {error}")
    luts, errors = {}, {name: {} for name in models}
    for row in arithmetic.study(models).rows:
        name = f"{row.config.arithmetic.format}, {row.config.arithmetic.knots}"
        luts[name], errors[row.point.name][name] = row.luts, row.score.relative_error
    for name in SHOWN:
        figures(name, f"{luts[name]:,}", *(f"{own[name]:#.2g}" for own in errors.values()))

    cnn, transformer = ({k: x / own[SHOWN[0]] for k, x in own.items()} for own in errors.values())
    for growth in (cnn, transformer):
        assert growth["Q16.12, 33"] > 2.5 and growth["Q16.24, 33"] > 0.9
        assert growth["Q12.16, 33"] == 1
    assert transformer["Q16.16, 17"] > 2.5 and transformer["Q16.16, 65"] > 0.7
    assert cnn["Q16.16, 17"] == 1
