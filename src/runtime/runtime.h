/* Plans and runners from the inside. */
#ifndef TGI_RUNTIME_RUNTIME_H
#define TGI_RUNTIME_RUNTIME_H

#include "compile/schedule.h"

struct tg_plan {
    atomic_int references;
    tg_device *device;
    tgi_schedule schedule;
};

/* A NULL `target.device` makes a CPU device for the plan. */
tg_plan *tgi_compile(const tg_graph *graph, tgi_target target, tg_error *err);

typedef struct tgi_block {
    char *data;
    size_t size;
} tgi_block;

typedef struct tgi_input {
    tg_view given;  /* its dtype is 0 until it is set */
    void *data;     /* what this run reads */
    tgi_block copy; /* for values that cannot be read in place */
} tgi_input;

/* What is known of one symbolic dimension. */
typedef struct tgi_size {
    tgi_range range;
    const char *bound_by; /* the input or state that gave a symbol its size */
} tgi_size;

struct tg_runner {
    tg_plan *plan;
    const tgi_schedule *schedule;
    const tgi_program *program;
    tgi_pool pool;

    tgi_input *inputs;
    tg_view *output_buffers;   /* the caller's; the dtype is 0 where there is none */
    const tg_tensor **states;  /* retained; NULL until set */
    const tg_tensor **matched; /* by node, for `tg_set_state` */

    /* The layout, which holds until an input or a state changes its shape. */
    bool is_laid_out;
    tgi_size *sizes;       /* by expression */
    tg_view *views;        /* by value */
    int64_t *offsets;      /* by value: bytes from the start of its buffer */
    int64_t *slot_offsets; /* by slot, and one more for the scratch */
    tgi_call *calls;       /* by step */
    bool *is_empty;        /* by step */
    tgi_block workspace;
    TGI_ARRAY(int) outside_values; /* those whose memory the caller can change between runs */

    bool has_outputs;
    bool profiles;
    tg_profile_entry *profile;
    atomic_bool cancelled;
};

/* Makes `block` at least `size` bytes, without keeping its contents. */
bool tgi_block_grow(const tg_runner *runner, tgi_block *block, size_t size, tg_error *err);

/* Takes the symbols from the inputs and the state, checks the guards, and places every value. */
bool tgi_lay_out(tg_runner *runner, tg_error *err);
/* Points the values that lie in inputs, outputs and state at this run's memory. */
void tgi_point_outside_values(tg_runner *runner);

/* Copies the inputs that a run cannot read in place, and checks the caller's output buffers. */
bool tgi_prepare_ports(tg_runner *runner, tg_error *err);

static inline const char *tgi_state_name(const tg_runner *runner, size_t state) {
    const char *path = runner->program->nodes[runner->schedule->states.items[state].node].name;
    return *path ? path : "a mutable tensor";
}

#endif
