/* Reading the elements of row-major views of any dtype. */
#ifndef CLI_VALUES_H
#define CLI_VALUES_H

#include "request.h"

/* All but `nans` leave NaNs out, and are NaN if nothing else is there. */
typedef struct statistics {
    double least, most, mean;
    int64_t nans;
} statistics;

statistics statistics_of(tg_view values);

/* How far `other` is from `baseline`. Shapes, integers and non-finite values have to be equal. */
typedef struct distance {
    double largest; /* the largest difference over the baseline's largest finite magnitude */
    int64_t index;  /* where the difference is largest; -1 if the shapes differ */
} distance;

distance distance_between(tg_view baseline, tg_view other);

/* One element in full, since a double cannot hold every integer. */
const char *element_text(request *job, tg_view values, int64_t index);

#endif
