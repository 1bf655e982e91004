/* Pictures, as cameras and editors save them. */
#ifndef EXAMPLES_IMAGE_H
#define EXAMPLES_IMAGE_H

#include <tgraph/tgraph.h>

/*
 * A JPEG, or another format that stb_image reads, as u8 [height, width, 3] in the arena. It is
 * turned upright if its Exif data asks for that.
 */
tg_view image_load(tg_arena *arena, const char *path, tg_error *err);

#endif
