#include "tally.h"

#include <stdlib.h>
#include <string.h>

static int by_name(const void *a, const void *b) {
    return strcmp(((const tally *)a)->name, ((const tally *)b)->name);
}

static int by_amount(const void *a, const void *b) {
    const double gap = ((const tally *)b)->amount - ((const tally *)a)->amount;
    return gap > 0 ? 1 : gap < 0 ? -1 : by_name(a, b);
}

size_t merge_tallies(tally *entries, size_t count) {
    if (!count)
        return 0;
    qsort(entries, count, sizeof *entries, by_name);
    size_t last = 0;
    for (size_t i = 1; i < count; i++) {
        if (by_name(&entries[last], &entries[i])) {
            entries[++last] = entries[i];
        } else {
            entries[last].count += entries[i].count;
            entries[last].amount += entries[i].amount;
        }
    }
    qsort(entries, last + 1, sizeof *entries, by_amount);
    return last + 1;
}
