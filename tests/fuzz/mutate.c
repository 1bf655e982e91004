/* What the mutators share, and those of the formats that have little structure. */
#include "fuzz.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

int64_t pick_number(buffer *input, int64_t old) {
    static const int widths[] = {7, 8, 15, 16, 20, 30, 31, 31, 32, 32, 40, 53, 60, 61, 62, 63, 63};
    const uint64_t edge = ((uint64_t)1 << widths[pick(input, COUNT(widths))]) + pick(input, 3) - 1;
    switch (pick(input, 8)) {
    case 0:
        return (int64_t)edge;
    case 1:
        return (int64_t)(pick(input, 2) ? edge : -edge);
    case 2:
        return (int64_t)((uint64_t)old + pick(input, 5) - 2);
    case 3:
        return (int64_t)pick(input, 140) - 10;
    case 4:
        return (int64_t)pick(input, 3) - 1;
    default:
        return (int64_t)pick(input, 9);
    }
}

double pick_real(buffer *input) {
    static const double reals[] = {0,    -0.0,  0.5,    1.5,      -1,        1e-30, 1e-300, 1e9,
                                   1e19, -1e19, 3.4e38, INFINITY, -INFINITY, NAN,   1e300};
    return pick(input, 2) ? reals[pick(input, COUNT(reals))] : (double)pick_number(input, 0) / 2;
}

bool replace(buffer *input, size_t start, size_t size, bytes with) {
    if (with.size > input->capacity - (input->size - size))
        return false;
    memmove(input->data + start + with.size, input->data + start + size,
            input->size - start - size);
    if (with.data)
        memcpy(input->data + start, with.data, with.size);
    else
        memset(input->data + start, 0, with.size);
    input->size = input->size - size + with.size;
    return true;
}

bool read_varint(bytes from, size_t *at, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < from.size; shift += 7) {
        *value |= (uint64_t)(from.data[*at] & 0x7f) << shift;
        if (from.data[(*at)++] < 0x80)
            return true;
    }
    return false;
}

bool replace_by_varint(buffer *input, size_t start, size_t size, uint64_t value) {
    uint8_t code[10];
    size_t length = 0;
    for (; !length || value; value >>= 7)
        code[length++] = (uint8_t)((value & 0x7f) | (value > 0x7f ? 0x80 : 0));
    return replace(input, start, size, (bytes){code, length});
}

/* Its counts, sizes and types are small words of 4 or 8 bytes. */
bool mutate_gguf(buffer *input) {
    for (int tries = 0; tries < 16 && input->size > 8; tries++) {
        uint8_t *word = input->data + pick(input, input->size - 8);
        int64_t value = 0;
        const size_t width = pick(input, 2) ? 4 : 8;
        memcpy(&value, word, width);
        if (value > 0 && value < 256) {
            value = pick_number(input, value);
            memcpy(word, &value, width);
            return true;
        }
    }
    return false;
}

/* Changes a size in the header, whose length stays right. */
bool mutate_npy(buffer *input) {
    const uint8_t *shape = memchr(input->data, '(', input->size);
    if (!shape || shape < input->data + 10 || pick(input, 2))
        return false;
    char text[32];
    const int length = snprintf(text, sizeof text, "%" PRId64 ",", pick_number(input, 1));
    input->data[8] = (uint8_t)(input->data[8] + length);
    return replace(input, (size_t)(shape + 1 - input->data), 0,
                   (bytes){(const uint8_t *)text, (size_t)length});
}
