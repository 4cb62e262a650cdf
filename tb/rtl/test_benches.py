import pytest

from tb.rtl import benches


@pytest.mark.parametrize("name", benches.BENCHES)
def test_bench(name):
    verdict = benches.run(name)
    assert verdict.passed, verdict.log
