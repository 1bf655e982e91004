/* Facts as text, and beside views. */
#include "graph/graph.h"

size_t tg_fact_format(const tg_fact *fact, char *buffer, size_t size) {
    tgi_writer writer = tgi_writer_on(buffer, size);
    if (fact) {
        tgi_write(&writer, "%s", tg_dtype_name(fact->dtype));
        tgi_write_shape(&writer, &fact->shape);
    }
    return writer.length;
}

tgi_name tgi_fact_name(const tg_fact *fact) {
    tgi_name name;
    tg_fact_format(fact, name.text, sizeof name.text);
    return name;
}

bool tgi_fact_admits(const tg_fact *fact, const tg_view *view) {
    bool admits = fact->dtype == view->dtype && fact->shape.rank == view->rank;
    for (int axis = 0; admits && axis < view->rank; axis++)
        admits = fact->shape.dims[axis].form || fact->shape.dims[axis].value == view->shape[axis];
    return admits;
}

tg_fact tgi_fact_of(const tg_view *view) {
    tg_fact fact = {.dtype = view->dtype, .shape.rank = view->rank};
    for (int axis = 0; axis < view->rank; axis++)
        fact.shape.dims[axis] = tg_dim_of(view->shape[axis]);
    return fact;
}

bool tgi_fact_view(const tg_fact *fact, tg_view *view) {
    int64_t sizes[TG_MAX_RANK] = {0};
    bool known = true;
    for (int axis = 0; axis < fact->shape.rank; axis++) {
        known = known && tg_dim_is_known(fact->shape.dims[axis]);
        sizes[axis] = fact->shape.dims[axis].value;
    }
    *view = tg_view_of(NULL, fact->dtype, fact->shape.rank, sizes);
    return known;
}
