/* credential.h - what is known of one password. It holds no pointer, and nothing prints it. */
#pragma once

#include "auth/crypto.h"

#define PASSWORD_SIZE 1024 /* with its NUL */
#define SALT_LIMIT 64
#define SCRAM_ITERATIONS 4096
#define SCRAM_ITERATION_LIMIT 1000000

struct scram_salt {
    uint32_t iterations, len;
    uint8_t bytes[SALT_LIMIT];
};

/* They belong to one salt. A verifier lacks the client's key until a proof has revealed it. */
struct scram_keys {
    struct scram_salt salt;
    uint8_t stored[KEY_SIZE], server[KEY_SIZE], client[KEY_SIZE];
    bool has_client;
};

enum credential_kind {
    CREDENTIAL_NONE,
    CREDENTIAL_PLAIN,
    CREDENTIAL_MD5,
    CREDENTIAL_SCRAM,
};

struct credential {
    enum credential_kind kind;
    char text[PASSWORD_SIZE]; /* the password, or "md5" and its digest with the user's name */
    struct scram_keys keys;
};

enum proof {
    PROOF_GOOD,
    PROOF_BAD,
    PROOF_UNFINISHED, /* a key is still being derived: repeat this call before any other */
};

/* False if the password is empty or too long. */
MUST_CHECK bool credential_plain(struct credential *c, const char *password);
/* Reads an md5 digest or a SCRAM verifier, as PostgreSQL stores them. */
MUST_CHECK bool credential_hashed(struct credential *c, const char *text);
void credential_put_verifier(const struct scram_keys *keys, struct buf *out);
/* Equal for credentials that log in alike. */
void credential_fingerprint(const struct credential *c, uint8_t out[KEY_SIZE]);
void credential_wipe(struct credential *c);

enum proof credential_check(const struct credential *c, const char *user, const char *password);
/* The answer to an md5 challenge. False if this kind cannot give one. */
MUST_CHECK bool credential_md5_answer(const struct credential *c, const char *user,
                                      const uint8_t salt[4], char out[MD5_TEXT_SIZE]);

/* Before forking: picks the seed of the made-up salts. */
void keys_init(void);
/* The salt that a user with no verifier is shown. It stays the same until a restart. */
void keys_made_up_salt(const char *user, struct scram_salt *salt);
bool keys_same_salt(const struct scram_salt *a, const struct scram_salt *b);
/*
 * Fills in the keys for keys->salt. One call does a fraction of a millisecond's work, and returns
 * false if more is needed. Progress and results are kept in a cache of 1,024 entries.
 */
MUST_CHECK bool keys_derive(const char *password, struct scram_keys *keys);
