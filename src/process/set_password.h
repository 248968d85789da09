/* set_password.h - the command that adds or replaces an entry of pool_passwd */
#pragma once

#include "base/error.h"

enum secret_form {
    FORM_DEFAULT, /* AES if there is a key file, and otherwise text */
    FORM_AES,
    FORM_TEXT,
    FORM_MD5,
};

/* Reads the password from the terminal, or else from the first line of the standard input. */
MUST_CHECK bool set_password(const char *user, enum secret_form form, struct error *err);
