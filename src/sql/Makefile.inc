libpgproxy_a_SOURCES += src/sql/analyze.c src/sql/builtin.c src/sql/cache.c src/sql/command.c \
	src/sql/draft.c src/sql/glance.c src/sql/literals.c src/sql/scan.c src/sql/source.c \
	src/sql/statement.c src/sql/text_map.c src/sql/tree.c
