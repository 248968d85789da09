/*
 * directory.h - making a directory again after something has cleaned it away
 *
 * In a place such as /tmp, anyone can take a name once it is free. So each directory on a path is
 * trusted only if it belongs to root, to this user, or to whoever had it when pgproxy started.
 */
#pragma once

/* Notes the owner and mode of each directory on the path. Not while other threads run. */
void directory_remember(const char *path);
void directory_remember_parent(const char *file);

/*
 * Makes again those of the remembered directories that are missing. Returns 0 if the path can then
 * be trusted, and otherwise an errno, which is EPERM for a stranger's directory or link. These may
 * block, and any thread may call them.
 */
int directory_restore(const char *path);
int directory_restore_parent(const char *file);

/* Renews the times of a file that is over an hour old, so that no cleaner takes it for unused. */
void file_keep_fresh(const char *path);
