/* Sound and pictures on their way into a model. All is made of other ops, and so runs anywhere. */
#ifndef TGRAPH_SIGNAL_H
#define TGRAPH_SIGNAL_H

#include "ops.h"

TG_BEGIN_DECLS

/* Sound is floats, [batch, samples] or [samples]. The defaults are Whisper's sizes. */

/**
 * Sound at `rate` samples in a second, as `ceil(samples * new_rate / rate)` samples at `new_rate`.
 * The filter has about `rate * new_rate / gcd^2` weights, and at most 2^24 (TG_ERROR_LIMIT).
 */
TG_API tg_var tg_resample(tg_var sound, int64_t rate, int64_t new_rate);

typedef struct tg_stft_options {
    int64_t size;   /**< samples in a frame, at most 8192; default 400 */
    int64_t hop;    /**< samples from one frame to the next; default 160 */
    int64_t window; /**< the length of the periodic Hann window, amid the frame; default `size` */
    /** Frame t starts at sample `t * hop`. By default it is centred there, and the ends reflect. */
    bool uncentered;
    bool drop_last; /**< leaves out the last frame, as Whisper does */
    void *reserved[4];
} tg_stft_options;

/** Each is [batch, size / 2 + 1, frames], without the batch if the sound has none. */
typedef struct tg_spectrum {
    tg_var real, imaginary;
} tg_spectrum;

/** The short-time Fourier transform, as `torch.stft` gives it. */
TG_API tg_spectrum tg_stft(tg_var sound, const tg_stft_options *options);

typedef struct tg_mel_options {
    tg_stft_options stft;
    int64_t bands;    /**< at most 1024; default 80 */
    double rate;      /**< samples in a second; default 16000 */
    double low, high; /**< the ends of the bands in hertz; default 0 and `rate / 2` */
    double floor;     /**< the least power; default 1e-10 */
    /** HTK's scale and bands of height 1, as torchaudio's. By default both are as librosa's. */
    bool htk;
    bool natural_log; /**< by default the base is 10 */
    void *reserved[4];
} tg_mel_options;

/** The logarithm of the power in each mel band: [batch, bands, frames] or [bands, frames]. */
TG_API tg_var tg_log_mel(tg_var sound, const tg_mel_options *options);

/* Pictures are [height, width, channels], as decoders give them, with or without a batch first. */

typedef enum tg_resize_filter {
    TG_BILINEAR = 0,
    TG_BICUBIC,
} tg_resize_filter;

typedef struct tg_crop_options {
    int64_t size[2]; /**< the height and width to keep, at the centre; both must fit */
    /** Halves an odd margin downwards, as transformers does. torchvision rounds it to even. */
    bool round_down;
    void *reserved[4];
} tg_crop_options;

/** The centre of a picture. */
TG_API tg_var tg_crop(tg_var picture, const tg_crop_options *options);

typedef struct tg_resize_options {
    int64_t size[2]; /**< the new height and width */
    int64_t shorter; /**< or else the new shorter side; the other keeps the ratio, rounded down */
    tg_resize_filter filter;
    tg_crop_options crop; /**< optional; what it leaves out is never computed */
    void *reserved[4];
} tg_resize_options;

/**
 * Scales u8 or floats with antialiasing, as Pillow and torchvision do: across and then down, with
 * u8 rounded after each. Sizes may be symbolic, and the new ones are at most 65536.
 */
TG_API tg_var tg_resize(tg_var picture, const tg_resize_options *options);

typedef struct tg_picture_options {
    /** `count` values each: one for every channel, or one for all. By default 0 and 1. */
    const double *mean, *deviation;
    int count;
    double scale;       /**< comes first; default 1/255 for u8, and else 1 */
    bool channels_last; /**< keeps the order of the axes */
    void *reserved[4];
} tg_picture_options;

/** `(picture * scale - mean) / deviation` as f32 [batch, channels, height, width]. */
TG_API tg_var tg_normalize_picture(tg_var picture, const tg_picture_options *options);

TG_END_DECLS
#endif
