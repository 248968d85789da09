/* hba.c - reading and matching the rules of pool_hba.conf */
#include "auth/hba.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "config/lines.h"
#include "config/settings.h"

#define MOST_FIELDS 8

struct line {
    const struct hba_reading *reading;
    struct place place;
    const struct hba_word *fields[MOST_FIELDS];
    int count, next;
};

#define COMPLAIN(l, ...) (problem_error((l)->reading->problems, (l)->place, __VA_ARGS__), false)

static bool
take_word(struct line *l, const char **cursor, struct hba_word *word)
{
    const char *p = *cursor;
    struct buf text = {0};
    bool inside = false;

    for (; *p && (inside || (!line_space(p) && *p != ',' && *p != '#')); p++) {
        if (*p != '"' || (inside && p[1] == '"' && p++))
            buf_append(&text, p, 1);
        else
            inside = !inside;
    }
    word->quoted = **cursor == '"';
    word->text = arena_printf(l->reading->arena, "%s", buf_text(&text));
    buf_free(&text);
    *cursor = p;
    if (inside)
        return COMPLAIN(l, "a quote is not closed");
    if (!word->quoted && strstr(word->text, "\xE2\x80"))
        return COMPLAIN(l, "%s has a typographic quote or dash; use plain ones", word->text);
    return word->text[0] || COMPLAIN(l, "a name is empty; fields are separated by spaces");
}

static bool
split(struct line *l, const char *text)
{
    struct hba_word *before_comma = NULL;

    while (*(text = line_skip_space(text)) && *text != '#') {
        struct hba_word *word = arena_alloc(l->reading->arena, sizeof *word);

        if (!take_word(l, &text, word))
            return false;
        if (before_comma)
            before_comma->next = word;
        else if (l->count == MOST_FIELDS)
            return COMPLAIN(l, "the line has too many fields");
        else
            l->fields[l->count++] = word;
        before_comma = *text == ',' ? word : NULL;
        text += *text == ',';
    }
    return true;
}

static bool
take_field(struct line *l, const char *what, const struct hba_word **field)
{
    if (l->next == l->count)
        return COMPLAIN(l, "the line ends before the %s", what);
    *field = l->fields[l->next++];
    return true;
}

static bool
take_single(struct line *l, const char *what, const char **text)
{
    const struct hba_word *field;

    if (!take_field(l, what, &field))
        return false;
    *text = field->text;
    return !field->next || COMPLAIN(l, "the %s cannot be a list", what);
}

static bool
take_choice(struct line *l, const char *what, const struct choice *choices, int *value)
{
    struct error err;
    const char *text;

    return take_single(l, what, &text) && (parse_choice(text, choices, value, &err) ||
                                           COMPLAIN(l, "the %s %s", what, err.message));
}

static bool
is_keyword(const struct hba_word *word, const char *keyword)
{
    return !word->quoted && strcmp(word->text, keyword) == 0;
}

static bool
take_names(struct line *l, const char *what, const struct hba_word **names)
{
    if (!take_field(l, what, names))
        return false;
    for (const struct hba_word *word = *names; word; word = word->next) {
        if (word->text[0] == '/' || (!word->quoted && strchr("+@", word->text[0])) ||
            is_keyword(word, "samerole") || is_keyword(word, "samegroup"))
            return COMPLAIN(l,
                            "\"%s\": groups, files and patterns are not supported; list the names",
                            word->text);
    }
    return true;
}

static size_t
read_address(const char *text, uint8_t address[16])
{
    return inet_pton(AF_INET, text, address) == 1    ? 4
           : inet_pton(AF_INET6, text, address) == 1 ? 16
                                                     : 0;
}

static struct hba_network *
add_network(struct line *l, struct hba_rule *rule, const char *address)
{
    struct hba_network *network = arena_alloc(l->reading->arena, sizeof *network);

    network->size = read_address(address, network->address);
    network->next = rule->networks;
    rule->networks = network;
    return network;
}

static bool
add_masked(struct line *l, struct hba_rule *rule, const char *address, const char *mask)
{
    struct hba_network *network = add_network(l, rule, address);

    return read_address(mask, network->mask) == network->size ||
           COMPLAIN(l, "the address %s needs /LENGTH or a mask of its own family", address);
}

static bool
add_prefix(struct line *l, struct hba_rule *rule, const char *text, const char *slash)
{
    struct hba_network *network =
        add_network(l, rule, arena_strndup(l->reading->arena, text, (size_t)(slash - text)));
    size_t digits = strspn(slash + 1, "0123456789");
    unsigned long bits = strtoul(slash + 1, NULL, 10);

    if (network->size == 0 || digits == 0 || slash[1 + digits] || bits > network->size * 8)
        return COMPLAIN(l, "\"%s\" is not an IP address with a prefix length", text);
    for (size_t i = 0; i < bits; i++)
        network->mask[i / 8] |= 0x80 >> i % 8;
    return true;
}

static bool
add_named(struct line *l, struct hba_rule *rule, const char *name)
{
    struct error err;
    bool good = true;

    if (name[0] == '.')
        return COMPLAIN(
            l, "\"%s\": a domain suffix needs a reverse look-up, which is not supported", name);
    if (!name[strspn(name, "0123456789.")])
        return COMPLAIN(l, "\"%s\" is not an IP address with a prefix length", name);

    char *text = l->reading->resolve(l->reading->context, name, &err), *rest = text;
    if (!text)
        return COMPLAIN(l, "%s", err.message);
    for (const char *address; good && (address = strsep(&rest, " ")) && rest;)
        good = add_masked(l, rule, address, strsep(&rest, "\n"));
    free(text);
    return good;
}

