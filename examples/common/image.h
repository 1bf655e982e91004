/* Pictures, as cameras and editors save them. */
#ifndef EXAMPLES_IMAGE_H
#define EXAMPLES_IMAGE_H

#include <tgraph/tgraph.h>

/*
 * A JPEG, or another format that stb_image reads, as u8 [3, height, width] in the arena. It is
 * turned upright if its Exif data asks for that.
 */
tg_view image_load(tg_arena *arena, const char *path, tg_error *err);

/*
 * Scales `image [3, height, width]` until its shorter side is `shorter`, and gives the square of
 * `side` at its centre, in f32. The filter is bicubic, and rounds as Pillow's does.
 */
tg_var image_fit(tg_arena *arena, tg_var image, int shorter, int side, tg_error *err);

#endif
