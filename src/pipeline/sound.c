/* Resampling and spectra as convolutions, which stream and run on any device. */
#include "graph/trace.h"
#include "nn/common.h"

#include <math.h>

enum { LARGEST_FRAME = 8192, MOST_BANDS = 1024 };

static bool check_sound(const char *op, tg_var sound) {
    if (!tgi_trace_of(op, &sound, 1))
        return false;
    const int rank = tg_var_rank(sound);
    if (!tg_dtype_is_float(tg_var_dtype(sound)) || rank < 1 || rank > 2)
        tgi_fail_shape(op, "sound must be floats, [samples] or [batch, samples]", sound);
    return tgi_trace_ok(sound.trace);
}

static tg_var with_batch(tg_var sound) {
    return tgi_widen(tg_var_rank(sound) == 1 ? tg_expand_dims(sound, 0) : sound);
}

static tg_var like_sound(tg_var x, tg_var sound) {
    return tg_cast(tg_var_rank(sound) == 1 ? tg_squeeze(x, 0) : x, tg_var_dtype(sound));
}

/* Zeroed filters [count, 1, taps]. They can be large, so they are made where they stay. */
static tg_tensor *new_filters(tg_trace *trace, int64_t count, int64_t taps) {
    const tg_view info = TG_VIEW(NULL, TG_F32, count, 1, taps);
    tg_tensor *filters = tgi_tensor_new(trace->heap, &info, false, &trace->error);
    if (filters)
        memset(filters->data, 0, tgi_view_bytes(&info));
    return filters;
}

/* From `x [batch, samples]` to [batch, count, places]. It releases `filters`, which may be NULL. */
static tg_var slide(tg_var x, tg_tensor *filters, int64_t stride) {
    if (!filters)
        return tgi_failed_var(x.trace);
    const tg_var weight = tgi_trace_add_constant(x.trace, filters);
    tgi_tensor_release(filters);
    return tg_convolve(tg_expand_dims(x, 1), weight, &(tg_convolution_options){.stride = {stride}});
}

/* Resampling. */

/* Of the sinc, on each side. The cutoff lies so far below half the lower rate that little aliases.
 */
enum { ZERO_CROSSINGS = 32, LARGEST_FILTER = 1 << 24 };
static const double CUTOFF = 0.92;

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Each `down` samples give `up` new ones, and each of those has its own filter. */
tg_var tg_resample(tg_var sound, int64_t rate, int64_t new_rate) {
    const char *op = "resample";
    if (!check_sound(op, sound) || tgi_min(rate, new_rate) < 1 ||
        tgi_max(rate, new_rate) > INT32_MAX)
        return tg_trace_fail(sound.trace, TG_ERROR_ARGUMENT, op,
                             "the rates must be from 1 to 2^31 - 1");
    if (rate == new_rate)
        return sound;
    const int64_t divisor = common_divisor(rate, new_rate);
    const int64_t down = rate / divisor, up = new_rate / divisor;
    const double band = CUTOFF * (double)tgi_min(up, down) / (double)down;
    const int64_t reach = (int64_t)(ZERO_CROSSINGS / band), taps = down + 2 * reach + 1;
    if (taps > LARGEST_FILTER / up)
        return tg_trace_fail(sound.trace, TG_ERROR_LIMIT, op,
                             "the filter is too large: round the rates so that they "
                             "have a larger common divisor");
    tg_tensor *filters = new_filters(sound.trace, up, taps);
    for (int64_t i = 0; filters && i < up * taps; i++) {
        const int64_t phase = i / taps;
        const double angle =
            M_PI * band * ((double)(i % taps - reach) - (double)(phase * down) / (double)up);
        if (fabs(angle) >= M_PI * ZERO_CROSSINGS)
            continue;
        const double taper = cos(angle / (2 * ZERO_CROSSINGS)), hann = taper * taper;
        ((float *)filters->data)[i] =
            (float)(band * hann * hann * (angle ? sin(angle) / angle : 1));
    }
    /* This much padding leaves the filters a place even in empty sound. */
    tg_var x = tg_pad(with_batch(sound), 1, TG_DIM(reach), TG_DIM(taps - reach), tg_number(0));
    x = tg_flatten(tg_swap_axes(slide(x, filters, down), 1, 2), 1, 2);
    const tg_dim stretched = tg_dim_mul(tg_var_dim(sound, -1), TG_DIM(up));
    const tg_dim length = tg_dim_div(tg_dim_add(stretched, TG_DIM(down - 1)), TG_DIM(down));
    return like_sound(tg_narrow(x, 1, TG_DIM(0), length), sound);
}

/* Spectra. */

static bool complete_stft(const char *op, tg_var sound, tg_stft_options *stft) {
    if (!check_sound(op, sound))
        return false;
    stft->size = stft->size ? stft->size : 400;
    stft->hop = stft->hop ? stft->hop : 160;
    stft->window = stft->window ? stft->window : stft->size;
    if (stft->window < 2 || stft->window > stft->size || stft->size > LARGEST_FRAME ||
        stft->hop < 1 || stft->hop > LARGEST_FRAME)
        tg_trace_fail(sound.trace, TG_ERROR_ARGUMENT, op,
                      "the size and hop must be from 1 to %d, and the window from 2 to the size",
                      LARGEST_FRAME);
    return !tg_trace_error(sound.trace)->code;
}

