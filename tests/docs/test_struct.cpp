/* The C++ sample of trees.md. */
#include <tgraph/tgraph.h>
#include <vector>

struct linear {
    tg_tensor *weight;
};
TG_STRUCT(linear_type, linear, TG_FIELD(linear, weight, TG_AS_PARAMETER));

struct stack {
    std::vector<linear> layers;
};

#include "trees.TG_REPORT_LIST.h"

tg_tree view_of(stack *object) {
    return tg_struct_view(&stack_type, object);
}

/* No sample has this macro in C++, where it is written differently. */
tg_var joined(tg_var a, tg_var b) {
    return tg_concat(TG_VARS(a, b), 0);
}
