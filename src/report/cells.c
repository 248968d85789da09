/* cells.c - writing the cells of a view, and reading them back */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/text.h"
#include "report/views.h"

void
cell_text(struct table *t, const char *text)
{
    put_printable(&t->cells, text);
    buf_append(&t->cells, "", 1);
    t->cell_count++;
}

void
cell_statement(struct table *t, char *text)
{
    text[length_before_password(text, strlen(text))] = '\0';
    for (char *next = text; (next = strpbrk(next, "\t\r\n"));)
        *next = ' ';
    cell_text(t, text);
}

void
put_address(struct buf *out, const char *host, int port)
{
    if (port)
        buf_printf(out, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
    else
        buf_printf(out, "%s", host);
}

void
cell_address(struct table *t, const char *host, int port)
{
    struct buf address = {0};

    put_address(&address, host, port);
    cell_text(t, buf_text(&address));
    buf_free(&address);
}

void
cell_count(struct table *t, uint64_t count)
{
    table_cell(t, "%" PRIu64, count);
}

void
cell_seconds(struct table *t, usec_t duration)
{
    table_cell(t, "%.3f", (double)MAX(duration, 0) / SECOND);
}

void
cell_exact_seconds(struct table *t, uint64_t microseconds)
{
    table_cell(t, "%" PRIu64 ".%06" PRIu64, microseconds / SECOND, microseconds % SECOND);
}

void
cell_flag(struct table *t, bool flag)
{
    cell_text(t, flag ? "true" : "false");
}

void
cell_date(struct table *t, time_t when)
{
    char text[32] = "";
    struct tm parts;

    if (when && localtime_r(&when, &parts))
        strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &parts);
    cell_text(t, text);
}

void
cell_moment(struct table *t, usec_t moment)
{
    cell_date(t, moment ? clock_to_time(moment) : 0);
}

void
cells_empty(struct table *t, int count)
{
    while (count-- > 0)
        cell_text(t, "");
}

bool
viewer_sees(const struct viewer *viewer, int cluster, const char *user)
{
    return !viewer->user ||
           (viewer->cluster == cluster && strncmp(viewer->user, user, NAME_SIZE) == 0);
}

int
snapshot_slot(const struct activity_snapshot *seen)
{
    return seen->activity.slot != NO_SLOT ? seen->activity.slot : seen->activity.kept_slot;
}

void
report_columns(const char *columns, struct table *t)
{
    struct buf names = {0};

    for (const char *next = columns; *next; next++)
        if (*next != '#')
            buf_append(&names, next, 1);
    table_columns(t, buf_text(&names));
    buf_free(&names);
}

bool
report_row(const struct table *t, size_t *offset, const char *cells[MAX_COLUMNS])
{
    if (*offset >= buf_len(&t->cells))
        return false;
    for (unsigned i = 0; i < MAX_COLUMNS; i++)
        cells[i] = i < t->column_count ? table_next(&t->cells, offset) : "";
    return true;
}

int
report_column(const struct table *t, const char *name, size_t len)
{
    size_t offset = 0;

    for (unsigned i = 0; i < t->column_count; i++) {
        const char *column = table_next(&t->columns, &offset);

        if (strlen(column) == len && memcmp(column, name, len) == 0)
            return (int)i;
    }
    return -1;
}

bool
report_is_number(const char *columns, unsigned index)
{
    for (; index > 0 && *columns; columns++)
        index -= *columns == ' ';
    return *columns == '#';
}

static json_t *
cell_json(const char *cell, bool number)
{
    if (!number)
        return json_string(cell);
    if (!cell[0])
        return json_null();
    return strchr(cell, '.') ? json_real(strtod(cell, NULL))
                             : json_integer(strtoll(cell, NULL, 10));
}

json_t *
report_json(const struct table *t, const char *columns, bool single)
{
    json_t *rows = json_array();
    const char *cells[MAX_COLUMNS];

    for (size_t offset = 0; report_row(t, &offset, cells);) {
        json_t *row = json_object();
        size_t name = 0;

        for (unsigned i = 0; i < MIN(t->column_count, MAX_COLUMNS); i++)
            json_object_set_new(row, table_next(&t->columns, &name),
                                cell_json(cells[i], report_is_number(columns, i)));
        if (single) {
            json_decref(rows);
            return row;
        }
        json_array_append_new(rows, row);
    }
    return rows;
}
