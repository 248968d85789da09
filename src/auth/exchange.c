/* exchange.c - asking a client for its password, and answering a server */
#include "auth/exchange.h"

#include <openssl/crypto.h>

void
put_auth_request(struct buf *out, enum auth_request code, const void *bytes, size_t len)
{
    size_t mark = put_begin(out, 'R');

    put_u32(out, code);
    buf_append(out, bytes, len);
    put_end(out, mark);
}

void
put_sasl_offer(struct buf *out, bool with_binding)
{
    static const char both[] = SCRAM_PLUS "\0" SCRAM_PLAIN "\0";
    size_t skip = with_binding ? 0 : sizeof SCRAM_PLUS;

    put_auth_request(out, ASK_SASL, both + skip, sizeof both - skip);
}

bool
sasl_is_offered(struct reader list, const char *mechanism)
{
    for (const char *name; *(name = read_string(&list, NULL));) {
        if (strcmp(name, mechanism) == 0)
            return true;
    }
    return false;
}

/* The rest of the message as a C string. */
static bool
read_scram_text(struct reader *r, char text[SCRAM_TEXT_LIMIT + 1])
{
    size_t len = r->left;

    if (r->bad || len > SCRAM_TEXT_LIMIT)
        return false;
    memcpy(text, r->next, len);
    text[len] = '\0';
    return strlen(text) == len;
}

const char *
password_in(const struct message *m)
{
    struct reader r = message_body(m);
    const char *text = read_string(&r, NULL);

    return read_finished(&r) ? text : NULL;
}

void
examiner_ask(struct examiner *e, enum auth_request method, struct buf *out)
{
    e->asked = method;
    if (method == ASK_MD5)
        crypto_random(e->salt, sizeof e->salt);
    if (method == ASK_SASL)
        put_sasl_offer(out, e->scram.binding_len > 0);
    else
        put_auth_request(out, method, e->salt, method == ASK_MD5 ? sizeof e->salt : 0);
}

static enum proof
violation(struct error *err, const char *what)
{
    error_set(err, SQLSTATE_PROTOCOL_VIOLATION, "%s", what);
    return PROOF_BAD;
}

static enum proof
examine_password(struct examiner *e, const char *text, const char *user, struct credential *secret)
{
    char expected[MD5_TEXT_SIZE];

    if (e->asked == ASK_MD5)
        return credential_md5_answer(secret, user, e->salt, expected) &&
                       crypto_same_text(text, expected)
                   ? PROOF_GOOD
                   : PROOF_BAD;

    enum proof proof = credential_check(secret, user, text);
    return proof == PROOF_GOOD && !credential_plain(secret, text) ? PROOF_BAD : proof;
}

static enum proof
examine_first(struct examiner *e, struct reader r, const char *user, struct credential *secret,
              struct buf *out, struct error *err)
{
    const char *mechanism = read_string(&r, NULL);
    char text[SCRAM_TEXT_LIMIT + 1], nonce[25];
    uint32_t len = read_u32(&r);
    struct buf reply = {0};

    if (len != r.left || !read_scram_text(&r, text))
        return violation(err, "malformed SASL initial response");
    if (secret->kind != CREDENTIAL_SCRAM)
        keys_made_up_salt(user, &secret->keys.salt);
    scram_nonce(nonce);

    bool good =
        scram_serve_first(&e->scram, mechanism, text, &secret->keys.salt, nonce, &reply, err);
    if (good)
        put_auth_request(out, ASK_SASL_CONTINUE, buf_head(&reply), buf_len(&reply));
    buf_free(&reply);
    return good ? PROOF_GOOD : PROOF_BAD;
}

static enum proof
examine_final(struct examiner *e, struct reader r, struct credential *secret, struct buf *out,
              struct error *err)
{
    bool usable = secret->kind == CREDENTIAL_PLAIN || secret->kind == CREDENTIAL_SCRAM;
    char text[SCRAM_TEXT_LIMIT + 1];
    struct buf reply = {0};

    if (!read_scram_text(&r, text))
        return violation(err, "malformed SASL response");
    if (secret->kind == CREDENTIAL_PLAIN && !keys_derive(secret->text, &secret->keys))
        return PROOF_UNFINISHED;

    bool good =
        scram_serve_final(&e->scram, text, &secret->keys, &reply, err) == PROOF_GOOD && usable;
    if (good)
        put_auth_request(out, ASK_SASL_FINAL, buf_head(&reply), buf_len(&reply));
    buf_free(&reply);
    return good ? PROOF_GOOD : PROOF_BAD;
}

enum proof
examiner_take(struct examiner *e, const struct message *m, const char *user,
              struct credential *secret, struct buf *out, struct error *err)
{
    enum proof proof;

    err->message[0] = '\0';
    if (m->type != 'p' || e->asked == ASK_NOTHING)
        return violation(err, "expected a password response");
    if (e->asked == ASK_SASL)
        proof = examine_first(e, message_body(m), user, secret, out, err);
    else if (e->asked == ASK_SASL_CONTINUE)
        proof = examine_final(e, message_body(m), secret, out, err);
    else if (password_in(m))
        proof = examine_password(e, password_in(m), user, secret);
    else
        proof = violation(err, "invalid password packet size");
    if (proof == PROOF_GOOD)
        e->asked = e->asked == ASK_SASL ? ASK_SASL_CONTINUE : ASK_NOTHING;
    return proof;
}

