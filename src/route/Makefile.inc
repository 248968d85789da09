libpgproxy_a_SOURCES += src/route/builtin.c src/route/choose.c src/route/digest.c \
	src/route/effects.c src/route/judge.c src/route/lookup.c src/route/lookup_query.c \
	src/route/names.c src/route/reason.c src/route/route.c src/route/target.c