static bool
take_address(struct line *l, struct hba_rule *rule)
{
    const char *text, *mask;
    uint8_t address[16];

    if (!take_single(l, "address", &text))
        return false;
    rule->any_address = strcmp(text, "all") == 0;
    if (rule->any_address)
        return true;
    if (strchr(text, '/'))
        return add_prefix(l, rule, text, strchr(text, '/'));
    if (read_address(text, address))
        return take_single(l, "mask", &mask) && add_masked(l, rule, text, mask);
    return l->next == l->count ? COMPLAIN(l, "the line needs an address and a method")
                               : add_named(l, rule, text);
}

static bool
take_options(struct line *l, struct hba_rule *rule)
{
    static const struct choice options[] = {{"clientcert=verify-ca", CERTIFICATE_VALID},
                                            {"clientcert=verify-full", CERTIFICATE_OF_USER},
                                            {0}};
    int certificate = CERTIFICATE_OPTIONAL;

    while (l->next < l->count) {
        if (!take_choice(l, "option", options, &certificate))
            return false;
    }
    rule->certificate =
        rule->method == HBA_CERT ? CERTIFICATE_OF_USER : (enum hba_certificate)certificate;
    if (rule->certificate && rule->type != HBA_HOSTSSL)
        return COMPLAIN(l, "certificates can be required only on a hostssl line");
    return rule->method != HBA_PEER || rule->type == HBA_LOCAL ||
           COMPLAIN(l, "peer can be used only on a local line");
}

static bool
read_rule(struct line *l, struct hba_rule *rule)
{
    static const struct choice types[] = {{"local", HBA_LOCAL},
                                          {"host", HBA_HOST},
                                          {"hostssl", HBA_HOSTSSL},
                                          {"hostnossl", HBA_HOSTNOSSL},
                                          {0}};
    static const struct choice methods[] = {{"trust", HBA_TRUST},         {"reject", HBA_REJECT},
                                            {"password", HBA_PASSWORD},   {"md5", HBA_MD5},
                                            {"cert", HBA_CERT},           {"peer", HBA_PEER},
                                            {"scram-sha-256", HBA_SCRAM}, {0}};
    int type, method;

    if (!take_choice(l, "connection type", types, &type) ||
        !take_names(l, "database", &rule->databases) || !take_names(l, "user", &rule->users) ||
        (type != HBA_LOCAL && !take_address(l, rule)) ||
        !take_choice(l, "method", methods, &method))
        return false;
    rule->line = l->place.line;
    rule->type = (enum hba_type)type;
    rule->method = (enum hba_method)method;
    return take_options(l, rule);
}

const struct hba_rule *
hba_parse(const struct hba_reading *reading, char *text)
{
    const struct hba_rule *first = NULL, **last = &first;
    struct place place = {.file = reading->file};

    for (const char *next; (next = line_next(&text, &place.line));) {
        struct line l = {.reading = reading, .place = place};

        if (!split(&l, next) || l.count == 0)
            continue;

        struct hba_rule *rule = arena_alloc(reading->arena, sizeof *rule);
        if (read_rule(&l, rule)) {
            *last = rule;
            last = &rule->next;
        }
    }
    return first;
}

static bool
in_network(const struct hba_network *network, const struct sockaddr *address)
{
    const uint8_t *bytes = (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr;
    size_t size = 4;

    if (address->sa_family == AF_INET6) {
        const struct in6_addr *host = &((const struct sockaddr_in6 *)address)->sin6_addr;

        size = IN6_IS_ADDR_V4MAPPED(host) ? 4 : 16;
        bytes = host->s6_addr + 16 - size;
    }
    for (size_t i = 0; i < size; i++) {
        if ((bytes[i] ^ network->address[i]) & network->mask[i])
            return false;
    }
    return size == network->size;
}

static bool
matches_origin(const struct hba_rule *rule, const struct hba_client *client)
{
    bool found = rule->any_address;

    if (client->address->sa_family != AF_INET && client->address->sa_family != AF_INET6)
        return rule->type == HBA_LOCAL;
    if (rule->type != HBA_HOST && rule->type != (client->encrypted ? HBA_HOSTSSL : HBA_HOSTNOSSL))
        return false;
    for (const struct hba_network *network = rule->networks; network; network = network->next)
        found |= in_network(network, client->address);
    return found;
}

static bool
matches_database(const struct hba_word *word, const struct hba_client *client)
{
    if (client->physical_replication || is_keyword(word, "replication"))
        return client->physical_replication && is_keyword(word, "replication");
    return is_keyword(word, "all") ||
           strcmp(is_keyword(word, "sameuser") ? client->user : word->text, client->database) == 0;
}

const struct hba_rule *
hba_match(const struct hba_rule *rules, const struct hba_client *client)
{
    for (const struct hba_rule *rule = rules; rule; rule = rule->next) {
        bool database = false, user = false;

        for (const struct hba_word *word = rule->databases; word; word = word->next)
            database |= matches_database(word, client);
        for (const struct hba_word *word = rule->users; word; word = word->next)
            user |= is_keyword(word, "all") || strcmp(word->text, client->user) == 0;
        if (database && user && matches_origin(rule, client))
            return rule;
    }
    return NULL;
}
