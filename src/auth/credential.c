/* credential.c - the stored forms of a password */
#include "auth/credential.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#define VERIFIER_PREFIX "SCRAM-SHA-256$"

bool
credential_plain(struct credential *c, const char *password)
{
    *c = (struct credential){0};
    if (!password[0] || strlen(password) >= sizeof c->text)
        return false;
    c->kind = CREDENTIAL_PLAIN;
    return copy_text(c->text, sizeof c->text, password);
}

/* Decodes up to the separator, and steps past that. */
static int
take_base64(const char **text, char separator, uint8_t *out, size_t size)
{
    const char *start = *text, *end = strchr(start, separator);

    if (!end)
        return -1;
    *text = end + (separator != '\0');
    return base64_read(start, (size_t)(end - start), out, size);
}

static bool
read_verifier(const char *text, struct scram_keys *keys)
{
    size_t digits = strspn(text, "0123456789");

    if (digits == 0 || digits > 9 || text[digits] != ':')
        return false;
    keys->salt.iterations = (uint32_t)strtoul(text, NULL, 10);
    text += digits + 1;

    int len = take_base64(&text, '$', keys->salt.bytes, SALT_LIMIT);
    keys->salt.len = (uint32_t)MAX(len, 0);
    return len > 0 && keys->salt.iterations > 0 &&
           take_base64(&text, ':', keys->stored, KEY_SIZE) == KEY_SIZE &&
           take_base64(&text, '\0', keys->server, KEY_SIZE) == KEY_SIZE;
}

bool
credential_hashed(struct credential *c, const char *text)
{
    *c = (struct credential){0};
    if (strlen(text) == MD5_TEXT_SIZE - 1 && strncmp(text, "md5", 3) == 0 &&
        !text[3 + strspn(text + 3, "0123456789abcdef")]) {
        c->kind = CREDENTIAL_MD5;
        copy_text(c->text, sizeof c->text, text);
    } else if (strncmp(text, VERIFIER_PREFIX, strlen(VERIFIER_PREFIX)) == 0 &&
               read_verifier(text + strlen(VERIFIER_PREFIX), &c->keys)) {
        c->kind = CREDENTIAL_SCRAM;
    }
    return c->kind != CREDENTIAL_NONE;
}

void
credential_put_verifier(const struct scram_keys *keys, struct buf *out)
{
    buf_printf(out, VERIFIER_PREFIX "%u:", keys->salt.iterations);
    base64_put(out, keys->salt.bytes, keys->salt.len);
    buf_printf(out, "$");
    base64_put(out, keys->stored, KEY_SIZE);
    buf_printf(out, ":");
    base64_put(out, keys->server, KEY_SIZE);
}

void
credential_fingerprint(const struct credential *c, uint8_t out[KEY_SIZE])
{
    uint8_t kind = (uint8_t)c->kind;

    if (c->kind == CREDENTIAL_SCRAM)
        crypto_hmac(&kind, 1, c->keys.stored, KEY_SIZE, out);
    else
        crypto_hmac(&kind, 1, c->text, strlen(c->text), out);
}

void
credential_wipe(struct credential *c)
{
    explicit_bzero(c, sizeof *c);
}

enum proof
credential_check(const struct credential *c, const char *user, const char *password)
{
    struct scram_keys keys = {.salt = c->keys.salt};
    char digest[MD5_TEXT_SIZE];
    bool good = false;

    if (c->kind == CREDENTIAL_PLAIN) {
        good = crypto_same_text(c->text, password);
    } else if (c->kind == CREDENTIAL_MD5) {
        crypto_md5(password, user, strlen(user), digest);
        good = crypto_same_text(c->text, digest);
    } else if (c->kind == CREDENTIAL_SCRAM && keys.salt.iterations <= SCRAM_ITERATION_LIMIT) {
        if (!keys_derive(password, &keys))
            return PROOF_UNFINISHED;
        good = CRYPTO_memcmp(keys.stored, c->keys.stored, KEY_SIZE) == 0;
        OPENSSL_cleanse(&keys, sizeof keys);
    }
    return good ? PROOF_GOOD : PROOF_BAD;
}

bool
credential_md5_answer(const struct credential *c, const char *user, const uint8_t salt[4],
                      char out[MD5_TEXT_SIZE])
{
    char digest[MD5_TEXT_SIZE];

    if (c->kind == CREDENTIAL_PLAIN)
        crypto_md5(c->text, user, strlen(user), digest);
    else if (c->kind == CREDENTIAL_MD5)
        copy_text(digest, sizeof digest, c->text);
    else
        return false;
    crypto_md5(digest + 3, salt, 4, out);
    return true;
}
