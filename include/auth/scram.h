/*
 * scram.h - the texts of a SCRAM-SHA-256 exchange (RFC 5802, 7677), for both sides
 *
 * Inputs are C strings of at most SCRAM_TEXT_LIMIT bytes, and outputs are appended.
 */
#pragma once

#include "auth/credential.h"
#include "base/error.h"

#define SCRAM_PLAIN "SCRAM-SHA-256"
#define SCRAM_PLUS "SCRAM-SHA-256-PLUS"
#define SCRAM_TEXT_LIMIT 1024
#define BINDING_LIMIT 64

/* Start from zero, and set the binding on a TLS connection. */
struct scram {
    uint8_t binding[BINDING_LIMIT]; /* the digest of the server's certificate */
    size_t binding_len;
    struct buf channel;    /* what the client's c= must be */
    struct buf nonce;      /* the client's, and then the whole */
    struct buf transcript; /* what is signed */
    uint8_t signature[KEY_SIZE];
};

void scram_free(struct scram *s);
/* A printable nonce, for either side. */
void scram_nonce(char nonce[25]);

/* As the server. A wrong password is PROOF_BAD with an empty err->message. */
MUST_CHECK bool scram_serve_first(struct scram *s, const char *mechanism, const char *text,
                                  const struct scram_salt *salt, const char *nonce, struct buf *out,
                                  struct error *err);
/* On success, keys gains the client's key. */
enum proof scram_serve_final(struct scram *s, const char *text, struct scram_keys *keys,
                             struct buf *out, struct error *err);

/* As the client. Returns the mechanism. */
const char *scram_begin(struct scram *s, bool plus_offered, const char *nonce, struct buf *out);
MUST_CHECK bool scram_take_challenge(struct scram *s, const char *text, struct scram_salt *salt);
void scram_prove(struct scram *s, const struct scram_keys *keys, struct buf *out);
MUST_CHECK bool scram_server_is_genuine(const struct scram *s, const char *text);