/* [2 * bins, 1, size]: the windowed cosines, and then the negated sines. */
static tg_tensor *fourier_basis(tg_trace *trace, int64_t size, int64_t window) {
    const int64_t bins = size / 2 + 1;
    const int64_t first = (size - window) / 2;
    double *circle = tgi_trace_alloc(trace, (size_t)(2 * size), sizeof *circle);
    tg_tensor *table = circle ? new_filters(trace, 2 * bins, size) : NULL;
    if (!table)
        return NULL;
    float *basis = table->data;
    for (int64_t i = 0; i < size; i++) {
        circle[i] = cos(2 * M_PI * (double)i / (double)size);
        circle[size + i] = -sin(2 * M_PI * (double)i / (double)size);
    }
    for (int64_t i = first; i < first + window; i++) {
        const double hann = 0.5 - 0.5 * cos(2 * M_PI * (double)(i - first) / (double)window);
        for (int64_t row = 0; row < 2 * bins; row++)
            basis[row * size + i] =
                (float)(hann * circle[row / bins * size + row % bins * i % size]);
    }
    return table;
}

/* Always with a batch. */
static tg_spectrum transform(tg_var sound, const tg_stft_options *stft) {
    tg_var x = with_batch(sound);
    const int64_t before = stft->uncentered ? 0 : stft->size / 2;
    const int64_t after = before - (stft->drop_last ? stft->hop : 0);
    const tg_dim samples = tg_var_dim(x, 1);
    tg_var parts[3];
    int count = 0;
    if (before)
        parts[count++] = tg_flip(tg_narrow(x, 1, TG_DIM(1), TG_DIM(before)), 1);
    parts[count++] = tg_narrow(x, 1, TG_DIM(0), tg_dim_add(samples, TG_DIM(tgi_min(after, 0))));
    if (after > 0)
        parts[count++] =
            tg_flip(tg_narrow(x, 1, tg_dim_sub(samples, TG_DIM(after + 1)), TG_DIM(after)), 1);
    x = slide(tg_concat(parts, count, 1), fourier_basis(sound.trace, stft->size, stft->window),
              stft->hop);
    tg_split(x, 1, parts, 2);
    return (tg_spectrum){parts[0], parts[1]};
}

tg_spectrum tg_stft(tg_var sound, const tg_stft_options *options) {
    tg_stft_options stft = options ? *options : (tg_stft_options){0};
    if (!complete_stft("stft", sound, &stft))
        return (tg_spectrum){tgi_failed_var(sound.trace), tgi_failed_var(sound.trace)};
    const tg_spectrum spectrum = transform(sound, &stft);
    return (tg_spectrum){like_sound(spectrum.real, sound), like_sound(spectrum.imaginary, sound)};
}

/* Slaney's scale is linear up to mel 15, at 1 kHz, and then grows 6.4 times in 27 mels. */
static double mel_of(double hertz, bool htk) {
    if (htk)
        return log(1 + hertz / 700);
    return hertz < 1000 ? hertz * 0.015 : 15 + 27 * log(hertz / 1000) / log(6.4);
}

static double hertz_of(double mel, bool htk) {
    if (htk)
        return 700 * (exp(mel) - 1);
    return mel < 15 ? mel / 0.015 : 1000 * exp((mel - 15) / 27 * log(6.4));
}

/* [bands, bins, 1]: triangles from the middle of one neighbour to that of the other. */
static tg_var mel_filters(tg_trace *trace, const tg_mel_options *mel) {
    const int64_t bins = mel->stft.size / 2 + 1;
    float *filters = tgi_trace_alloc(trace, (size_t)(mel->bands * bins), sizeof *filters);
    const double lowest = mel_of(mel->low, mel->htk);
    const double step = (mel_of(mel->high, mel->htk) - lowest) / (double)(mel->bands + 1);
    for (int64_t band = 0; filters && band < mel->bands; band++) {
        double edges[3];
        for (int i = 0; i < 3; i++)
            edges[i] = hertz_of(lowest + step * (double)(band + i), mel->htk);
        const double height = mel->htk ? 1 : 2 / (edges[2] - edges[0]);
        for (int64_t bin = 0; bin < bins; bin++) {
            const double hertz = mel->rate * (double)bin / (double)mel->stft.size;
            const double foot = edges[hertz < edges[1] ? 0 : 2];
            const double share = (hertz - foot) / (edges[1] - foot);
            filters[band * bins + bin] = share > 0 ? (float)(height * share) : 0;
        }
    }
    return tg_constant(trace, TG_VIEW(filters, TG_F32, mel->bands, bins, 1));
}

tg_var tg_log_mel(tg_var sound, const tg_mel_options *options) {
    tg_mel_options mel = options ? *options : (tg_mel_options){0};
    if (!complete_stft("log_mel", sound, &mel.stft))
        return tgi_failed_var(sound.trace);
    mel.bands = mel.bands ? mel.bands : 80;
    mel.rate = mel.rate != 0 ? mel.rate : 16000;
    mel.high = mel.high != 0 ? mel.high : mel.rate / 2;
    mel.floor = mel.floor != 0 ? mel.floor : 1e-10;
    if (!(mel.bands > 0 && mel.bands <= MOST_BANDS && mel.floor > 0 && mel.low >= 0 &&
          mel.low < mel.high && mel.high <= mel.rate / 2 && isfinite(mel.rate)))
        return tg_trace_fail(sound.trace, TG_ERROR_ARGUMENT, "log_mel",
                             "it needs 1 to %d bands, floor > 0 and 0 <= low < high <= rate / 2",
                             MOST_BANDS);
    const tg_spectrum spectrum = transform(sound, &mel.stft);
    tg_var x = tg_add(tg_square(spectrum.real), tg_square(spectrum.imaginary));
    x = tg_maximum(tg_convolve(x, mel_filters(sound.trace, &mel), NULL), tg_number(mel.floor));
    return like_sound(tgi_scale(tg_log(x), mel.natural_log ? 1 : M_LOG10E), sound);
}
