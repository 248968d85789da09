/* test_lookup_urgency.c - when a look-up stops giving way to clients */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "session/exec/background_lookup.h"

static void
a_long_wait_makes_it_urgent(void **state)
{
    struct account account = {0};

    (void)state;
    assert_false(lookup_is_urgent(&account, SECOND / 2, 10 * SECOND));
    assert_true(lookup_is_urgent(&account, 2 * SECOND, 10 * SECOND));
}

static void
a_run_of_departures_makes_it_urgent_for_a_while(void **state)
{
    struct account account = {0};
    usec_t now = 10 * SECOND;

    (void)state;
    for (int i = 0; i < 4; i++) {
        assert_false(lookup_is_urgent(&account, 0, now));
        background_lookup_note_departure(&account, now += 10 * MSEC);
    }
    assert_true(lookup_is_urgent(&account, 0, now + SECOND / 2));
    assert_false(lookup_is_urgent(&account, 0, now + 2 * SECOND));
}

static void
rare_departures_do_not_add_up(void **state)
{
    struct account account = {0};

    (void)state;
    for (usec_t now = SECOND; now < 60 * SECOND; now += 2 * SECOND) {
        background_lookup_note_departure(&account, now);
        assert_false(lookup_is_urgent(&account, 0, now));
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_wait_makes_it_urgent),
        cmocka_unit_test(a_run_of_departures_makes_it_urgent_for_a_while),
        cmocka_unit_test(rare_departures_do_not_add_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
