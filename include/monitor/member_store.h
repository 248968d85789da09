/*
 * member_store.h - Patroni's members, in shared memory and in the members file
 *
 * The monitor writes them. The supervisor reads them to make nodes of them, and a monitor that
 * starts reads them so as to find the leader even while Patroni cannot reach etcd.
 */
#pragma once

#include "monitor/members.h"

/* In the supervisor, before forking. Reads the members file, or removes it. */
void member_store_create(bool discard_file);
/* Changes with the members. 0 until there have been some. */
uint64_t member_store_version(void);
void member_store_read(struct members *members);

/* For the monitor. */
void member_store_write(const struct members *members);
/* As saved_file_update(). */
void member_store_save(const struct members *members);
bool member_store_busy(void);
