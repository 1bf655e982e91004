#include "tensor/var.h"

tg_var tg_number(double value) {
    return (tg_var){.outlet = {TGI_NUMBER_NODE, 0}, .number = value};
}

tg_var tg_none(void) {
    return (tg_var){0};
}

bool tg_is_none(tg_var var) {
    return !var.trace && var.outlet.node == 0;
}
