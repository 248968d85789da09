/* crypto.c - digests, base64 and AES, by OpenSSL */
#include "auth/crypto.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>

#define BASE64_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
#define AES_TEXT_LIMIT 2048

static void
must(int succeeded)
{
    if (!succeeded)
        abort();
}

/* Finding an algorithm by name costs more than running it on a short text. */
static const EVP_MD *
sha256(void)
{
    static EVP_MD *found;

    if (!found)
        found = EVP_MD_fetch(NULL, "SHA256", NULL);
    return found;
}

void
crypto_random(void *bytes, size_t len)
{
    must(RAND_bytes(bytes, (int)len) == 1);
}

void
crypto_sha256(const void *bytes, size_t len, uint8_t out[KEY_SIZE])
{
    must(EVP_Digest(bytes, len, out, NULL, sha256(), NULL));
}

void
crypto_hmac(const void *key, size_t key_len, const void *bytes, size_t len, uint8_t out[KEY_SIZE])
{
    static EVP_MAC_CTX *context;
    size_t size;

    if (!context) {
        EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
        OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string("digest", "SHA256", 6), OSSL_PARAM_END};

        must(mac && (context = EVP_MAC_CTX_new(mac)) && EVP_MAC_CTX_set_params(context, digest));
        EVP_MAC_free(mac);
    }
    must(EVP_MAC_init(context, key, key_len, NULL) && EVP_MAC_update(context, bytes, len) &&
         EVP_MAC_final(context, out, &size, KEY_SIZE));
}

void
crypto_md5(const char *text, const void *salt, size_t salt_len, char out[MD5_TEXT_SIZE])
{
    uint8_t digest[16];
    struct buf input = {0};

    buf_append(&input, text, strlen(text));
    buf_append(&input, salt, salt_len);
    /* Where policy forbids MD5, the result matches nothing. */
    if (!EVP_Digest(buf_head(&input), buf_len(&input), digest, NULL, EVP_md5(), NULL)) {
        ERR_clear_error();
        crypto_random(digest, sizeof digest);
    }
    buf_wipe(&input);
    copy_text(out, MD5_TEXT_SIZE, "md5");
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(out + 3 + 2 * i, 3, "%02x", digest[i]);
}

bool
crypto_same_text(const char *a, const char *b)
{
    uint8_t first[KEY_SIZE], second[KEY_SIZE];

    crypto_sha256(a, strlen(a), first);
    crypto_sha256(b, strlen(b), second);
    return CRYPTO_memcmp(first, second, KEY_SIZE) == 0;
}

void
base64_put(struct buf *out, const void *bytes, size_t len)
{
    buf_commit(out, (size_t)EVP_EncodeBlock(buf_reserve(out, len / 3 * 4 + 5), bytes, (int)len));
}

int
base64_read(const char *text, size_t len, uint8_t *out, size_t size)
{
    size_t padding = 0, used = 0;

    while (padding < 2 && padding < len && text[len - 1 - padding] == '=')
        padding++;
    if (len % 4 != 0 || len / 4 * 3 - padding > size)
        return -1;
    for (size_t i = 0; i < len - padding; i++) {
        if (!text[i] || !strchr(BASE64_LETTERS, text[i]))
            return -1;
    }
    for (size_t at = 0; at < len; at += 4) {
        size_t count = at + 4 < len ? 3 : 3 - padding;
        uint8_t group[3];

        must(EVP_DecodeBlock(group, (const uint8_t *)text + at, 4) == 3);
        memcpy(out + used, group, count);
        used += count;
    }
    return (int)used;
}

static bool
aes_run(const char *passphrase, bool encrypt, const void *bytes, size_t len, struct buf *out)
{
    uint8_t key[EVP_MAX_KEY_LENGTH], iv[EVP_MAX_IV_LENGTH];
    uint8_t *room = buf_reserve(out, len + EVP_MAX_BLOCK_LENGTH);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int most = 0, rest = 0;

    must(cipher && EVP_BytesToKey(EVP_aes_256_cbc(), EVP_sha1(), NULL, (const uint8_t *)passphrase,
                                  (int)strlen(passphrase), 1, key, iv));

    bool done = EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key, iv, encrypt) &&
                EVP_CipherUpdate(cipher, room, &most, bytes, (int)len) &&
                EVP_CipherFinal_ex(cipher, room + most, &rest);

    buf_commit(out, (size_t)most + (size_t)rest);
    EVP_CIPHER_CTX_free(cipher);
    OPENSSL_cleanse(key, sizeof key);
    ERR_clear_error();
    return done;
}

void
aes_encrypt(const char *passphrase, const char *plain, struct buf *out)
{
    struct buf sealed = {0};

    must(aes_run(passphrase, true, plain, strlen(plain), &sealed));
    base64_put(out, buf_head(&sealed), buf_len(&sealed));
    buf_free(&sealed);
}

bool
aes_decrypt(const char *passphrase, const char *text, char *plain, size_t size)
{
    uint8_t sealed[AES_TEXT_LIMIT];
    int len = base64_read(text, strlen(text), sealed, sizeof sealed);
    struct buf opened = {0};
    bool done = len > 0 && aes_run(passphrase, false, sealed, (size_t)len, &opened) &&
                strlen(buf_text(&opened)) == buf_len(&opened) &&
                copy_text(plain, size, buf_text(&opened));

    buf_wipe(&opened);
    return done;
}

void
buf_wipe(struct buf *b)
{
    if (b->data)
        explicit_bzero(b->data, b->capacity);
    buf_free(b);
}
