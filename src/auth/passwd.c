/* passwd.c - lines of the form user:secret */
#include "auth/passwd.h"

#include <stdlib.h>

#include "config/lines.h"

struct passwd_entry {
    char user[NAME_SIZE];
    int line;
    bool plain;
    const char *text; /* decrypted, or as PostgreSQL stores it */
};

static bool
decode_plain(const char *text, struct credential *out, struct error *err)
{
    return credential_plain(out, text) ||
           error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "a password must have 1 to %d bytes",
                     PASSWORD_SIZE - 1);
}

static bool
decode_aes(const char *text, const struct passphrase_source *source, struct credential *out,
           struct error *err)
{
    const char *passphrase = source->get(source->context, err);

    *out = (struct credential){.kind = CREDENTIAL_PLAIN};
    if (!passphrase)
        return false;
    return (aes_decrypt(passphrase, text, out->text, sizeof out->text) && out->text[0]) ||
           error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
                     "the AES secret is damaged, or was made with another key");
}

bool
secret_decode(const char *text, const struct passphrase_source *passphrase, struct credential *out,
              struct error *err)
{
    const char *start = line_skip_space(text);
    char word[2 * PASSWORD_SIZE];
    size_t len = 0;

    if (starts_with(start, "TEXT"))
        return decode_plain(start + 4, out, err);
    if (!starts_with(start, "AES") && !starts_with(start, "md5") && !starts_with(start, "SCRAM-"))
        return decode_plain(text, out, err);
    for (; start[len] && !line_space(start + len) && len < sizeof word - 1; len++)
        word[len] = start[0] == 'm' ? (char)tolower((unsigned char)start[len]) : start[len];
    word[len] = '\0';

    bool alone = !*line_skip_space(start + len);
    if (alone && word[0] == 'A')
        return decode_aes(word + 3, passphrase, out, err);
    return (alone && credential_hashed(out, word)) ||
           error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
                     "the secret starts like an md5, AES or SCRAM one but is not; if it is the "
                     "password itself, put TEXT before it");
}

/* Copies up to an unescaped stop. Returns what follows that, or NULL if there is none. */
static const char *
unescape(const char *text, char stop, struct buf *out)
{
    for (; *text && *text != stop; text++) {
        text += text[0] == '\\' && text[1];
        buf_append(out, text, 1);
    }
    return *text ? text + 1 : NULL;
}

static bool
read_entry(const char *line, const struct passphrase_source *passphrase, struct arena *arena,
           struct passwd_entry *entry, struct error *err)
{
    struct buf user = {0}, secret = {0};
    const char *rest = unescape(line, ':', &user);
    struct credential credential = {0};
    bool good = false;

    if (rest)
        unescape(rest, '\0', &secret);
    if (!rest || buf_len(&user) == 0)
        error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "the line is not of the form user:secret");
    else if (!copy_text(entry->user, NAME_SIZE, buf_text(&user)) ||
             line_has_outer_space(entry->user))
        error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
                  "the user's name is too long, or has a space before the colon");
    else
        good = secret_decode(buf_text(&secret), passphrase, &credential, err);
    entry->plain = credential.kind == CREDENTIAL_PLAIN;
    if (good && entry->plain && line_has_outer_space(rest) && strcmp(credential.text, rest) == 0)
        good = error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
                         "the password starts or ends with a space; if it should, put TEXT first");
    buf_truncate(&secret, 0);
    if (credential.kind == CREDENTIAL_SCRAM)
        credential_put_verifier(&credential.keys, &secret);
    else
        buf_printf(&secret, "%s", credential.text);
    entry->text = arena_printf(arena, "%s", buf_text(&secret));
    credential_wipe(&credential);
    buf_wipe(&user);
    buf_wipe(&secret);
    return good;
}

static int
by_user(const void *a, const void *b)
{
    return strcmp(((const struct passwd_entry *)a)->user, ((const struct passwd_entry *)b)->user);
}

static int
by_user_and_line(const void *a, const void *b)
{
    int order = by_user(a, b);

    return order ? order
                 : ((const struct passwd_entry *)a)->line - ((const struct passwd_entry *)b)->line;
}

/* As in Pgpool-II, the first line for a user counts. */
static void
drop_repeats(struct passwd_file *passwd, const char *file, struct problems *problems)
{
    size_t kept = 0;

    qsort(passwd->entries, passwd->count, sizeof *passwd->entries, by_user_and_line);
    for (size_t i = 0; i < passwd->count; i++) {
        const struct passwd_entry *entry = &passwd->entries[i];

        if (kept > 0 && by_user(entry, &passwd->entries[kept - 1]) == 0)
            problem_warning(problems, (struct place){file, entry->line, 0},
                            "the line has no effect: line %d has the same user",
                            passwd->entries[kept - 1].line);
        else
            passwd->entries[kept++] = *entry;
    }
    passwd->count = kept;
}

void
passwd_parse(struct passwd_file *passwd, char *text, const char *file,
             const struct passphrase_source *passphrase, struct arena *arena,
             struct problems *problems)
{
    struct buf entries = {0};
    int number = 0;

    for (const char *line; (line = line_next(&text, &number));) {
        struct passwd_entry entry = {.line = number};
        struct error err;

        line = line_skip_space(line);
        if (!*line || *line == '#')
            continue;
        if (read_entry(line, passphrase, arena, &entry, &err))
            buf_append(&entries, &entry, sizeof entry);
        else
            problem_error(problems, (struct place){file, number, 0}, "%s", err.message);
    }
    passwd->count = buf_len(&entries) / sizeof *passwd->entries;
    passwd->entries = arena_alloc(arena, buf_len(&entries));
    memcpy(passwd->entries, buf_text(&entries), buf_len(&entries));
    buf_free(&entries);
    drop_repeats(passwd, file, problems);
}

bool
passwd_find(const struct passwd_file *passwd, const char *user, struct credential *out)
{
    struct passwd_entry wanted;

    if (passwd->count == 0 || !copy_text(wanted.user, sizeof wanted.user, user))
        return false;

    const struct passwd_entry *entry =
        bsearch(&wanted, passwd->entries, passwd->count, sizeof wanted, by_user);
    return entry && (entry->plain ? credential_plain(out, entry->text)
                                  : credential_hashed(out, entry->text));
}

static void
put_line(struct buf *out, const char *user, const char *secret)
{
    for (const char *p = user; *p; p++)
        buf_printf(out, "%s%c", strchr("\\:# ", *p) ? "\\" : "", *p);
    buf_printf(out, ":");
    for (const char *p = secret; *p; p++)
        buf_printf(out, "%s%c", *p == '\\' ? "\\" : "", *p);
    buf_printf(out, "\n");
}

void
passwd_rewrite(char *text, const char *user, const char *secret, struct buf *out)
{
    bool written = false;
    int number = 0;

    for (const char *line; (line = line_next(&text, &number));) {
        const char *start = line_skip_space(line);
        struct buf name = {0};
        bool theirs =
            *start != '#' && unescape(start, ':', &name) && strcmp(buf_text(&name), user) == 0;

        if (!theirs)
            buf_printf(out, "%s\n", line);
        else if (!written)
            put_line(out, user, secret);
        written |= theirs;
        buf_free(&name);
    }
    if (!written)
        put_line(out, user, secret);
}
