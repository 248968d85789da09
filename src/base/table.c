/* table.c - rows of text under named columns */
#include "base/table.h"

void
table_columns(struct table *t, const char *names)
{
    while (*names) {
        size_t len = strcspn(names, " ");

        buf_append(&t->columns, names, len);
        buf_append(&t->columns, "", 1);
        t->column_count++;
        names += len + (names[len] == ' ');
    }
}

void
table_cell(struct table *t, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    buf_vprintf(&t->cells, format, args);
    va_end(args);
    buf_append(&t->cells, "", 1);
    t->cell_count++;
}

size_t
table_rows(const struct table *t)
{
    return t->column_count ? t->cell_count / t->column_count : 0;
}

void
table_free(struct table *t)
{
    buf_free(&t->columns);
    buf_free(&t->cells);
    *t = (struct table){0};
}

const char *
table_next(const struct buf *texts, size_t *offset)
{
    const char *text = (const char *)buf_head(texts) + *offset;

    *offset += strlen(text) + 1;
    return text;
}
