/* options.h - the lists of DefElem in the parser's tree */
#pragma once

#include "sql/tree.h"

/* The last of the options with this name, as the last one wins. */
static inline json_t *
find_option(json_t *options, const char *name)
{
    json_t *found = NULL;

    for (size_t i = 0; i < json_array_size(options); i++) {
        json_t *option = json_object_get(json_array_get(options, i), "DefElem");

        if (tree_text_is(option, "defname", name))
            found = option;
    }
    return found;
}

static inline json_t *
option_value(json_t *option, const char *type)
{
    return json_object_get(json_object_get(option, "arg"), type);
}
