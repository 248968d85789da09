/* test_children.c - where clients go, and which children start and retire */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "process/spares.h"

/* A digit is an accepting child with so many clients, d one that drains, and a dot an empty slot.
 */
static void
arrange(const char *picture)
{
    children_create((int)strlen(picture));
    for (int i = 0; picture[i]; i++) {
        if (picture[i] == '.')
            continue;
        children->slots[i].state = picture[i] == 'd' ? CHILD_DRAINING : CHILD_ACCEPTING;
        children->slots[i].clients = picture[i] == 'd' ? 1 : (unsigned)(picture[i] - '0');
    }
}

static void
test_pick(void **state)
{
    static const struct {
        const char *picture;
        int current;
        unsigned slack;
        int expected;
    } cases[] = {
        {"2100", 0, 0, 1},
        {"1100", 1, 0, 1},
        {"3100", 0, 2, 0},
        {"4100", 0, 2, 1},
        {"5503", 1, 0, 2},
        {"5540", 1, 0, 2},
        {"5411", 2, 0, 1},
        {"d210", 0, 0, 2},
        {"7656", 0, 0, 2},
        {"d..d", 0, 0, ACCEPTOR_NONE},
        {"555.", 0, 0, ACCEPTOR_NONE},
        {"dd", 1, 0, 0},
        {"d9", 0, 0, 1},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct placement placement = {2, 5, cases[i].current, cases[i].slack, true};

        arrange(cases[i].picture);
        if (children_pick(children, &placement) != cases[i].expected)
            fail_msg("wrong pick for %s", cases[i].picture);
    }
    arrange("04");
    children->slots[0].stalled = true;
    assert_int_equal(children_pick(children, &(struct placement){2, 5, 0, 0, true}), 1);
}

static void
test_no_child_accepts_once_closed(void **state)
{
    (void)state;
    arrange("00");
    assert_true(children_move_acceptor(ACCEPTOR_NONE, 1));
    assert_false(children_move_acceptor(ACCEPTOR_NONE, 0));
    children->acceptor = ACCEPTOR_CLOSED;
    assert_false(children_move_acceptor(1, 0));
    assert_false(children_move_acceptor(ACCEPTOR_CLOSED, 0));
}

static void
test_spares_wanted(void **state)
{
    (void)state;
    config_use_text("min_spare_children = 2\nmax_spare_children = 4", NULL);
    arrange("........");
    assert_int_equal(spares_wanted(children, conf, 2, 1), 5);
    arrange("1100....");
    assert_int_equal(spares_wanted(children, conf, 2, 1), 0);
    arrange("d000....");
    assert_int_equal(spares_wanted(children, conf, 2, 1), 2);
    config_use_text("min_spare_children = 0", NULL);
    arrange("11......");
    assert_int_equal(spares_wanted(children, conf, 2, 2), 0);
    assert_int_equal(spares_wanted(children, conf, 2, 1), 1);
}

static void
test_strategies(void **state)
{
    static const struct {
        const char *setting;
        int first, then, size;
    } cases[] = {
        {"process_management_strategy = aggressive", 52, 4, 8},
        {"process_management_strategy = gentle", 120, 10, 3},
        {"process_management_strategy = lazy", 300, 20, 3},
        {"scale_down_delay = 2", 2, 2, 3},
    };
    int victims[MAX_RETIRED_AT_ONCE];

    (void)state;
    arrange("000000000000000000000000000000");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct surplus_clock clock = {0};
        usec_t first = 1 + cases[i].first * SECOND, second = first + cases[i].then * SECOND;
        const usec_t moments[] = {1, first - 1, first, second - 1, second};

        config_use_text(cases[i].setting, NULL);
        for (size_t j = 0; j < ARRAY_LEN(moments); j++)
            assert_int_equal(spares_to_retire(children, conf, 2, &clock, moments[j], victims),
                             j == 2 || j == 4 ? cases[i].size : 0);
    }
}

static void
test_victims_are_empty_and_hold_least(void **state)
{
    struct surplus_clock clock = {0};
    int victims[MAX_RETIRED_AT_ONCE];

    (void)state;
    config_use_text("min_spare_children = 1\nmax_spare_children = 2", NULL);
    arrange("000100");
    children->slots[2].servers = children->slots[5].servers = 3;
    assert_int_equal(spares_to_retire(children, conf, 2, &clock, 1, victims), 0);
    assert_int_equal(spares_to_retire(children, conf, 2, &clock, 200 * SECOND, victims), 1);
    assert_int_equal(victims[0], 4);

    children->slots[4].clients = 1; /* the surplus ends, so the wait starts over */
    assert_int_equal(spares_to_retire(children, conf, 2, &clock, 300 * SECOND, victims), 0);
    children->slots[4].clients = 0;
    assert_int_equal(spares_to_retire(children, conf, 2, &clock, 301 * SECOND, victims), 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pick),
        cmocka_unit_test(test_no_child_accepts_once_closed),
        cmocka_unit_test(test_spares_wanted),
        cmocka_unit_test(test_strategies),
        cmocka_unit_test(test_victims_are_empty_and_hold_least),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
