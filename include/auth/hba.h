/* hba.h - pool_hba.conf: which client must prove what */
#pragma once

#include <sys/socket.h>

#include "config/arena.h"
#include "config/problems.h"

enum hba_method {
    HBA_REJECT,
    HBA_TRUST,
    HBA_PASSWORD,
    HBA_MD5,
    HBA_SCRAM,
    HBA_CERT,
    HBA_PEER,
};

enum hba_type {
    HBA_LOCAL,
    HBA_HOST,
    HBA_HOSTSSL,
    HBA_HOSTNOSSL,
};

enum hba_certificate {
    CERTIFICATE_OPTIONAL,
    CERTIFICATE_VALID,
    CERTIFICATE_OF_USER,
};

struct hba_word {
    const struct hba_word *next; /* after a comma */
    const char *text;
    bool quoted; /* so it is no keyword */
};

struct hba_network {
    const struct hba_network *next;
    size_t size; /* 4 or 16 */
    uint8_t address[16], mask[16];
};

struct hba_rule {
    const struct hba_rule *next;
    int line;
    enum hba_type type;
    const struct hba_word *databases, *users;
    bool any_address;
    const struct hba_network *networks;
    enum hba_method method;
    enum hba_certificate certificate;
};

struct hba_reading {
    const char *file;
    struct arena *arena;
    struct problems *problems;
    /* For a host name, samehost or samenet: "address mask" lines for the caller to free. */
    char *(*resolve)(void *context, const char *name, struct error *err);
    void *context;
};

/* Overwrites the text. The rules belong to the arena. */
const struct hba_rule *hba_parse(const struct hba_reading *reading, char *text);

struct hba_client {
    const struct sockaddr *address;
    const char *database, *user;
    bool encrypted, physical_replication;
};

/* The first rule that matches, or NULL. */
const struct hba_rule *hba_match(const struct hba_rule *rules, const struct hba_client *client);
