/* http_client.h - HTTP and HTTPS requests through libcurl, on the event loop */
#pragma once

#include <curl/curl.h>

#include "base/buf.h"
#include "net/loop.h"

/* A longer answer fails the request. */
#define HTTP_BODY_LIMIT (1024 * 1024)

struct http_options {
    usec_t timeout; /* for all of it, from the name's look-up to the last byte */
    /* PEM texts, or empty. With no authorities, the system's are used. */
    const char *authorities, *certificate, *key;
};

struct http_request;

/* status is 0 if there was no whole answer, and request->failure then says why. */
typedef void http_callback(struct http_request *request, long status);

/* Embed it. A zeroed one is idle. */
struct http_request {
    CURL *easy; /* NULL while it is idle */
    http_callback *done;
    struct buf body;
    char failure[CURL_ERROR_SIZE];
};

/*
 * Cancels what the request was doing. done is called from the loop, never from here, and may start
 * the request again. No proxy is used and no redirect is followed.
 */
void http_get(struct http_request *request, const char *url, const struct http_options *options,
              http_callback *done);
/* Also frees the last answer. */
void http_cancel(struct http_request *request);
/* Once every request has been cancelled. */
void http_client_stop(void);
