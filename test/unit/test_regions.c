/* test_regions.c - the table of shared memory */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "shared/regions.h"

static void
every_region_has_a_name_of_its_own(void **state)
{
    (void)state;
    for (enum region_id id = 0; id < REGION_COUNT; id++) {
        assert_non_null(region_get(id)->name);
        for (enum region_id other = 0; other < id; other++)
            assert_string_not_equal(region_get(id)->name, region_get(other)->name);
    }
}

static void
a_region_is_recorded_and_shared_with_children(void **state)
{
    volatile int *value = region_create(REGION_STATS, sizeof *value);
    pid_t child;

    (void)state;
    assert_true(region_get(REGION_STATS)->memory == value);
    assert_int_equal(region_get(REGION_STATS)->size, sizeof *value);
    assert_int_equal(*value, 0);
    if ((child = fork()) == 0) {
        *value = 7;
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(*value, 7);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_region_has_a_name_of_its_own),
        cmocka_unit_test(a_region_is_recorded_and_shared_with_children),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
