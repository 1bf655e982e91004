#include "common/image.h"

#include <errno.h>
#include <limits.h>
#include <stb_image.h>
#include <string.h>

static uint32_t read_number(const uint8_t *bytes, int size, bool big_endian) {
    uint32_t number = 0;
    for (int i = 0; i < size; i++)
        number = number << 8 | bytes[big_endian ? i : size - 1 - i];
    return number;
}

/* From the first directory of a TIFF structure. */
static uint32_t find_orientation(const uint8_t *tiff, size_t size) {
    enum { HEADER = 8, ENTRY = 12, ORIENTATION = 0x112 };
    const bool big_endian = size && tiff[0] == 'M';
    const size_t directory = size < HEADER ? size : read_number(tiff + 4, 4, big_endian);
    if (directory + 2 > size)
        return 1;
    size_t left = read_number(tiff + directory, 2, big_endian);
    for (size_t at = directory + 2; left && at + ENTRY <= size; left--, at += ENTRY)
        if (read_number(tiff + at, 2, big_endian) == ORIENTATION)
            return read_number(tiff + at + 8, 2, big_endian);
    return 1;
}

/* The chunk may come before the pixels or after them. */
static uint32_t read_png_orientation(FILE *file, uint8_t *exif, size_t room) {
    enum { SIGNATURE = 8, CHECKSUM = 4 };
    uint8_t head[8];
    for (long next = SIGNATURE; !fseek(file, next, SEEK_SET) && fread(head, 8, 1, file) == 1;) {
        const uint32_t size = read_number(head, 4, true);
        if (!memcmp(head + 4, "eXIf", 4))
            return find_orientation(exif, fread(exif, 1, size < room ? size : room, file));
        if ((int64_t)size + next > LONG_MAX / 2)
            break;
        next += (long)(sizeof head + size + CHECKSUM);
    }
    return 1;
}

/* The Exif orientation, from 1 (upright) to 8. */
static uint32_t read_orientation(FILE *file) {
    enum { PNG = 0x8950, START = 0xffd8, APP1 = 0xffe1, SCAN = 0xffda };
    static const char exif[6] = "Exif\0";
    uint8_t head[4], segment[UINT16_MAX];
    const uint32_t start = fread(head, 2, 1, file) == 1 ? read_number(head, 2, true) : 0;
    if (start != START)
        return start == PNG ? read_png_orientation(file, segment, sizeof segment) : 1;
    while (fread(head, 4, 1, file) == 1 && head[0] == 0xff && read_number(head, 2, true) != SCAN) {
        const size_t size = (uint16_t)(read_number(head + 2, 2, true) - 2);
        if (fread(segment, 1, size, file) != size)
            break;
        if (read_number(head, 2, true) == APP1 && size >= sizeof exif &&
            !memcmp(segment, exif, sizeof exif))
            return find_orientation(segment + sizeof exif, size - sizeof exif);
    }
    return 1;
}

static void flip(tg_view *image, int axis) {
    image->data = (uint8_t *)image->data + (image->shape[axis] - 1) * image->strides[axis];
    image->strides[axis] *= -1;
}

static tg_view upright(uint8_t *pixels, int64_t height, int64_t width, uint32_t orientation) {
    tg_view image = TG_VIEW(pixels, TG_U8, height, width, 3);
    if (orientation < 1 || orientation > 8)
        return image;
    if (orientation > 4)
        image = (tg_view){pixels, TG_U8, 3, {width, height, 3}, {3, 3 * width, 1}};
    if (orientation % 4 == 3 || orientation % 4 == 0)
        flip(&image, 0);
    if (orientation % 4 >= 2)
        flip(&image, 1);
    return image;
}

tg_view image_load(tg_arena *arena, const char *path, tg_error *err) {
    FILE *file = err->code ? NULL : fopen(path, "rb");
    if (!file) {
        tg_fail(err, TG_ERROR_IO, "%s: %s", path, strerror(errno));
        return (tg_view){0};
    }
    int width = 0, height = 0, channels = 0;
    uint8_t *pixels = stbi_load_from_file(file, &width, &height, &channels, 3);
    const uint32_t orientation = fseek(file, 0, SEEK_SET) ? 1 : read_orientation(file);
    fclose(file);
    if (!pixels) {
        tg_fail(err, TG_ERROR_FORMAT, "%s is not a JPEG or PNG that can be read: %s", path,
                stbi_failure_reason());
        return (tg_view){0};
    }
    return tg_arena_defer(arena, stbi_image_free, pixels, err)
               ? upright(pixels, height, width, orientation)
               : (tg_view){0};
}
