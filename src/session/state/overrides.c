/* overrides.c - the proxy's settings as one session sees them: PGPOOL SHOW, SET and RESET */
#include "session/state/overrides.h"

#include "config/settings.h"

#define SQLSTATE_UNDEFINED_OBJECT "42704"
#define SQLSTATE_CANT_CHANGE "55P02"

static const struct override {
    const char *name;
    size_t value, given, size; /* the first two are offsets in struct overrides */
} overrides[] = {
#define X(type, name)                                                                              \
    {#name, offsetof(struct overrides, name), offsetof(struct overrides, has_##name), sizeof(type)},
    OVERRIDABLE_SETTINGS(X)
#undef X
};

/* Settings are parsed into, and formatted from, their field of a whole configuration. */
static struct config scratch;

static const struct override *
find_override(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(overrides); i++)
        if (strcmp(overrides[i].name, name) == 0)
            return &overrides[i];
    return NULL;
}

static const struct setting *
setting_of(const struct override *o)
{
    return setting_find(general_settings, o->name, strlen(o->name));
}

struct search {
    const struct overrides *values;
    const char *name;
    struct table *result; /* NULL only looks */
    bool exact, grouped;
};

/* ALL, one of Pgpool-II's groups, or a node's setting with no number after it. */
static bool
is_in_group(const char *group, const char *name)
{
    size_t len = strlen(group);

    if (strcmp(group, "all") == 0)
        return true;
    if (strncmp(name, group, len) != 0)
        return false;
    if (strcmp(group, "backend") == 0 || strcmp(group, "health_check") == 0)
        return name[len] == '_';
    return setting_find(node_settings, group, len) && name[len] >= '0' && name[len] <= '9';
}

static void
add_value(const struct search *search, const char *name, const char *general)
{
    const struct override *o = find_override(name);
    const char *own = (const char *)search->values;
    struct buf value = {0};

    if (o && own[o->given]) {
        memcpy((char *)&scratch + setting_of(o)->offset, own + o->value, o->size);
        setting_format(setting_of(o), &scratch, &value);
        general = buf_text(&value);
    }
    table_cell(search->result, "%s", general);
    buf_free(&value);
}

static void
visit(void *context, const char *name, const char *value, const char *description)
{
    struct search *search = context;
    bool exact = strcmp(name, search->name) == 0, grouped = is_in_group(search->name, name);

    if (!search->result) {
        search->exact |= exact;
        search->grouped |= grouped;
    } else if (exact) {
        add_value(search, name, value);
    } else if (grouped && !search->exact) {
        table_cell(search->result, "%s", name);
        add_value(search, name, value);
        table_cell(search->result, "%s", description);
    }
}

static bool
look_for(struct search *search, struct error *err)
{
    config_each(visit, search);
    return search->exact || search->grouped ||
           error_set(err, SQLSTATE_UNDEFINED_OBJECT, "pgproxy has no setting \"%s\"", search->name);
}

bool
overrides_show(const struct overrides *values, const char *name, bool execute, struct table *result,
               struct error *err)
{
    struct search search = {.values = values, .name = name};

    if (!look_for(&search, err))
        return false;
    table_columns(result, search.exact ? name : "item value description");
    search.result = result;
    if (execute)
        config_each(visit, &search);
    return true;
}

static bool
refuse(const struct overrides *values, const char *name, struct error *err)
{
    struct buf names = {0};

    if (!look_for(&(struct search){.values = values, .name = name}, err))
        return false;
    for (size_t i = 0; i < ARRAY_LEN(overrides); i++)
        buf_printf(&names, "%s%s", i ? ", " : "", overrides[i].name);
    error_set(err, SQLSTATE_CANT_CHANGE, "\"%s\" cannot be changed for one session", name);
    error_hint(err, "These can: %s.", buf_text(&names));
    buf_free(&names);
    return false;
}

bool
overrides_set(struct overrides *values, const char *name, const char *value, struct error *err)
{
    const struct override *o = find_override(name);
    char *own = (char *)values;

    if (!value && strcmp(name, "all") == 0) {
        *values = (struct overrides){0};
        return true;
    }
    if (!o)
        return refuse(values, name, err);
    /* Times and booleans need no arena. */
    if (value && !setting_parse(setting_of(o), value, &scratch, NULL, "", err)) {
        struct error cause = *err;

        return error_set(err, SQLSTATE_INVALID_PARAMETER_VALUE, "invalid value for \"%s\": %s",
                         name, cause.message);
    }
    memcpy(own + o->value, (char *)&scratch + setting_of(o)->offset, o->size);
    own[o->given] = (char)(value != NULL);
    return true;
}

void
overrides_save(const struct overrides *values, struct buf *out)
{
#define X(type, name)                                                                              \
    put_u8(out, values->has_##name);                                                               \
    put_u32(out, (uint32_t)((uint64_t)values->name >> 32));                                        \
    put_u32(out, (uint32_t)values->name);
    OVERRIDABLE_SETTINGS(X)
#undef X
}

void
overrides_load(struct overrides *values, struct reader *r)
{
    uint64_t high;

#define X(type, name)                                                                              \
    values->has_##name = read_u8(r);                                                               \
    high = read_u32(r);                                                                            \
    values->name = (type)(high << 32 | read_u32(r));
    OVERRIDABLE_SETTINGS(X)
#undef X
}
