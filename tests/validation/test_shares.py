from kinfold.core.base.shares import Share


def divided(units, count):
    return [Share(index, count).of(units) for index in range(count)]


def test_every_unit_is_in_one_share_and_no_share_is_empty():
    for count in (1, 2, 15, 16, 17, 64):
        for units in range(count, 4 * count + 2):
            shares = divided(units, count)
            assert all(shares)
            assert [unit for share in shares for unit in share] == list(range(units))


def test_only_the_last_of_many_shares_are_smaller():
    assert list(map(len, divided(450, 16))) == [30] * 14 + [20, 10]
    assert list(map(len, divided(450, 2))) == [225, 225]
