/* scram.c - both sides of SCRAM-SHA-256, with tls-server-end-point binding */
#include "auth/scram.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#define BOUND_HEADER "p=tls-server-end-point,,"
#define NONCE_BYTES 18

struct value {
    const char *text;
    size_t len;
};

/* Reads "name=value" and the comma after it, if there is one. */
static bool
take(const char **cursor, char name, struct value *value)
{
    const char *p = *cursor;

    if (p[0] != name || p[1] != '=')
        return false;
    *value = (struct value){p + 2, strcspn(p + 2, ",")};
    p += 2 + value->len;
    *cursor = p + (*p == ',');
    return true;
}

static bool
equals(struct value value, const struct buf *expected)
{
    return value.len == buf_len(expected) &&
           CRYPTO_memcmp(value.text, buf_head(expected), value.len) == 0;
}

static bool
is_nonce(struct value value)
{
    for (size_t i = 0; i < value.len; i++) {
        if (value.text[i] <= ' ' || value.text[i] > '~')
            return false;
    }
    return value.len > 0;
}

static void
set_channel(struct scram *s, const char *header)
{
    struct buf plain = {0};

    buf_append(&plain, header, strlen(header));
    if (header[0] == 'p')
        buf_append(&plain, s->binding, s->binding_len);
    base64_put(&s->channel, buf_head(&plain), buf_len(&plain));
    buf_free(&plain);
}

/* Turns the client's key into its proof, or back, and notes what the server must sign. */
static void
sign(struct scram *s, const struct scram_keys *keys, uint8_t key_or_proof[KEY_SIZE])
{
    uint8_t mask[KEY_SIZE];

    crypto_hmac(keys->stored, KEY_SIZE, buf_head(&s->transcript), buf_len(&s->transcript), mask);
    crypto_hmac(keys->server, KEY_SIZE, buf_head(&s->transcript), buf_len(&s->transcript),
                s->signature);
    for (int i = 0; i < KEY_SIZE; i++)
        key_or_proof[i] ^= mask[i];
}

void
scram_free(struct scram *s)
{
    buf_free(&s->channel);
    buf_free(&s->nonce);
    buf_free(&s->transcript);
}

void
scram_nonce(char nonce[25])
{
    uint8_t bytes[NONCE_BYTES];
    struct buf text = {0};

    crypto_random(bytes, sizeof bytes);
    base64_put(&text, bytes, sizeof bytes);
    copy_text(nonce, 25, buf_text(&text));
    buf_free(&text);
}

static bool
malformed(struct error *err, const char *detail)
{
    error_set(err, SQLSTATE_PROTOCOL_VIOLATION, "malformed SCRAM message");
    error_detail(err, "%s", detail);
    return false;
}

/* Checks the GS2 header of the client's first message against the mechanism and the binding. */
static const char *
accept_header(const struct scram *s, const char *mechanism, const char *text, struct error *err)
{
    bool plus = s->binding_len > 0 && strcmp(mechanism, SCRAM_PLUS) == 0;
    const char *header = plus ? BOUND_HEADER : text[0] == 'y' ? "y,," : "n,,";

    if (!plus && strcmp(mechanism, SCRAM_PLAIN) != 0) {
        error_set(err, SQLSTATE_PROTOCOL_VIOLATION,
                  "client selected an invalid SASL authentication mechanism");
    } else if (strncmp(text, header, strlen(header)) != 0) {
        malformed(err, "The channel binding flag does not suit the mechanism, or an authorization "
                       "identity was given.");
    } else if (header[0] == 'y' && s->binding_len > 0) {
        error_set(err, SQLSTATE_INVALID_AUTHORIZATION, "SCRAM channel binding negotiation error");
        error_detail(err, "Channel binding was offered, but the client did not see the offer.");
    } else {
        return header;
    }
    return NULL;
}

bool
scram_serve_first(struct scram *s, const char *mechanism, const char *text,
                  const struct scram_salt *salt, const char *nonce, struct buf *out,
                  struct error *err)
{
    const char *header = accept_header(s, mechanism, text, err);
    struct value user, theirs;

    if (!header)
        return false;

    const char *bare = text + strlen(header), *cursor = bare;
    /* The user is the startup packet's, whatever is said here. */
    if (!take(&cursor, 'n', &user) || !take(&cursor, 'r', &theirs) || !is_nonce(theirs))
        return malformed(err, "A user name and a nonce were expected.");
    set_channel(s, header);
    buf_printf(&s->nonce, "%.*s%s", (int)theirs.len, theirs.text, nonce);

