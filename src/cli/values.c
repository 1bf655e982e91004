#include "values.h"

#include "text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { PIECE = 1024 };

static const char *element_at(tg_view values, int64_t index) {
    return (const char *)values.data + (size_t)index * tg_dtype_size(values.dtype);
}

/* Returns how many elements there are from `first` on, up to PIECE. */
static int64_t read_piece(tg_view values, int64_t first, double *piece) {
    const int64_t rest = tg_view_count(values) - first;
    const int64_t length = rest < PIECE ? rest : PIECE;
    tg_view_copy(TG_VIEW(piece, TG_F64, length),
                 TG_VIEW(element_at(values, first), values.dtype, length), NULL);
    return length;
}

statistics statistics_of(tg_view values) {
    const int64_t count = tg_view_count(values);
    statistics found = {NAN, NAN};
    double sum = 0;
    for (int64_t done = 0; done < count; done += PIECE) {
        double piece[PIECE] = {0};
        for (int64_t i = 0, length = read_piece(values, done, piece); i < length; i++) {
            found.nans += isnan(piece[i]) != 0;
            sum += isnan(piece[i]) ? 0 : piece[i];
            found.least = fmin(found.least, piece[i]);
            found.most = fmax(found.most, piece[i]);
        }
    }
    found.mean = count > found.nans ? sum / (double)(count - found.nans) : NAN;
    return found;
}

static distance distance_between_integers(tg_view baseline, tg_view other) {
    const size_t size = tg_dtype_size(baseline.dtype);
    for (int64_t i = 0, count = tg_view_count(baseline); i < count; i++)
        if (memcmp(element_at(baseline, i), element_at(other, i), size) != 0)
            return (distance){INFINITY, i};
    return (distance){0};
}

static double ratio(double part, double whole) {
    return part == 0 ? 0 : whole == 0 ? INFINITY : part / whole;
}

distance distance_between(tg_view baseline, tg_view other) {
    if (baseline.rank != other.rank ||
        memcmp(baseline.shape, other.shape, (size_t)other.rank * sizeof *other.shape) != 0)
        return (distance){INFINITY, -1};
    if (!tg_dtype_is_float(baseline.dtype))
        return distance_between_integers(baseline, other);
    double scale = 0, largest = 0;
    int64_t index = 0;
    for (int64_t done = 0; done < tg_view_count(baseline); done += PIECE) {
        double a[PIECE] = {0}, b[PIECE] = {0};
        read_piece(other, done, b);
        for (int64_t i = 0, length = read_piece(baseline, done, a); i < length; i++) {
            const double gap = fabs(a[i] - b[i]);
            if (!isfinite(gap)) {
                if (a[i] == b[i] || (isnan(a[i]) && isnan(b[i])))
                    continue;
                return (distance){INFINITY, done + i};
            }
            index = gap > largest ? done + i : index;
            largest = gap > largest ? gap : largest;
            scale = fabs(a[i]) > scale ? fabs(a[i]) : scale;
        }
    }
    return (distance){ratio(largest, scale), index};
}

const char *element_text(request *job, tg_view values, int64_t index) {
    if (values.dtype == TG_I64)
        return text_of(job, "%" PRId64, ((const int64_t *)values.data)[index]);
    if (values.dtype == TG_U64)
        return text_of(job, "%" PRIu64, ((const uint64_t *)values.data)[index]);
    return text_of(job, "%.*g", tg_dtype_is_float(values.dtype) ? 7 : 10,
                   tg_view_get(values, index));
}
