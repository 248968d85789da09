libpgproxy_a_SOURCES += src/route/builtin.c src/route/choose.c src/route/digest.c \
	src/route/effects.c src/route/judge.c src/route/lookup.c src/route/lookup_query.c \
	src/route/names.c src/route/reason.c src/route/route.c src/route/target.c \
	src/route/writes.c

EXTRA_DIST += test/unit/route_fixture.h
check_PROGRAMS += test/unit/test_relcache
test_unit_test_relcache_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_route_choose
test_unit_test_route_choose_LDADD = $(UNIT_LIBS)
check_PROGRAMS += test/unit/test_route_judge
test_unit_test_route_judge_LDADD = $(UNIT_LIBS)
