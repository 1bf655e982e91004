/* Sound and pictures on their way into a model. All is made of other ops, and so runs anywhere. */
#ifndef TGRAPH_SIGNAL_H
#define TGRAPH_SIGNAL_H

#include "ops.h"

TG_BEGIN_DECLS

/* Sound is floats, [batch, samples] or [samples]. The defaults are Whisper's sizes. */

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

TG_END_DECLS
#endif
