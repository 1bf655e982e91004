#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *tg_version(void) {
    return TGI_VERSION;
}

bool(tg_fail)(tg_error *err, tg_code code, const char *format, ...) {
    if (!err || err->code)
        return false;
    err->code = code ? code : TG_ERROR_ARGUMENT;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format ? format : "failed", arguments);
    va_end(arguments);
    return false;
}
