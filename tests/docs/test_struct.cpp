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
