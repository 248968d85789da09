/*
 * script_mutator.c - changes fuzz_session's scripts a line at a time
 *
 * Changing bytes finds faults in parsers. Those in a state machine need messages in a new order.
 */
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

#define PICK(list, seed) (list)[(size_t)rand_r(seed) % ARRAY_LEN(list)]
#define LONGEST_SCRIPT 1024

/* clang-format off */
static const char *const steps[] = {
    "0", "1", "2", "3", "0\n.", "1\n.", ".", ".", ".", ",", ",", "S", "S", "H", "~", "-", "/", "X",
    "B|", "B|s", "Bp|s", "B|\nE", "B|s\nE", "B|s\nE\nS", "E", "Ep", "mEp||||%01", "DS", "DSs", "DP",
    "DPp", "CS", "CSs", "CPp", "d1", "c", "f", "F|||%01||||||", "R", "N0", "N1", "Nl", "Nu",
};
static const char *const carriers[] = {"Q", "Q", "U", "U", "P|", "Ps|"};
static const char *const statements[] = {
    "SELECT 1", "SELECT 1", "SELECT * FROM t", "SELECT many", "SELECT fail", "SELECT stale",
    "SELECT now()", "SELECT f()", "SELECT nextval('s')", "SELECT lastval()", "",
    "SELECT set_config('a.b', 'c', false)", "INSERT INTO t VALUES (1)", "BEGIN", "BEGIN READ ONLY",
    "COMMIT", "ROLLBACK", "SAVEPOINT a", "ROLLBACK TO a", "SET a.b = 1", "SET ROLE r", "RESET ALL",
    "DISCARD ALL", "PREPARE s AS SELECT 1", "EXECUTE s", "DEALLOCATE s", "DEALLOCATE ALL",
    "COPY t FROM STDIN", "COPY t TO STDOUT", "CREATE TEMP TABLE t ()", "LISTEN c",
    "PREPARE TRANSACTION 'g'", "COMMIT PREPARED 'g'", "SHOW POOL_NODES", "COMMIT; SELECT 1; BEGIN",
};
static const char *const mishaps[][2] = {
    {"k", ""}, {"!", "57014"}, {"!", "26000"}, {"!", "0A000"}, {"!", "42P05"}, {"!", "40001"},
    {"<", "ZI"}, {"+", "ZT"}, {"+", "1"}, {"<", "C|"}, {"+", "G|||"}, {"+", "D|%01%ff%ff%ff%ff"},
    {"+", "Sa|b|"}, {"+", "ESFATAL|VFATAL|C57P01||"}, {"=", "D||%10|"},
};
/* clang-format on */

static size_t
line_start(const uint8_t *data, size_t size, unsigned *seed)
{
    size_t at = (size_t)rand_r(seed) % (size + 1);

    while (at > 0 && data[at - 1] != '\n')
        at--;
    return at;
}

static void
make_lines(struct buf *lines, const uint8_t *data, size_t size, unsigned *seed)
{
    const char *const *mishap = PICK(mishaps, seed);
    size_t from = line_start(data, size, seed), to = line_start(data, size, seed);
    int choice = rand_r(seed) % 10;

    if (choice < 4)
        buf_printf(lines, "%s\n", PICK(steps, seed));
    else if (choice < 8)
        buf_printf(lines, "%s%s\n", PICK(carriers, seed), PICK(statements, seed));
    else if (choice < 9)
        buf_printf(lines, "%s%c%s\n", mishap[0], '0' + rand_r(seed) % 20, mishap[1]);
    else if (from < to)
        buf_append(lines, data + from, to - from);
}

size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    struct buf lines = {0};
    size_t at = line_start(data, size, &seed), end = at;
    int choice = rand_r(&seed) % 8;

    max_size = MAX(MIN(max_size, LONGEST_SCRIPT), size);
    if (choice < 2)
        return LLVMFuzzerMutate(data, size, max_size);
    if (choice < 4) /* deletes or replaces */
        while (end < size && data[end++] != '\n')
            continue;
    if (choice > 2)
        make_lines(&lines, data, size, &seed);

    size_t added = buf_len(&lines), new_size = size - (end - at) + added;
    if (new_size <= max_size) {
        memmove(data + at + added, data + end, size - end);
        memcpy(data + at, buf_text(&lines), added);
        size = new_size;
    }
    buf_free(&lines);
    return size;
}
