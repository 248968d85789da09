libpgproxy_a_SOURCES += src/config/arena.c src/config/build.c src/config/describe.c \
	src/config/legacy.c src/config/lists.c src/config/load.c src/config/machine.c \
	src/config/match.c src/config/problems.c src/config/rules.c src/config/settings.c \
	src/config/sources.c src/config/syntax.c src/config/values.c
