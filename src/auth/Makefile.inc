libpgproxy_a_SOURCES += src/auth/auth_cache.c src/auth/credential.c src/auth/crypto.c \
	src/auth/exchange.c src/auth/files.c src/auth/hba.c src/auth/passwd.c src/auth/scram.c \
	src/auth/scram_keys.c

check_PROGRAMS += test/unit/test_auth_exchange test/unit/test_auth_files
test_unit_test_auth_exchange_LDADD = $(UNIT_LIBS)
test_unit_test_auth_files_LDADD = $(UNIT_LIBS)
