from examples import digits


def test_the_trained_network_classifies_digits_on_the_engine():
    right, total = digits.classify("golden")
    assert total == digits.HELD_OUT and right >= 0.97 * total
