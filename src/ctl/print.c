/* print.c - an answer for people, or as JSON */
#include <jansson.h>
#include <stdio.h>

#include "ctl/ctl.h"

#define GAP 2

/* In characters: a continuation byte takes no room. */
static int
width_of(const char *text)
{
    int width = 0;

    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static void
get_names(const struct table *t, const char *names[MAX_COLUMNS])
{
    size_t offset = 0;

    for (unsigned i = 0; i < MAX_COLUMNS; i++)
        names[i] = i < t->column_count ? table_next(&t->columns, &offset) : "";
}

/* Numbers keep to the right. No line ends with spaces. */
static void
print_line(const struct part *part, const char *const *cells, const int *widths)
{
    int owed = 0;

    for (unsigned i = 0; i < part->table.column_count; i++) {
        int slack = widths[i] - width_of(cells[i]);
        int before = report_is_number(part->columns, i) ? slack : 0;

        owed += before;
        if (cells[i][0]) {
            printf("%*s%s", owed, "", cells[i]);
            owed = 0;
        }
        owed += slack - before + GAP;
    }
    putchar('\n');
}

static void
print_grid(const struct part *part)
{
    const struct table *t = &part->table;
    const char *names[MAX_COLUMNS], *cells[MAX_COLUMNS];
    int widths[MAX_COLUMNS];

    get_names(t, names);
    for (unsigned i = 0; i < MAX_COLUMNS; i++)
        widths[i] = width_of(names[i]);
    for (size_t offset = 0; report_row(t, &offset, cells);)
        for (unsigned i = 0; i < t->column_count; i++)
            widths[i] = MAX(widths[i], width_of(cells[i]));
    print_line(part, names, widths);
    for (size_t offset = 0; report_row(t, &offset, cells);)
        print_line(part, cells, widths);
}

static void
print_fields(const struct table *t)
{
    const char *names[MAX_COLUMNS], *cells[MAX_COLUMNS];
    int width = 0;

    get_names(t, names);
    for (unsigned i = 0; i < MAX_COLUMNS; i++)
        width = MAX(width, width_of(names[i]) + GAP);
    for (size_t offset = 0; report_row(t, &offset, cells);) {
        for (unsigned i = 0; i < t->column_count; i++)
            printf("%-*s%s\n", cells[i][0] ? width : 0, names[i], cells[i]);
        if (offset < buf_len(&t->cells))
            putchar('\n');
    }
}

void
print_tables(const struct invocation *call, const struct answer *answer)
{
    if (answer->result)
        puts(answer->result);
    for (size_t i = 0; i < answer->part_count; i++) {
        const struct part *part = &answer->parts[i];

        if (i > 0 && table_rows(&part->table) == 0)
            continue;
        if (i > 0)
            putchar('\n');
        if (call->verbose || part->view->single)
            print_fields(&part->table);
        else
            print_grid(part);
    }
}

static json_t *
part_json(const struct part *part)
{
    return report_json(&part->table, part->columns, part->view->single);
}

void
print_json(const struct answer *answer)
{
    json_t *all = answer->part_count == 1 ? part_json(&answer->parts[0]) : json_object();

    if (answer->result)
        json_object_set_new(all, "result", json_string(answer->result));
    for (size_t i = 0; answer->part_count > 1 && i < answer->part_count; i++)
        json_object_set_new(all, answer->parts[i].view->name, part_json(&answer->parts[i]));
    json_dumpf(all, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(all);
}
