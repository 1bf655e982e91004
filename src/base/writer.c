#include "base/writer.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tgi_writer tgi_writer_on(char *buffer, size_t size) {
    if (buffer && size)
        buffer[0] = '\0';
    return (tgi_writer){buffer, buffer ? size : 0, 0};
}

void tgi_write_list(tgi_writer *writer, const char *format, va_list arguments) {
    const bool has_room = writer->length < writer->size;
    const int written = vsnprintf(has_room ? writer->buffer + writer->length : NULL,
                                  has_room ? writer->size - writer->length : 0, format, arguments);
    if (written > 0)
        writer->length += (size_t)written;
}

void tgi_write(tgi_writer *writer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tgi_write_list(writer, format, arguments);
    va_end(arguments);
}

void tgi_write_real(tgi_writer *writer, double value) {
    char text[48];
    for (int digits = 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value)
            break;
    }
    /* What stands between the first two runs of digits is the host's decimal point, or an "e". */
    const char *point = text + strspn(text, "-0123456789");
    const char *fraction = point + strcspn(point, "0123456789");
    const bool has_point = *fraction && *point != 'e';
    tgi_write(writer, "%.*s%s%s", (int)(point - text), text, has_point ? "." : "",
              has_point ? fraction : point);
}

bool tgi_error_prefix(tg_error *err, const char *format, ...) {
    if (!err || !err->code)
        return false;
    char message[sizeof err->message];
    tgi_writer writer = tgi_writer_on(message, sizeof message);
    va_list arguments;
    va_start(arguments, format);
    tgi_write_list(&writer, format, arguments);
    va_end(arguments);
    tgi_write(&writer, ": %s", err->message);
    memcpy(err->message, message, strlen(message) + 1);
    return false;
}
