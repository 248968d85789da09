/* test_machine.c - CPU quotas, read from a made-up cgroup tree */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/machine.h"

static void
put(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void
test_quota(void **state)
{
    static const char *const made[] = {"self",
                                       "cpu/cpu.cfs_quota_us",
                                       "cpu/cpu.cfs_period_us",
                                       "a/cpu.max",
                                       "a/b/cpu.max",
                                       "a/b",
                                       "a",
                                       "cpu"};
    char root[] = "/tmp/pgproxy-cgroup-XXXXXX";

    (void)state;
    assert_non_null(mkdtemp(root));
    assert_int_equal(chdir(root) | mkdir("a", 0700) | mkdir("a/b", 0700) | mkdir("cpu", 0700), 0);
    put("self", "0::/a/b\n");
    put("a/b/cpu.max", "max 100000\n");
    assert_int_equal(machine_cpu_quota("self", root), 0);
    put("a/cpu.max", "250000 100000\n");
    assert_int_equal(machine_cpu_quota("self", root), 3);
    put("a/b/cpu.max", "50000 100000\n");
    assert_int_equal(machine_cpu_quota("self", root), 1);

    put("self", "4:memory:/a\n1:cpu:/hidden/by/the/container\n");
    put("cpu/cpu.cfs_period_us", "100000\n");
    put("cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(machine_cpu_quota("self", root), 0);
    put("cpu/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(machine_cpu_quota("self", root), 2);

    for (size_t i = 0; i < ARRAY_LEN(made); i++)
        assert_int_equal(remove(made[i]), 0);
    assert_int_equal(rmdir(root), 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_quota)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
