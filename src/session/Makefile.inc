libpgproxy_a_SOURCES += \
	src/session/cancel.c src/session/carry.c src/session/client.c \
	src/session/command.c src/session/dispatch.c src/session/early.c \
	src/session/effects.c src/session/forward.c src/session/lease.c \
	src/session/local.c src/session/login.c src/session/place.c \
	src/session/plan.c src/session/portal.c src/session/recall.c src/session/recover.c \
	src/session/reparse.c src/session/reply.c src/session/review.c \
	src/session/send.c \
	src/session/settle.c src/session/statement.c src/session/steps.c
libpgproxy_a_SOURCES += src/session/twophase.c src/session/write_hold.c
libpgproxy_a_SOURCES += src/session/batch.c src/session/lane.c src/session/pace.c \
	src/session/promote.c src/session/quick.c

check_PROGRAMS += test/unit/test_statement
test_unit_test_statement_LDADD = $(UNIT_LIBS)
libpgproxy_a_SOURCES += src/session/card.c src/session/orders.c src/session/overrides.c
libpgproxy_a_SOURCES += src/session/errand.c src/session/gate.c src/session/greeting.c \
	src/session/secret.c
libpgproxy_a_SOURCES += src/session/plan_cache.c src/session/reply_buffer.c \
	src/session/role_commands.c src/session/login_trigger.c
