libpgproxy_a_SOURCES += src/sql/analyze.c src/sql/builtin.c src/sql/cache.c src/sql/command.c \
	src/sql/draft.c src/sql/encoding.c src/sql/glance.c src/sql/literals.c src/sql/scan.c \
	src/sql/skim.c src/sql/source.c src/sql/statement.c src/sql/text_map.c src/sql/tree.c \
	src/sql/unquote.c
libpgproxy_a_SOURCES += src/sql/roles.c

EXTRA_DIST += src/sql/README.md test/unit/sql_describe.h test/fuzz/fuzz_sql.c
check_PROGRAMS += test/unit/test_sql_scan
test_unit_test_sql_scan_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_sql_facts
test_unit_test_sql_facts_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_sql_bounds
test_unit_test_sql_bounds_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_sql_source
test_unit_test_sql_source_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_sql_command
test_unit_test_sql_command_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_sql_two_phase
test_unit_test_sql_two_phase_LDADD = $(UNIT_LIBS)
