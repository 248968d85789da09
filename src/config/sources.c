/* sources.c - reading configuration files, once */
#include "config/sources.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_SIZE 16384

/* In packed, each header is followed by the path, its NUL, and the text. */
struct header {
    size_t path_size, text_len;
};

void
sources_add(struct sources *sources, const char *path, const void *text, size_t len)
{
    struct header header = {strlen(path) + 1, len};

    buf_append(&sources->packed, &header, sizeof header);
    buf_append(&sources->packed, path, header.path_size);
    buf_append(&sources->packed, text, len);
}

/* Where the path's entry starts, or NULL. */
static uint8_t *
find_entry(const struct sources *sources, const char *path, struct header *header)
{
    for (size_t offset = 0; offset < buf_len(&sources->packed);) {
        uint8_t *entry = buf_head(&sources->packed) + offset;

        memcpy(header, entry, sizeof *header);
        if (strcmp((const char *)entry + sizeof *header, path) == 0)
            return entry;
        offset += sizeof *header + header->path_size + header->text_len;
    }
    return NULL;
}

void
sources_remove(struct sources *sources, const char *path)
{
    struct header header;
    uint8_t *entry = find_entry(sources, path, &header);

    if (!entry)
        return;

    size_t size = sizeof header + header.path_size + header.text_len;
    size_t left = buf_len(&sources->packed) - size;
    memmove(entry, entry + size, left - (size_t)(entry - buf_head(&sources->packed)));
    buf_truncate(&sources->packed, left);
}

void *
sources_copy(const struct sources *sources, const char *path, size_t *len)
{
    struct header header;
    const uint8_t *entry = find_entry(sources, path, &header);

    if (!entry)
        return NULL;
    *len = header.text_len;
    return memcpy(xcalloc(1, *len + 1), entry + sizeof header + header.path_size, *len);
}

/* Returns the reason for a failure, or NULL. */
static const char *
read_whole(int fd, struct buf *text, size_t used)
{
    struct stat status;

    if (fstat(fd, &status) != 0)
        return strerror(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a regular file";
    while (used + buf_len(text) <= MAX_SOURCE_BYTES) {
        ssize_t got = read(fd, buf_reserve(text, READ_SIZE), READ_SIZE);

        if (got <= 0)
            return got < 0 ? strerror(errno) : NULL;
        buf_commit(text, (size_t)got);
    }
    return "the configuration files together are larger than 4 MB";
}

static const char *
keep_file(struct sources *sources, const char *path)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    size_t used = buf_len(&sources->packed) + sizeof(struct header) + strlen(path) + 1;
    struct buf text = {0};

    if (fd < 0)
        return strerror(errno);

    const char *failure = read_whole(fd, &text, used);
    close(fd);
    if (!failure)
        sources_add(sources, path, buf_head(&text), buf_len(&text));
    buf_free(&text);
    return failure;
}

char *
sources_fetch(struct sources *sources, const char *path, size_t *len, struct error *err)
{
    char *text = sources_copy(sources, path, len);

    if (text)
        return text;

    const char *failure = sources->sealed ? strerror(ENOENT) : keep_file(sources, path);
    if (failure) {
        error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "could not read \"%s\": %s", path, failure);
        return NULL;
    }
    return sources_copy(sources, path, len);
}

char *
sources_fetch_text(struct sources *sources, const char *path, struct error *err)
{
    size_t len;
    char *text = sources_fetch(sources, path, &len, err);

    if (!text || strlen(text) == len)
        return text;
    error_set(err, SQLSTATE_CONFIG_FILE_ERROR,
              "\"%s\" has NUL bytes, as UTF-16 text does; save it as UTF-8", path);
    free(text);
    return NULL;
}

char *
sources_compute(struct sources *sources, const char *kind, const char *name, source_finder *find,
                struct error *err)
{
    struct buf key = {0}, found = {0};
    size_t len;

    buf_printf(&key, "%s:%s", kind, name);

    char *text = sources_copy(sources, buf_text(&key), &len);
    if (!text && sources->sealed) {
        error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "\"%s\" was not looked up", name);
    } else if (!text && find(name, &found, err)) {
        sources_add(sources, buf_text(&key), buf_head(&found), buf_len(&found));
        text = xstrdup(buf_text(&found));
    }
    buf_free(&key);
    buf_free(&found);
    return text;
}
