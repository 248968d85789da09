/* test_address_choice.c - when a standby stays at an address that its name has left */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "monitor/decide/address_choice.h"

#define DELAY (60 * SECOND)

static struct topology topology;

static int
set_up(void **state)
{
    (void)state;
    topology.primary = 0;
    topology.hold = HOLD_NONE;
    topology.nodes[1] = (struct node_state){.configured = true,
                                            .contact = CONTACT_CURRENT,
                                            .liveness = LIVENESS_ALIVE,
                                            .eligibility = ELIGIBILITY_FOLLOWER};
    return 0;
}

/* The name left the address at time 0. */
static bool
is_kept(usec_t changed, usec_t answered, usec_t delay)
{
    return address_is_kept(&topology, 1, &(struct name_history){0, changed, answered}, delay);
}

static void
time_tells_a_move_from_a_rotation(void **state)
{
    (void)state;
    assert_true(is_kept(0, DELAY - 1, DELAY));
    assert_false(is_kept(0, DELAY, DELAY));
    assert_true(is_kept(9 * DELAY, 9 * DELAY, DELAY));
    assert_false(is_kept(10 * DELAY, 10 * DELAY, DELAY));
    assert_false(is_kept(0, 0, 0));
}

static void
only_a_working_standby_is_kept(void **state)
{
    topology.primary = NO_NODE;
    assert_false(is_kept(0, 0, DELAY));
    set_up(state);
    topology.hold = HOLD_RIVAL;
    assert_false(is_kept(0, 0, DELAY));
    set_up(state);
    topology.nodes[1].eligibility = ELIGIBILITY_PRIMARY;
    assert_false(is_kept(0, 0, DELAY));
    set_up(state);
    topology.nodes[1].liveness = LIVENESS_DEAD;
    assert_false(is_kept(0, 0, DELAY));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(time_tells_a_move_from_a_rotation, set_up),
        cmocka_unit_test_setup(only_a_working_standby_is_kept, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