    size_t start = buf_len(out);
    buf_printf(out, "r=%s,s=", buf_text(&s->nonce));
    base64_put(out, salt->bytes, salt->len);
    buf_printf(out, ",i=%u", salt->iterations);
    buf_printf(&s->transcript, "%s,%s,", bare, buf_text(out) + start);
    return true;
}

static bool
read_final(struct scram *s, const char *text, uint8_t proof[KEY_SIZE], struct error *err)
{
    const char *cursor = text, *last = strrchr(text, ',');
    struct value channel, nonce;

    if (!take(&cursor, 'c', &channel) || !take(&cursor, 'r', &nonce) || !last ||
        strncmp(last, ",p=", 3) != 0 ||
        base64_read(last + 3, strlen(last + 3), proof, KEY_SIZE) != KEY_SIZE)
        return malformed(err, "A channel binding, a nonce and a proof were expected.");
    if (!equals(channel, &s->channel))
        return error_set(err, SQLSTATE_INVALID_AUTHORIZATION, "SCRAM channel binding check failed");
    if (!equals(nonce, &s->nonce))
        return malformed(err, "The nonce does not match.");
    buf_append(&s->transcript, text, (size_t)(last - text));
    return true;
}

enum proof
scram_serve_final(struct scram *s, const char *text, struct scram_keys *keys, struct buf *out,
                  struct error *err)
{
    uint8_t key[KEY_SIZE] = {0}, digest[KEY_SIZE];

    err->message[0] = '\0';
    if (!read_final(s, text, key, err))
        return PROOF_BAD;
    sign(s, keys, key);
    crypto_sha256(key, KEY_SIZE, digest);
    if (CRYPTO_memcmp(digest, keys->stored, KEY_SIZE) != 0)
        return PROOF_BAD;
    memcpy(keys->client, key, KEY_SIZE);
    keys->has_client = true;
    OPENSSL_cleanse(key, sizeof key);
    buf_printf(out, "v=");
    base64_put(out, s->signature, KEY_SIZE);
    return PROOF_GOOD;
}

const char *
scram_begin(struct scram *s, bool plus_offered, const char *nonce, struct buf *out)
{
    const char *header = s->binding_len == 0 ? "n,," : plus_offered ? BOUND_HEADER : "y,,";

    set_channel(s, header);
    buf_printf(&s->nonce, "%s", nonce);
    buf_printf(&s->transcript, "n=,r=%s", nonce);
    buf_printf(out, "%s%s", header, buf_text(&s->transcript));
    return header[0] == 'p' ? SCRAM_PLUS : SCRAM_PLAIN;
}

bool
scram_take_challenge(struct scram *s, const char *text, struct scram_salt *salt)
{
    const char *cursor = text;
    struct value nonce, encoded, count;

    if (!take(&cursor, 'r', &nonce) || !take(&cursor, 's', &encoded) ||
        !take(&cursor, 'i', &count) || !is_nonce(nonce) || nonce.len <= buf_len(&s->nonce) ||
        !equals((struct value){nonce.text, buf_len(&s->nonce)}, &s->nonce) || count.len > 9 ||
        strspn(count.text, "0123456789") != count.len)
        return false;

    int len = base64_read(encoded.text, encoded.len, salt->bytes, SALT_LIMIT);
    salt->len = (uint32_t)MAX(len, 0);
    salt->iterations = (uint32_t)strtoul(count.text, NULL, 10);
    buf_truncate(&s->nonce, 0);
    buf_append(&s->nonce, nonce.text, nonce.len);
    buf_printf(&s->transcript, ",%s,", text);
    return len > 0 && salt->iterations > 0;
}

void
scram_prove(struct scram *s, const struct scram_keys *keys, struct buf *out)
{
    size_t start = buf_len(out);
    uint8_t proof[KEY_SIZE];

    buf_printf(out, "c=%s,r=%s", buf_text(&s->channel), buf_text(&s->nonce));
    buf_printf(&s->transcript, "%s", buf_text(out) + start);
    memcpy(proof, keys->client, KEY_SIZE);
    sign(s, keys, proof);
    buf_printf(out, ",p=");
    base64_put(out, proof, KEY_SIZE);
}

bool
scram_server_is_genuine(const struct scram *s, const char *text)
{
    uint8_t signature[KEY_SIZE];
    struct value value;

    return take(&text, 'v', &value) &&
           base64_read(value.text, value.len, signature, KEY_SIZE) == KEY_SIZE &&
           CRYPTO_memcmp(signature, s->signature, KEY_SIZE) == 0;
}
