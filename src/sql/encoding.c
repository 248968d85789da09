/* encoding.c - which client encodings hide ASCII bytes inside their characters */
#include <string.h>

#include "sql/scan.h"

uint8_t
sql_encoding(const char *client_encoding)
{
    static const char *const sjis[] = {"sjis",       "shiftjis",     "mskanji",
                                       "windows932", "shiftjis2004", "win932"};
    static const char *const pairs[] = {"big5",       "win950",  "windows950", "gbk",
                                        "win936",     "gb18030", "uhc",        "win949",
                                        "windows936", "johab",   "windows949"};
    char name[NAME_SIZE];
    size_t len = 0;

    if (client_encoding && strcmp(client_encoding, "UTF8") == 0) /* nearly every login */
        return ENCODING_SAFE;
    /* Like the server, heed only letters and digits. */
    for (const char *c = client_encoding; c && *c && len < sizeof name - 1; c++)
        if (is_letter(*c) || is_digit(*c))
            name[len++] = to_lower(*c);
    name[len] = '\0';
    for (size_t i = 0; i < ARRAY_LEN(sjis); i++)
        if (strcmp(name, sjis[i]) == 0)
            return ENCODING_SJIS;
    for (size_t i = 0; i < ARRAY_LEN(pairs); i++)
        if (strcmp(name, pairs[i]) == 0)
            return ENCODING_PAIRS;
    return ENCODING_SAFE;
}
