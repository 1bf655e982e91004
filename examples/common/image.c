#include "common/image.h"

#include <errno.h>
#include <math.h>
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

/* A JPEG's Exif orientation, from 1 (upright) to 8. */
static uint32_t read_orientation(FILE *file) {
    enum { START = 0xffd8, APP1 = 0xffe1, SCAN = 0xffda };
    static const char exif[6] = "Exif\0";
    uint8_t head[4], segment[UINT16_MAX];
    if (fread(head, 2, 1, file) != 1 || read_number(head, 2, true) != START)
        return 1;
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
    tg_view image = {pixels, TG_U8, 3, {3, height, width}, {1, 3 * width, 3}};
    if (orientation < 1 || orientation > 8)
        return image;
    if (orientation > 4)
        image = (tg_view){pixels, TG_U8, 3, {3, width, height}, {1, 3, 3 * width}};
    if (orientation % 4 == 3 || orientation % 4 == 0)
        flip(&image, 1);
    if (orientation % 4 >= 2)
        flip(&image, 2);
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
    const tg_tensor *image =
        tg_tensor_constant(arena, upright(pixels, height, width, orientation), err);
    stbi_image_free(pixels);
    return tg_tensor_view(image, err);
}

/* Keys' cubic, with a = -0.5. */
static double cubic(double x) {
    x = fabs(x);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/* Scales the last axis to `scaled`, keeps the `side` in its middle, and swaps the last two axes. */
static tg_var resample(tg_arena *arena, tg_var image, int64_t scaled, int64_t side, tg_error *err) {
    const int64_t length = tg_var_dim(image, -1).value, first = (scaled - side) / 2;
    float *shares = tg_arena_alloc(arena, (size_t)(side * length) * sizeof *shares, err);
    if (!shares)
        return image;
    const double step = (double)length / (double)scaled;
    for (int64_t i = 0; i < side; i++) {
        float *row = shares + i * length;
        const double centre = ((double)(first + i) + 0.5) * step - 0.5;
        double total = 0;
        for (int64_t j = 0; j < length; j++)
            total += row[j] = (float)cubic(((double)j - centre) / fmax(step, 1));
        for (int64_t j = 0; j < length; j++)
            row[j] /= (float)total;
    }
    const tg_var matrix = tg_constant(image.trace, TG_VIEW(shares, TG_F32, side, length));
    image = tg_floor(tg_add(tg_project(image, (tg_weight){matrix}), tg_number(0.5)));
    return tg_swap_axes(tg_clip(image, tg_number(0), tg_number(UINT8_MAX)), -1, -2);
}

tg_var image_fit(tg_arena *arena, tg_var image, int shorter, int side, tg_error *err) {
    const int64_t height = tg_var_dim(image, 1).value, width = tg_var_dim(image, 2).value;
    const int64_t least = height < width ? height : width;
    if (least < 1)
        return image;
    image = resample(arena, tg_cast(image, TG_F32), width * shorter / least, side, err);
    return resample(arena, image, height * shorter / least, side, err);
}
