/*
 * fuzz_logins.c - libFuzzer target for pool_hba.conf and pool_passwd
 *
 * The input is the two files, with a form feed between them. Every host name stands for the same
 * made-up networks, so nothing is looked up. Setting a password must give that password back.
 */
#include <netinet/in.h>

#include "auth/hba.h"
#include "auth/passwd.h"
#include "fuzz.h"

static char *
resolve(void *context, const char *name, struct error *err)
{
    (void)context;
    if (name[0] != 'x')
        return xstrdup("192.0.2.1 255.255.255.0\n::1 ffff:ffff::\n");
    error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "there is no such host");
    return NULL;
}

static const char *
passphrase(void *context, struct error *err)
{
    (void)context;
    (void)err;
    return "key";
}

static void
check_rules(char *text, struct arena *arena, struct problems *problems)
{
    const struct sockaddr local = {.sa_family = AF_UNIX};
    const struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_addr = {htonl(0xC0000201)}};
    const struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    const struct sockaddr *addresses[] = {&local, (const void *)&v4, (const void *)&v6};
    const struct hba_rule *rules =
        hba_parse(&(struct hba_reading){"pool_hba.conf", arena, problems, resolve, NULL}, text);

    for (int i = 0; i < 12; i++) {
        struct hba_client client = {addresses[i / 4], "shop", "alice", i & 1, i & 2};
        const struct hba_rule *rule = hba_match(rules, &client);

        assert(!rule || (rule->type == HBA_LOCAL) == (client.address == &local));
        assert(!rule || rule->type != HBA_HOSTSSL || client.encrypted);
    }
}

static void
check_passwords(char *text, struct arena *arena, struct problems *problems)
{
    const struct passphrase_source source = {passphrase, NULL};
    char *copy = xstrdup(text);
    struct buf rewritten = {0};
    struct passwd_file file;
    struct credential found;

    passwd_parse(&file, text, "pool_passwd", &source, arena, problems);
    if (passwd_find(&file, "alice", &found))
        assert(found.kind != CREDENTIAL_NONE);
    passwd_rewrite(copy, "alice", "TEXTa\\b", &rewritten);
    passwd_parse(&file, (char *)buf_text(&rewritten), "pool_passwd", &source, arena, problems);
    assert(passwd_find(&file, "alice", &found) && strcmp(found.text, "a\\b") == 0);
    buf_free(&rewritten);
    free(copy);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct arena arena = {0};
    struct problems problems = {0};
    size_t len;
    const uint8_t *first = fuzz_part(&data, &size, '\f', &len);
    char *rules = fuzz_text(first, len), *passwords = fuzz_text(data, size);

    check_rules(rules, &arena, &problems);
    check_passwords(passwords, &arena, &problems);
    problems_free(&problems);
    arena_free(&arena);
    free(rules);
    free(passwords);
    return 0;
}
