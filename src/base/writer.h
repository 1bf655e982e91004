/* Text built piece by piece in a fixed buffer, cut short as `snprintf` cuts it. */
#ifndef TGI_BASE_WRITER_H
#define TGI_BASE_WRITER_H

#include <tgraph/base.h>

#include <stdarg.h>

typedef struct tgi_writer {
    char *buffer;
    size_t size;
    size_t length; /* of the whole text, even if it did not fit */
} tgi_writer;

tgi_writer tgi_writer_on(char *buffer, size_t size);
void tgi_write(tgi_writer *writer, const char *format, ...) TG_PRINTF(2, 3);
void tgi_write_list(tgi_writer *writer, const char *format, va_list arguments) TG_PRINTF(2, 0);

/* The shortest text that reads back as `value`, with a decimal point in any locale. */
void tgi_write_real(tgi_writer *writer, double value);

#endif
