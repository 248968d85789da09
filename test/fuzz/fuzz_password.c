/*
 * fuzz_password.c - libFuzzer target for both sides of SCRAM, md5 and clear-text logins
 *
 * The proxy's client side logs in to its server side, and the input alters the messages on their
 * way. Its first line has a digit each for the method, the form of the stored secret, channel
 * binding and whether the password is wrong. Then there is a line for each message in turn: empty,
 * or two bytes for an offset and a length in the body, and the bytes to put there.
 *
 * A wrong password must never pass, and a right one must if nothing was altered.
 */
#include "auth/exchange.h"
#include "fuzz.h"

#define USER "alice"
#define PASSWORD "secret"
#define MAX_ROUNDS 100 /* of key derivation, so that a huge iteration count is given up */

struct login {
    struct auth_challenger challenger;
    struct auth_responder responder;
    struct credential stored, offered;
    struct buf to_client, to_server;
    const uint8_t *edits;
    size_t edits_left;
    bool altered;
};

static struct credential forms[4];

/* Takes the next message off the queue, into a block of its exact size. */
static struct message
intercept(struct login *l, struct buf *queue)
{
    struct message m;
    struct buf edited = {0};
    size_t len, at = 0, cut = 0;
    const uint8_t *edit = fuzz_part(&l->edits, &l->edits_left, '\n', &len);

    assert(message_peek(queue, &m) == FRAME_WHOLE);
    buf_consume(queue, m.size);

    struct reader body = message_body(&m);
    size_t mark = put_begin(&edited, m.type);
    if (len >= 2) {
        at = MIN((size_t)(uint8_t)(edit[0] - '0'), body.left);
        cut = MIN((size_t)(uint8_t)(edit[1] - '0'), body.left - at);
        l->altered = true;
    }
    buf_append(&edited, body.next, at);
    if (len >= 2)
        buf_append(&edited, edit + 2, len - 2);
    buf_append(&edited, body.next + at + cut, body.left - at - cut);
    put_end(&edited, mark);
    len = buf_len(&edited);
    message_frame(memcpy(xmalloc(len), buf_head(&edited), len), len, &m);
    buf_free(&edited);
    return m;
}

static bool
deliver(struct login *l, struct buf *queue)
{
    struct message m = intercept(l, queue);
    enum proof proof = PROOF_UNFINISHED;
    struct error err;

    for (int round = 0; proof == PROOF_UNFINISHED && round < MAX_ROUNDS; round++)
        proof =
            queue == &l->to_client
                ? auth_responder_take(&l->responder, &m, USER, &l->offered, &l->to_server, &err)
                : auth_challenger_take(&l->challenger, &m, USER, &l->stored, &l->to_client, &err);
    free((void *)m.bytes);
    return proof == PROOF_GOOD;
}

int
LLVMFuzzerInitialize(int *argc, char ***argv)
{
    char digest[MD5_TEXT_SIZE];

    (void)argc;
    (void)argv;
    keys_init();
    crypto_md5(PASSWORD, USER, strlen(USER), digest);
    assert(credential_plain(&forms[CREDENTIAL_PLAIN], PASSWORD));
    assert(credential_hashed(&forms[CREDENTIAL_MD5], digest));
    forms[CREDENTIAL_SCRAM] = (struct credential){CREDENTIAL_SCRAM, .keys.salt = {2, 4, "salt"}};
    while (!keys_derive(PASSWORD, &forms[CREDENTIAL_SCRAM].keys))
        continue;
    return 0;
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum auth_request methods[] = {ASK_SASL, ASK_MD5, ASK_CLEAR_TEXT};
    size_t len;
    const uint8_t *choice = fuzz_part(&data, &size, '\n', &len);

    if (len < 4)
        return 0;

    enum auth_request method = methods[choice[0] % 3];
    struct login l = {.stored = forms[choice[1] % 4], .edits = data, .edits_left = size};
    bool wrong = choice[3] % 2, good = true;
    bool usable = l.stored.kind != CREDENTIAL_NONE &&
                  (method != ASK_SASL || l.stored.kind != CREDENTIAL_MD5) &&
                  (method != ASK_MD5 || l.stored.kind != CREDENTIAL_SCRAM);

    l.challenger.scram.binding_len = choice[2] & 1 ? KEY_SIZE : 0;
    l.responder.scram.binding_len = choice[2] & 2 ? KEY_SIZE : 0;
    assert(credential_plain(&l.offered, wrong ? "another" : PASSWORD));
    auth_challenger_ask(&l.challenger, method, &l.to_client);
    while (good && buf_len(&l.to_client) + buf_len(&l.to_server) > 0)
        good = deliver(&l, buf_len(&l.to_client) ? &l.to_client : &l.to_server);

    bool passed = l.challenger.asked == ASK_NOTHING;
    /* An edit can spell the clear-text password out. */
    if (!l.altered)
        assert(passed == (usable && !wrong) && passed == good);
    else if (!usable || (wrong && method != ASK_CLEAR_TEXT))
        assert(!passed);
    scram_free(&l.challenger.scram);
    auth_responder_free(&l.responder);
    buf_free(&l.to_client);
    buf_free(&l.to_server);
    return 0;
}
