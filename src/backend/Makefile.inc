libpgproxy_a_SOURCES += src/backend/backend.c src/backend/internal_query.c src/backend/pending.c \
	src/backend/prepared.c src/backend/reader.c src/backend/settings.c

check_PROGRAMS += test/unit/test_reader
test_unit_test_reader_LDADD = $(UNIT_LIBS)
