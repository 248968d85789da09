/* keyring.c - facts about passwords, as entries of the login cache */
#include "auth/keyring.h"

#include "shared/logins.h"
#include "wire/message.h"

/* The cache's other keys start with the cluster's version, which never gets this far. */
#define KEY_PREFIX UINT32_MAX
#define LONG_AGO 1

struct subject {
    char kind;
    const struct database *database; /* NULL if the fact is about the user alone */
    const char *user;
    const struct credential *credential;
};

static void
put_key(struct buf *key, struct subject subject)
{
    put_u32(key, KEY_PREFIX);
    put_u8(key, (uint8_t)subject.kind);
    put_u8(key, subject.database ? subject.database->cluster_id : 0);
    put_string(key, subject.database ? subject.database->name : "");
    put_string(key, subject.user);
    if (subject.credential) {
        credential_fingerprint(subject.credential, buf_reserve(key, KEY_SIZE));
        buf_commit(key, KEY_SIZE);
    }
}

static void
store(struct subject subject, const void *bytes, size_t len, usec_t when)
{
    struct buf key = {0}, value = {0};

    put_key(&key, subject);
    buf_append(&value, bytes, len);
    logins_store(&key, &value, when);
    buf_free(&key);
    buf_wipe(&value);
}

/* Returns when it was stored, or 0. */
static usec_t
find(struct subject subject, usec_t oldest, void *bytes, size_t len)
{
    struct buf key = {0}, value = {0};

    put_key(&key, subject);

    usec_t stored_at = logins_find(&key, MAX(oldest, LONG_AGO + 1), &value);
    bool found = stored_at && buf_len(&value) == len;

    if (found)
        memcpy(bytes, buf_head(&value), len);
    buf_free(&key);
    buf_wipe(&value);
    return found ? stored_at : 0;
}

void
keyring_store_secret(const char *user, const struct credential *secret, usec_t when)
{
    store((struct subject){'S', NULL, user, NULL}, secret, sizeof *secret, when);
}

bool
keyring_find_secret(const char *user, usec_t oldest, struct credential *secret)
{
    oldest = logins_valid_since(NULL, user, oldest);
    return find((struct subject){'S', NULL, user, NULL}, oldest, secret, sizeof *secret);
}

void
keyring_doubt_secret(const char *user)
{
    store((struct subject){'S', NULL, user, NULL}, "", 1, LONG_AGO);
}

void
keyring_store_login(const struct database *database, const char *user,
                    const struct credential *credential, bool checked, usec_t when)
{
    store((struct subject){'L', database, user, credential}, &checked, sizeof checked, when);
    if (checked)
        store((struct subject){'K', database, user, NULL}, credential, sizeof *credential, when);
}

bool
keyring_find_login(const struct database *database, const char *user,
                   const struct credential *credential, usec_t oldest, bool *checked)
{
    oldest = logins_valid_since(database->name, user, oldest);
    return find((struct subject){'L', database, user, credential}, oldest, checked,
                sizeof *checked);
}

bool
keyring_find_latest(const struct database *database, const char *user, struct credential *out)
{
    return find((struct subject){'K', database, user, NULL}, 0, out, sizeof *out);
}

void
keyring_store_demand(const struct database *database, const char *user, usec_t when)
{
    store((struct subject){'D', database, user, NULL}, "", 1, when);
}

usec_t
keyring_latest_demand(const struct database *database, const char *user)
{
    usec_t oldest = logins_valid_since(database->name, user, 0);
    char nothing;

    return find((struct subject){'D', database, user, NULL}, oldest, &nothing, 1);
}

void
keyring_store_login_trigger(const struct database *database, bool present)
{
    store((struct subject){'T', database, "", NULL}, &present, sizeof present, clock_now());
}

bool
keyring_has_login_trigger(const struct database *database)
{
    bool present;

    return find((struct subject){'T', database, "", NULL}, 0, &present, sizeof present) && present;
}
