/* test_command_line.c - placeholders, checked against the real shell */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#include "monitor/act/command_line.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

static struct config config = {
    .nodes = {{.configured = true, .hostname = "a", .port = 10, .data_directory = "/d/a"},
              {.configured = true, .hostname = "b", .port = 11, .data_directory = "/d/b"},
              {.configured = true, .hostname = "c", .port = 12, .data_directory = ""}},
};

static void
expect_line(const char *pattern, struct job job, const char *expected)
{
    struct command_line line;

    command_line_build(&line, pattern, &job, &config);
    assert_string_equal(buf_text(&line.text), expected);
    command_line_free(&line);
}

TEST(every_placeholder_is_filled_in)
{
    struct job job = {JOB_FAILOVER, .node = 0, .main = 1, .old_main = 0, .old_primary = 2};

    expect_line("x %d %h %p %D %m %H %r %R %M %P %N %S", job, "x 0 a 10 /d/a 1 b 11 /d/b 0 2 c 12");
    expect_line("date +%%d %z %", job, "date +%d %z %");
}

TEST(a_missing_value_is_still_an_argument)
{
    struct job job = {JOB_FAILOVER, .node = 2, .main = NO_NODE, .old_primary = 5};

    expect_line("x %m %H %r %R %D %N '%H'", job, "x -1 \"\" \"\" \"\" \"\" \"\" ''");
}

TEST(a_value_is_one_word_in_any_quotation)
{
    static const char odd[] = "a  b'c\"d$HOME`echo e`$(echo f);\\ *";
    struct command_line line;
    struct buf expected = {0};
    char got[512] = "";
    FILE *shell;

    config.nodes[1].data_directory = odd;
    command_line_build(&line, "printf '[%%s]' %D \"%D\" '%D' \\'%D \"$(printf %%s %D)\"",
                       &(struct job){.node = 1}, &config);
    assert_int_equal(putenv((char *)buf_text(&line.variables[1])), 0);
    shell = popen(buf_text(&line.text), "r"); /* NOLINT(cert-env33-c): the shell is the subject */
    assert_non_null(shell);
    assert_true(fread(got, 1, sizeof got - 1, shell) > 0);
    assert_int_equal(pclose(shell), 0);
    unsetenv("PGPROXY_NODE_DATA");

    buf_printf(&expected, "[%s][%s][%s]['%s]", odd, odd, odd, odd);
    assert_memory_equal(got, buf_text(&expected), buf_len(&expected));
    /* Nested quotation may split the value, but never runs it. */
    assert_non_null(strstr(got + buf_len(&expected), "e`$(echo"));
    buf_free(&expected);
    command_line_free(&line);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_placeholder_is_filled_in),
        cmocka_unit_test(a_missing_value_is_still_an_argument),
        cmocka_unit_test(a_value_is_one_word_in_any_quotation),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
