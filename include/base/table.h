/* table.h - rows of text under named columns: the result of a command, before it has a format */
#pragma once

#include "base/buf.h"

/* Start from zero. Cells are added row by row. */
struct table {
    unsigned column_count;
    size_t cell_count;
    struct buf columns, cells; /* NUL-terminated texts, one after another */
};

/* names is separated by spaces. */
void table_columns(struct table *t, const char *names);
void table_cell(struct table *t, const char *format, ...) PRINTF_LIKE(2, 3);
size_t table_rows(const struct table *t);
void table_free(struct table *t);

/* Returns the text at *offset in columns or cells, and steps past it. */
const char *table_next(const struct buf *texts, size_t *offset);
