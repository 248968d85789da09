/* log_file.h - the logger's files, and their rotation */
#pragma once

#include "base/error.h"

/* Creates log_directory if it is missing, and checks that it can be written to. */
MUST_CHECK bool log_file_prepare(struct error *err);

/* The descriptor for the next len bytes, after any rotation that is due. -1 if there is none. */
int log_file_for(size_t len);
/* Closes the file, and opens the one that the settings and the time now name. */
void log_file_rotate(void);
/* After a reload: rotates if the settings name other files. */
void log_file_reload(void);