static enum proof
cannot(struct error *err, const char *what)
{
    error_set(err, SQLSTATE_INVALID_AUTHORIZATION, "%s", what);
    return PROOF_BAD;
}

static enum proof
lacking(struct error *err, const char *method, const struct credential *credential)
{
    static const char *const known[] = {
        [CREDENTIAL_NONE] = "no password",
        [CREDENTIAL_PLAIN] = "only the password",
        [CREDENTIAL_MD5] = "only an md5 digest",
        [CREDENTIAL_SCRAM] = "only a SCRAM verifier",
    };

    error_set(err, SQLSTATE_INVALID_AUTHORIZATION, "asks for %s, and the proxy has %s", method,
              known[credential->kind]);
    error_hint(err, "Give the proxy the password itself, in plain or AES form.");
    return PROOF_BAD;
}

static enum proof
answer_offer(struct candidate *c, struct reader list, const struct credential *credential,
             struct buf *out, struct error *err)
{
    bool plus = c->scram.binding_len > 0 && sasl_is_offered(list, SCRAM_PLUS);
    struct buf text = {0};
    char nonce[25];

    if (!plus && !sasl_is_offered(list, SCRAM_PLAIN))
        return cannot(err, "offers no SASL mechanism that the proxy has");
    if (credential->kind != CREDENTIAL_PLAIN && !credential->keys.has_client)
        return lacking(err, "SCRAM", credential);
    scram_nonce(nonce);

    size_t mark = put_begin(out, 'p');
    put_string(out, scram_begin(&c->scram, plus, nonce, &text));
    put_u32(out, (uint32_t)buf_len(&text));
    buf_append(out, buf_head(&text), buf_len(&text));
    put_end(out, mark);
    buf_free(&text);
    return PROOF_GOOD;
}

static enum proof
answer_salt(struct candidate *c, struct reader r, const struct credential *credential,
            struct buf *out, struct error *err)
{
    char text[SCRAM_TEXT_LIMIT + 1];
    struct buf reply = {0};

    if (!c->has_salt &&
        !(read_scram_text(&r, text) && scram_take_challenge(&c->scram, text, &c->keys.salt)))
        return cannot(err, "sent a malformed SCRAM challenge");
    c->has_salt = true;
    if (credential->kind != CREDENTIAL_PLAIN) {
        if (!keys_same_salt(&c->keys.salt, &credential->keys.salt)) {
            error_set(err, SQLSTATE_INVALID_PASSWORD, "has another SCRAM verifier than the proxy");
            error_hint(err, "A stored verifier must be a copy of the server's own.");
            return PROOF_BAD;
        }
        c->keys = credential->keys;
    } else if (c->keys.salt.iterations > SCRAM_ITERATION_LIMIT) {
        return cannot(err, "asks for more than a million SCRAM iterations");
    } else if (!keys_derive(credential->text, &c->keys)) {
        return PROOF_UNFINISHED;
    }
    scram_prove(&c->scram, &c->keys, &reply);

    size_t mark = put_begin(out, 'p');
    buf_append(out, buf_head(&reply), buf_len(&reply));
    put_end(out, mark);
    buf_free(&reply);
    return PROOF_GOOD;
}

static enum proof
answer(struct candidate *c, uint32_t code, struct reader r, const char *user,
       const struct credential *credential, struct buf *out, struct error *err)
{
    char text[SCRAM_TEXT_LIMIT + 1];

    switch (code) {
    case ASK_NOTHING:
        return PROOF_GOOD;
    case ASK_CLEAR_TEXT:
        if (credential->kind != CREDENTIAL_PLAIN)
            return lacking(err, "a clear-text password", credential);
        put_text(out, 'p', credential->text);
        return PROOF_GOOD;
    case ASK_MD5:
        if (r.left != 4)
            return cannot(err, "sent a malformed md5 challenge");
        if (!credential_md5_answer(credential, user, r.next, text))
            return lacking(err, "md5", credential);
        put_text(out, 'p', text);
        return PROOF_GOOD;
    case ASK_SASL:
        return answer_offer(c, r, credential, out, err);
    case ASK_SASL_CONTINUE:
        return answer_salt(c, r, credential, out, err);
    case ASK_SASL_FINAL:
        if (read_scram_text(&r, text) && scram_server_is_genuine(&c->scram, text))
            return PROOF_GOOD;
        return cannot(err, "did not prove that it knows the password");
    default:
        return cannot(err, "asks for a login method that the proxy lacks, such as GSSAPI");
    }
}

/* A server may not cut SCRAM short, nor begin again with a weaker method. */
static bool
may_follow(enum auth_request last, uint32_t code)
{
    if (last == ASK_SASL || last == ASK_SASL_CONTINUE)
        return code == (uint32_t)last + 1;
    if (last != ASK_NOTHING)
        return code == ASK_NOTHING;
    return code != ASK_SASL_CONTINUE && code != ASK_SASL_FINAL;
}

enum proof
candidate_take(struct candidate *c, const struct message *m, const char *user,
               const struct credential *credential, struct buf *out, struct error *err)
{
    struct reader r = message_body(m);
    uint32_t code = read_u32(&r);

    if (r.bad || !may_follow(c->last, code))
        return cannot(err, "sent an authentication request out of order");

    enum proof proof = answer(c, code, r, user, credential, out, err);
    if (proof == PROOF_GOOD)
        c->last = (enum auth_request)code;
    return proof;
}

void
candidate_free(struct candidate *c)
{
    scram_free(&c->scram);
    OPENSSL_cleanse(c, sizeof *c);
}
