/*
 * How quantized weights lie on a device, whatever their format. Host and kernels compile this file.
 *
 * A matrix is padded with zeros and cut into slabs of 8 rows by 256 columns, in row-major order. A
 * slab holds one or two planes of codes, then [row][group] pairs of a scale and a bias field, then
 * [row] pairs of f16 factors. What a format lacks takes no room.
 *
 * Each 32 codes of a row are a unit of 8 quads. Quad 2t + h has, one in each byte of a word, the
 * codes in columns 16h + 2t + {0, 1, 8, 9}: what lane t of four gives to the tensor cores. A plane
 * of width w has w bits of each code, and so 8 / w quads in each word.
 */
#ifndef TGI_GPU_KERNELS_SLAB_H
#define TGI_GPU_KERNELS_SLAB_H

enum { TGI_SLAB_ROWS = 8, TGI_SLAB_COLUMNS = 256, TGI_UNIT = 32 };

/* How a number is stored. */
enum {
    TGI_AS_NOTHING,
    TGI_AS_F32,
    TGI_AS_F16,
    TGI_AS_BF16,
    TGI_AS_INTEGER, /* a field is then multiplied by its factor */
    TGI_AS_E2M1,
    TGI_AS_E4M3,
    TGI_AS_E8M0,
};

/* As in tensor/format.h. A dense matrix has only `codes`, the type of its values, and no slabs. */
typedef struct tgi_slab_format {
    int codes, bits, group_size, zero;
    int fields, has_bias, scale_zero;
    int field_size, pair_size, factors_at, size; /* in bytes */
} tgi_slab_format;

/* The width of the first plane. The second has the rest. */
#define TGI_LOW_BITS(bits) ((bits) == 8 ? 8 : (bits) >= 4 ? 4 : 2)
#define TGI_PLANE_SIZE(width) ((width)*TGI_SLAB_ROWS * TGI_SLAB_COLUMNS / 8)

/* The byte in its plane at which a quad's word starts. The order keeps lanes on different banks. */
#define TGI_QUAD_OFFSET(width, row, unit, quad)                                                    \
    (((unit)*TGI_SLAB_ROWS + ((row) ^ ((unit)&6))) * ((width) == 8 ? 16 : 4 * (width)) +           \
     ((width) == 8 ? (quad) % 2 * TGI_PLANE_SIZE(4) + (quad) / 2 * 4 : (quad) * (width) / 8 * 4))
#define TGI_QUAD_SHIFT(width, quad) ((quad) * (width) % 8)

#endif
