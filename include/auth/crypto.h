/* crypto.h - OpenSSL's primitives as the login methods use them. A failure of OpenSSL aborts. */
#pragma once

#include "base/buf.h"

#define KEY_SIZE 32      /* of SHA-256 */
#define MD5_TEXT_SIZE 36 /* "md5", 32 digits and a NUL */

void crypto_random(void *bytes, size_t len);
void crypto_sha256(const void *bytes, size_t len, uint8_t out[KEY_SIZE]);
void crypto_hmac(const void *key, size_t key_len, const void *bytes, size_t len,
                 uint8_t out[KEY_SIZE]);
/* "md5" and the hexadecimal digest of text followed by salt. */
void crypto_md5(const char *text, const void *salt, size_t salt_len, char out[MD5_TEXT_SIZE]);
/* Takes the same time wherever the texts differ. */
bool crypto_same_text(const char *a, const char *b);

void base64_put(struct buf *out, const void *bytes, size_t len);
/* Returns the size, or -1 if the text is not base64 or would not fit. */
int base64_read(const char *text, size_t len, uint8_t *out, size_t size);

/* Pgpool-II's scheme: AES-256-CBC under a passphrase, in base64. */
void aes_encrypt(const char *passphrase, const char *plain, struct buf *out);
MUST_CHECK bool aes_decrypt(const char *passphrase, const char *text, char *plain, size_t size);

/* Overwrites all that the buffer has held, and frees it. */
void buf_wipe(struct buf *b);
