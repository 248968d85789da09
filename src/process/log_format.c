/* log_format.c - a record as plain lines or as JSON */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "process/log_record.h"

#include "base/text.h"

#define WIDEST_FIELD 1000

static const char *const level_names[] = {
    [LEVEL_DEBUG] = "DEBUG",     [LEVEL_INFO] = "INFO",   [LEVEL_NOTICE] = "NOTICE",
    [LEVEL_WARNING] = "WARNING", [LEVEL_ERROR] = "ERROR", [LEVEL_LOG] = "LOG",
    [LEVEL_FATAL] = "FATAL",
};

/* JSON has escapes of its own for ASCII's control characters. */
static void
append_escaped(struct buf *out, const char *text, bool for_json)
{
    for (const uint8_t *next = (const uint8_t *)text; *next;) {
        bool plain = *next < 0x7F && (*next >= ' ' || for_json);
        size_t len = plain ? 1 : utf8_length(next);

        if (len > 0)
            buf_append(out, next, len);
        else if (*next == '\n' || *next == '\r' || *next == '\t')
            buf_printf(out, "\\%c", "tn..r"[*next - '\t']);
        else
            buf_printf(out, "\\x%02x", *next);
        next += MAX(len, 1);
    }
}

static void
append_time(struct buf *out, usec_t time, const char *format)
{
    time_t seconds = time / SECOND;
    struct tm local = {0};
    char text[64];

    localtime_r(&seconds, &local);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    buf_append(out, text, strftime(text, sizeof text, format, &local));
#pragma GCC diagnostic pop
}

static void
append_milliseconds(struct buf *out, usec_t time)
{
    buf_printf(out, ".%03d", (int)(time % SECOND / MSEC));
}

static void
expand(struct buf *out, char escape, const struct log_record *record)
{
    const char *const *texts = record->texts;

    switch (escape) {
    case 't':
    case 'm':
        append_time(out, record->time, "%Y-%m-%d %H:%M:%S");
        if (escape == 'm')
            append_milliseconds(out, record->time);
        break;
    case 'a':
        append_escaped(
            out, texts[*texts[LOG_TEXT_APPLICATION] ? LOG_TEXT_APPLICATION : LOG_TEXT_PROCESS],
            false);
        break;
    case 'P':
        append_escaped(out, texts[LOG_TEXT_PROCESS], false);
        break;
    case 'u':
        append_escaped(out, texts[LOG_TEXT_USER], false);
        break;
    case 'd':
        append_escaped(out, texts[LOG_TEXT_DATABASE], false);
        break;
    case 'p':
        buf_printf(out, "%d", record->pid);
        break;
    case 'l':
        buf_printf(out, "%" PRIu64, record->number);
        break;
    case '%':
        buf_printf(out, "%%");
        break;
    default: /* as in PostgreSQL, an unknown escape gives nothing */
        break;
    }
}

static void
append_prefix(struct buf *out, const char *prefix, const struct log_record *record)
{
    while (*prefix) {
        struct buf field = {0};
        char *escape;

        if (*prefix != '%') {
            buf_append(out, prefix++, 1);
            continue;
        }

        long width = strtol(prefix + 1, &escape, 10);
        if (!*escape)
            return;
        expand(&field, *escape, record);
        buf_printf(out, "%*s", (int)MAX(-WIDEST_FIELD, MIN(width, WIDEST_FIELD)), buf_text(&field));
        buf_free(&field);
        prefix = escape + 1;
    }
}

static void
append_line(struct buf *out, const struct config *config, const struct log_record *record,
            const char *label, enum log_text text)
{
    if (text != LOG_TEXT_MESSAGE && !record->texts[text][0])
        return;
    append_prefix(out, config->log_line_prefix, record);
    buf_printf(out, "%s:  ", label);
    append_escaped(out, record->texts[text], false);
    buf_append(out, "\n", 1);
}

static void
set_text(json_t *object, const char *key, const char *text)
{
    struct buf valid = {0};

    if (!text[0])
        return;
    append_escaped(&valid, text, true);
    json_object_set_new(object, key, json_string(buf_text(&valid)));
    buf_free(&valid);
}

static int
append_json_piece(const char *bytes, size_t len, void *out)
{
    buf_append(out, bytes, len);
    return 0;
}

static void
append_json(struct buf *out, const struct log_record *record)
{
    json_t *object = json_object();
    struct buf time = {0};

    append_time(&time, record->time, "%Y-%m-%dT%H:%M:%S");
    append_milliseconds(&time, record->time);
    append_time(&time, record->time, "%z");
    set_text(object, "time", buf_text(&time));
    set_text(object, "level", level_names[record->level]);
    set_text(object, "process", record->texts[LOG_TEXT_PROCESS]);
    json_object_set_new(object, "pid", json_integer(record->pid));
    set_text(object, "user", record->texts[LOG_TEXT_USER]);
    set_text(object, "database", record->texts[LOG_TEXT_DATABASE]);
    set_text(object, "application", record->texts[LOG_TEXT_APPLICATION]);
    set_text(object, "message", record->texts[LOG_TEXT_MESSAGE]);
    set_text(object, "detail", record->texts[LOG_TEXT_DETAIL]);
    set_text(object, "hint", record->texts[LOG_TEXT_HINT]);
    json_dump_callback(object, append_json_piece, out, JSON_COMPACT);
    buf_append(out, "\n", 1);
    json_decref(object);
    buf_free(&time);
}

void
log_record_format(const struct log_record *record, const struct config *config, struct buf *out)
{
    struct log_record shown = *record;

    if (config->log_error_verbosity == VERBOSITY_TERSE)
        shown.texts[LOG_TEXT_DETAIL] = shown.texts[LOG_TEXT_HINT] = "";
    if (config->log_format == FORMAT_JSON) {
        append_json(out, &shown);
        return;
    }
    append_line(out, config, &shown, level_names[shown.level], LOG_TEXT_MESSAGE);
    append_line(out, config, &shown, "DETAIL", LOG_TEXT_DETAIL);
    append_line(out, config, &shown, "HINT", LOG_TEXT_HINT);
}
