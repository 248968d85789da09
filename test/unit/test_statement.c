/* test_statement.c - sets of settings, and when statements are the same */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "session/state/statement.h"

static void
equal_settings_are_one_object(void **state)
{
    const struct settings *a = NULL, *b = NULL;

    (void)state;
    settings_change(&a, "search_path", "s");
    settings_change(&a, "work_mem", "1MB");
    settings_change(&b, "work_mem", "2MB");
    settings_change(&b, "search_path", "s");
    assert_ptr_not_equal(a, b);
    assert_ptr_equal(settings_for_parsing(a), settings_for_parsing(b));
    settings_change(&b, "work_mem", "1MB");
    assert_ptr_equal(a, b);
    assert_string_equal(settings_get(a, "Work_Mem"), "1MB");
    settings_change(&a, "work_mem", NULL);
    settings_change(&a, "search_path", NULL);
    assert_null(a);
    settings_unref(b);
}

static struct statement *
described(const char *text, const char *types, const char *shape_text)
{
    struct statement *st = statement_new(&(struct statement_source){
        .text = text, .text_len = strlen(text), .facts = sql_facts_unknown(), .movable = true});
    struct buf shape = {0};

    buf_printf(&shape, "%s", shape_text);

    struct statement *shared = statement_described(
        st, (struct reader){(const uint8_t *)types, 6, false}, &shape, NULL, true);
    statement_unref(st);
    buf_free(&shape);
    return shared;
}

static void
statements_are_shared_only_when_all_agrees(void **state)
{
    struct statement *all[] = {
        described("a", "\0\1\0\0\0\1", "T"), described("a", "\0\1\0\0\0\1", "T"),
        described("b", "\0\1\0\0\0\1", "T"), described("a", "\0\1\0\0\0\2", "T"),
        described("a", "\0\1\0\0\0\1", "U"),
    };

    (void)state;
    assert_ptr_equal(all[0], all[1]);
    for (size_t i = 2; i < ARRAY_LEN(all); i++)
        assert_string_not_equal(all[0]->alias, all[i]->alias);
    for (size_t i = 0; i < ARRAY_LEN(all); i++)
        statement_unref(all[i]);
}

static void
name_in_flight_is_known_only_within_its_unit(void **state)
{
    struct statement *st = described("a", "\0\1\0\0\0\1", "T");
    struct names names = {0};
    struct name *name = names_add(&names, "s");

    (void)state;
    name_send(name, st, 1);
    assert_ptr_equal(names_view(&names, "s", 1).statement, st);
    assert_true(names_view(&names, "s", 2).busy);
    name_answer(name);
    names_set(&names, name, NULL); /* the Parse has failed */
    assert_null(names_find(&names, "s"));
    assert_int_equal(st->refs, 1);
    statement_unref(st);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_settings_are_one_object),
        cmocka_unit_test(statements_are_shared_only_when_all_agrees),
        cmocka_unit_test(name_in_flight_is_known_only_within_its_unit),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
