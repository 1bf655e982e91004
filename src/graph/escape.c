#include "graph/escape.h"

#include <stdint.h>

/* The bytes of the first character; 0 if they are not UTF-8. */
static int decode(const char *text, uint32_t *code) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = *bytes;
    if (*code < 0xc0 || *code > 0xf4)
        return *code < 0x80;
    const int length = 2 + (*code >= 0xe0) + (*code >= 0xf0);
    *code &= 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    const bool is_surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code < smallest[length] || *code > 0x10ffff || is_surrogate ? 0 : length;
}

bool tgi_is_utf8(const char *text) {
    uint32_t code = 0;
    for (int length = 1; *text && length; text += length)
        length = decode(text, &code);
    return !*text;
}

/* Also what breaks a line or reverses the text after it, and the two that XML, and so SVG, lacks.
 */
static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
}

void tgi_put_escaped(FILE *file, const char *text, tgi_escaping escaping) {
    const char *backslash = escaping == TGI_IN_LISTING ? "\\" : "\\\\";
    while (*text) {
        uint32_t code = 0;
        int length = decode(text, &code);
        if (length && is_control(code) && escaping == TGI_IN_JSON) {
            fprintf(file, "\\u%04x", code);
        } else if (!length || is_control(code)) {
            /* The further bytes of a control are no UTF-8 by themselves. */
            fprintf(file, "%sx%02x", backslash, (unsigned char)*text);
            length = 1;
        } else if (code == '&' && escaping == TGI_IN_DOT) {
            fputs("&amp;", file);
        } else {
            if ((code == '"' || code == '\\') && escaping != TGI_IN_LISTING)
                fputc('\\', file);
            fwrite(text, 1, (size_t)length, file);
        }
        text += length;
    }
}
