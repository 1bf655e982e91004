#include "tensor/var.h"

#include <math.h>
#include <string.h>

tg_var tg_number(double value) {
    uint64_t bits = 0;
    value = isnan(value) ? NAN : value;
    memcpy(&bits, &value, sizeof bits);
    return (tg_var){.outlet = {(int32_t)(uint32_t)bits, (int32_t) ~(uint32_t)(bits >> 32)}};
}

double tgi_number_value(tg_var number) {
    const uint64_t bits =
        (uint64_t) ~(uint32_t)number.outlet.slot << 32 | (uint32_t)number.outlet.node;
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}
