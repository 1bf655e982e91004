/* Totals by name. */
#ifndef CLI_TALLY_H
#define CLI_TALLY_H

#include "request.h"

typedef struct tally {
    const char *name;
    int64_t count;
    double amount;
} tally;

/* Adds up the entries of each name, in place, and puts the largest amount first. */
size_t merge_tallies(tally *entries, size_t count);

#endif
