"""Which blocks of a training step come from the C library's heap."""

from oxidnn.torch._heap import MAPPED_BYTES, Steps

LARGE = 2 * MAPPED_BYTES
DEEP = [LARGE, LARGE, *[LARGE // 4] * 20]


def thresholds(passes):
    steps, found = Steps(), []
    for sizes in passes:
        for size in sizes:
            steps.add_result(size)
        found.append(steps.end_forward())
    return found


def test_steps_that_repeat_take_their_largest_blocks_from_the_heap():
    first, *later = thresholds([DEEP] * 5)
    assert first == MAPPED_BYTES and all(LARGE < own < 1.01 * LARGE for own in later)


def test_a_short_batch_in_each_epoch_changes_nothing():
    epoch = [DEEP] * 50 + [[size // 2 for size in DEEP]]
    assert all(own > LARGE for own in thresholds(epoch * 3)[-51:-1])


def test_changing_sizes_and_lone_large_blocks_stay_mapped():
    changing = [[size + step % 3 for size in DEEP] for step in range(40)]
    assert set(thresholds(changing)) == set(thresholds([[LARGE, 100]] * 5)) == {MAPPED_BYTES}


def test_the_threshold_fits_a_c_integer():
    assert thresholds([[2**33] * 8] * 2)[-1] == 2**31 - 1
