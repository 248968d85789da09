/* test_log_record.c - log records on the pipe and as lines */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "process/log_record.h"

static const struct log_record sample = {
    .time = 86400 * SECOND + 7 * MSEC,
    .pid = 42,
    .number = 3,
    .level = LEVEL_ERROR,
    .texts = {"child 1", "u\n", "d", "", "Hm.", "", "H\x1b \xC3\xA9 \xC3 \xED\xA0\x80\""},
};

static void
test_a_reader_may_start_anywhere(void **state)
{
    char encoded[LOG_RECORD_LIMIT];
    size_t len = log_record_encode(&sample, encoded);

    (void)state;
    for (size_t lost = 1; lost <= len; lost++) {
        struct buf stream = {0};
        struct log_record record;

        buf_append(&stream, encoded + lost, len - lost);
        for (size_t i = 0; i < len; i++) {
            assert_false(log_record_decode(&stream, &record));
            buf_append(&stream, encoded + i, 1);
        }
        assert_true(log_record_decode(&stream, &record));
        assert_int_equal(record.time, sample.time);
        for (int i = 0; i < LOG_TEXT_COUNT; i++)
            assert_string_equal(record.texts[i], sample.texts[i]);
        buf_free(&stream);
    }
}

static void
test_long_texts_are_cut(void **state)
{
    static char text[2 * LOG_RECORD_LIMIT];
    struct log_record record = sample;
    char encoded[LOG_RECORD_LIMIT];

    (void)state;
    memset(text, 'x', sizeof text - 1);
    for (int i = 0; i < LOG_TEXT_COUNT; i++)
        record.texts[i] = text;
    assert_int_equal(log_record_encode(&record, encoded), LOG_RECORD_LIMIT);
    assert_int_equal(encoded[LOG_RECORD_LIMIT - 1], 0);
}

static void
expect_lines(const char *settings, const char *expected)
{
    struct buf out = {0};

    config_use_text(settings, NULL);
    log_record_format(&sample, conf, &out);
    assert_string_equal(buf_text(&out), expected);
    buf_free(&out);
}

static void
test_formats(void **state)
{
    (void)state;
    setenv("TZ", "UTC", 1);
    tzset();
    expect_lines("log_line_prefix = '%l '",
                 "3 ERROR:  H\\x1b \xC3\xA9 \\xc3 \\xed\\xa0\\x80\"\n3 DETAIL:  Hm.\n");
    expect_lines("log_line_prefix = '%m|%a|%-4u|%3d|%p%%%z %'\nlog_error_verbosity = terse",
                 "1970-01-02 00:00:00.007|child 1|u\\n |  d|42% "
                 "ERROR:  H\\x1b \xC3\xA9 \\xc3 \\xed\\xa0\\x80\"\n");
    expect_lines("log_format = json",
                 "{\"time\":\"1970-01-02T00:00:00.007+0000\",\"level\":\"ERROR\","
                 "\"process\":\"child 1\",\"pid\":42,\"user\":\"u\\n\",\"database\":\"d\","
                 "\"message\":\"H\\u001B \xC3\xA9 \\\\xc3 \\\\xed\\\\xa0\\\\x80\\\"\","
                 "\"detail\":\"Hm.\"}\n");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_reader_may_start_anywhere),
        cmocka_unit_test(test_long_texts_are_cut),
        cmocka_unit_test(test_formats),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
