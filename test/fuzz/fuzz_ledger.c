/*
 * fuzz_ledger.c - libFuzzer target for the state file's parser
 *
 * Each input is tried as a whole file, and again between a good header and a good checksum, which
 * the fuzzer would never find. Whatever is accepted must encode to the very same bytes.
 */
#include <assert.h>
#include <xxhash.h>

#include "twophase/ledger_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define MAGIC_AND_VERSION 12

static void
check(const uint8_t *file, size_t len)
{
    struct buf records = {0}, again = {0};
    struct error err;

    if (ledger_decode(file, len, &records, &err)) {
        ledger_encode((const void *)buf_head(&records),
                      buf_len(&records) / sizeof(struct ledger_record), &again);
        assert(buf_len(&again) == len && memcmp(buf_head(&again), file, len) == 0);
    } else {
        assert(buf_len(&records) == 0 && err.message[0]);
    }
    buf_free(&records);
    buf_free(&again);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buf file = {0};
    XXH64_canonical_t checksum;

    check(data, size);
    ledger_encode(NULL, 0, &file);
    buf_truncate(&file, MAGIC_AND_VERSION);
    buf_append(&file, data, size);
    XXH64_canonicalFromHash(&checksum, XXH64(buf_head(&file), buf_len(&file), 0));
    buf_append(&file, &checksum, sizeof checksum);
    check(buf_head(&file), buf_len(&file));
    buf_free(&file);
    return 0;
}
