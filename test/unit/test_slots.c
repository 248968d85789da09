/* test_slots.c - limits over all children, and what a dead child leaves */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "shared/slots.h"

static int
set_up(void **state)
{
    (void)state;
    slots_create(3);
    slots_start(0);
    return 0;
}

static enum reservation
reserve(int child, int pool, usec_t since, int *slot)
{
    slots_start(child);
    return slot_reserve(&(struct slot_request){pool, 2, 3, true, since}, slot);
}

static void
limits_count_every_child(void **state)
{
    int a = shared_pool_join(0, "a", "u"), b = shared_pool_join(0, "b", "u");
    int slot;

    (void)state;
    assert_int_equal(reserve(0, a, 1, &slot), RESERVED);
    assert_int_equal(reserve(1, a, 1, &slot), RESERVED);
    assert_int_equal(reserve(2, a, 1, &slot), POOL_FULL);
    assert_int_equal(reserve(2, b, 1, &slot), RESERVED);
    assert_int_equal(reserve(0, b, 1, &slot), NODE_FULL);
}

static void
freed_slot_goes_to_the_longest_wait(void **state)
{
    int a = shared_pool_join(0, "a", "u"), b = shared_pool_join(0, "b", "u");
    int c = shared_pool_join(0, "c", "u");
    int slot;

    (void)state;
    assert_int_equal(reserve(0, a, 1, &slot), RESERVED);
    assert_int_equal(reserve(0, a, 1, &slot), RESERVED);
    assert_int_equal(reserve(0, b, 1, &slot), RESERVED);
    assert_int_equal(reserve(1, c, 10, &(int){0}), NODE_FULL);
    slot_free(slot);
    assert_int_equal(reserve(0, b, 20, &slot), NODE_FULL);
    assert_int_equal(reserve(1, c, 10, &slot), RESERVED);
}

static void
death_of_either_end_orphans_a_handover(void **state)
{
    int pool = shared_pool_join(0, "a", "u");
    int slot;

    (void)state;
    for (int dead = 1; dead <= 2; dead++) {
        assert_int_equal(reserve(1, pool, 1, &slot), RESERVED);
        slot_offer(slot, 2);
        slots_reclaim(dead);
        assert_false(slot_withdraw(slot, 2));
        slots_start(2);
        assert_false(slot_accept(slot, 1));
        assert_int_equal(slots_in_pool(pool), 1);
        assert_int_equal(slot_adopt_orphan(), slot);
        assert_int_equal(slot_adopt_orphan(), -1);
        slot_free(slot);
    }
}

static void
pool_is_reused_only_when_nothing_refers_to_it(void **state)
{
    int first = shared_pool_join(0, "a", "u");
    int slot;

    (void)state;
    assert_int_equal(reserve(0, first, 1, &slot), RESERVED);
    shared_pool_leave(first);
    assert_int_not_equal(shared_pool_join(0, "b", "u"), first);
    slot_free(slot);
    assert_int_equal(shared_pool_join(0, "c", "u"), first);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(limits_count_every_child, set_up),
        cmocka_unit_test_setup(freed_slot_goes_to_the_longest_wait, set_up),
        cmocka_unit_test_setup(death_of_either_end_orphans_a_handover, set_up),
        cmocka_unit_test_setup(pool_is_reused_only_when_nothing_refers_to_it, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
