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

        struct slot_offer offer = slot_offer(slot, 2);
        slots_reclaim(dead);
        assert_false(slot_withdraw(&offer, 2));
        slots_start(2);
        assert_false(slot_accept(&offer, 1));
        assert_int_equal(slots_in_pool(pool), 1);
        assert_int_equal(slot_adopt_orphan(), slot);
        assert_int_equal(slot_adopt_orphan(), -1);
        slot_free(slot);
    }
}

/* The second pool may even be the first: only the number tells those two offers apart. */
static void
offer_of_a_dead_sender_does_not_take_its_successors(void **state)
{
    int pools[] = {shared_pool_join(0, "a", "ann"), shared_pool_join(0, "a", "bob")};
    int slot, again;

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(pools); i++) {
        assert_int_equal(reserve(1, pools[0], 1, &slot), RESERVED);

        struct slot_offer old = slot_offer(slot, 2);
        slots_reclaim(1);
        slot_free(slot_adopt_orphan());
        assert_int_equal(reserve(1, pools[i], 1, &again), RESERVED);
        assert_int_equal(again, slot);

        struct slot_offer fresh = slot_offer(slot, 2);
        slots_start(2);
        assert_false(slot_accept(&old, 1));
        assert_true(slot_accept(&fresh, 1));
        assert_false(slot_accept(&fresh, 1));
        slot_free(slot);
    }
}

static void
offer_must_name_the_slots_pool_and_backend(void **state)
{
    int pool = shared_pool_join(0, "a", "ann"), other = shared_pool_join(0, "a", "bob");
    int slot;

    (void)state;
    assert_int_equal(reserve(1, pool, 1, &slot), RESERVED);
    server_slot(slot)->pid = 7;
    server_slot(slot)->key = 8;

    struct slot_offer good = slot_offer(slot, 2);
    const struct slot_offer wrong[] = {
        {-1, pool, good.number, 7, 8},    {MAX_SERVER_SLOTS, pool, good.number, 7, 8},
        {slot, other, good.number, 7, 8}, {slot, pool, good.number, 9, 8},
        {slot, pool, good.number, 7, 9},
    };

    slots_start(2);
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++)
        assert_false(slot_accept(&wrong[i], 1));
    assert_false(slot_accept(&good, 0));
    assert_true(slot_accept(&good, 1));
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
        cmocka_unit_test_setup(offer_of_a_dead_sender_does_not_take_its_successors, set_up),
        cmocka_unit_test_setup(offer_must_name_the_slots_pool_and_backend, set_up),
        cmocka_unit_test_setup(pool_is_reused_only_when_nothing_refers_to_it, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
