/*
 * Exports hide a key by giving it a very low score. That differs from a bool mask in a blind row,
 * where every key is hidden: a finite score then weighs all keys alike, and -infinity gives NaN. So
 * a blind row is made to see every key, with that score as its bias.
 */
#include "onnx/patterns/masks.h"

#include <float.h>
#include <math.h>

enum { RANK = 4, HEADS_FROM_END = 3, LARGEST_OFFSET = 1 << 20 };

/* A score this far below another has no weight, whatever was added to each. */
static const double HIDING = -1e9;
/* Adding a score to this changes nothing, as long as it is in f32. */
static const double ABSORBING = -1e30;

/* `x`, which broadcasts to the result of `change`, as it does to [batch, heads, tokens, keys]. */
static tg_var with_four_axes(const tgi_matcher *in, const tgi_scores *scores,
                             const tgi_score_change *change, tg_var x) {
    tg_shape shape = tg_var_shape(x), whole = *tgi_old_shape(in, change->result);
    while (shape.rank < RANK)
        tgi_shape_insert(&shape, 0, tg_dim_of(1));
    const tg_dim rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
    if (tgi_dim_is(tgi_shape_product(&shape, 0, shape.rank - 2), 1))
        return tg_reshape(x, TG_SHAPE(1, 1, rows, columns));
    if (whole.rank == RANK && tg_dim_equal(whole.dims[1], scores->heads))
        return tg_reshape(x, shape);
    whole.dims[whole.rank - 2] = rows;
    whole.dims[whole.rank - 1] = columns;
    return tg_reshape(tg_broadcast(x, whole),
                      TG_SHAPE(scores->batch, scores->heads, rows, columns));
}

/* Whether `x` is its first operand, broadcast or with other leading axes of size 1. */
static bool only_repeats(const tgi_matcher *in, tg_outlet x) {
    const tg_outlet *operand = tgi_made_by(in, x, &tgi_op_reshape);
    bool is_aligned = operand;
    for (int back = 1; is_aligned && back <= TG_MAX_RANK; back++)
        is_aligned =
            tg_dim_equal(tgi_size_from_end(in, x, back), tgi_size_from_end(in, *operand, back));
    return is_aligned || tgi_made_by(in, x, &tgi_op_broadcast);
}

/* A value that is one of two numbers, as a condition decides. */
typedef struct choice {
    tg_outlet condition;
    double values[2]; /* if false, and if true */
} choice;

/* Applies an elementwise node, whose other operands are uniform, to both values at `slot`. */
static bool map_choice(const tgi_matcher *in, const tg_node *node, int slot, choice *found) {
    uint64_t elements[3][2], results[2];
    const void *operands[] = {elements[0], elements[1], elements[2]};
    tg_dtype dtype = TG_NO_DTYPE;
    for (int i = 0; i < node->input_count; i++) {
        double uniform = 0;
        if (i != slot && !tgi_is_uniform(in, node->inputs[i], &uniform))
            return false;
        dtype = tgi_old_fact(in, node->inputs[i])->dtype;
        tgi_convert(elements[i], dtype, 1, i == slot ? found->values : &uniform, TG_F64, i == slot,
                    2);
    }
    tgi_elementwise_run(tgi_elementwise_id_of(node->op), dtype, operands,
                        node->outputs[0].fact.dtype, results, 2);
    tgi_convert(found->values, TG_F64, 1, results, node->outputs[0].fact.dtype, 1, 2);
    return true;
}

/* Finds the earliest condition that decides `x`. */
static bool find_choice(const tgi_matcher *in, tg_outlet x, int depth, choice *found) {
    const tg_node *node = tgi_maker(in, x);
    if (depth && only_repeats(in, x))
        return find_choice(in, node->inputs[0], depth - 1, found);
    if (depth && tgi_elementwise_id_of(node->op) != TGI_ELEMENTWISE_COUNT) {
        const int slot =
            node->input_count == 2 && tgi_is_uniform(in, node->inputs[0], &(double){0});
        if (find_choice(in, node->inputs[slot], depth - 1, found) &&
            map_choice(in, node, slot, found))
            return true;
    }
    *found = (choice){x, {false, true}};
    return tgi_old_fact(in, x)->dtype == TG_BOOL;
}

/* Integers that are `slope` times the key's index, plus something that all keys share. */
typedef struct line {
    int slope;
    tg_var rest;
    tg_dim least, most; /* of the rest, if `is_bounded` */
    bool is_bounded;
} line;

static line add_lines(line a, line b, bool subtracts) {
    if (subtracts)
        return (line){a.slope - b.slope, tg_sub(a.rest, b.rest), tg_dim_sub(a.least, b.most),
                      tg_dim_sub(a.most, b.least), a.is_bounded && b.is_bounded};
    return (line){a.slope + b.slope, tg_add(a.rest, b.rest), tg_dim_add(a.least, b.least),
                  tg_dim_add(a.most, b.most), a.is_bounded && b.is_bounded};
}

static line level_line(const tgi_matcher *in, int slope, tg_dim value) {
    return (line){slope, tg_dim_to_var(in->trace, value), value, value, true};
}

/* A reshape that adds or drops axes of size 1 may move the last axis, but not for this. */
static bool keeps_lines(const tgi_matcher *in, tg_outlet x) {
    const tg_outlet *operand = tgi_made_by(in, x, &tgi_op_reshape);
    const tg_dim size = tgi_size_from_end(in, x, 1);
    return only_repeats(in, x) ||
           (operand && tg_dim_equal(size, tgi_size_from_end(in, *operand, 1)) &&
            tg_dim_equal(size, tg_shape_count(*tgi_old_shape(in, x))));
}

/* f32 holds every index of up to 16 million keys. */
static bool holds_indices(const tgi_matcher *in, tg_outlet x) {
    const tg_dtype dtype = tgi_old_fact(in, x)->dtype;
    return dtype == TG_I64 || dtype == TG_F32 || dtype == TG_F64;
}

/* Bounds the elements of `x`, wherever they lie. False unless they are whole numbers. */
static bool find_bounds(const tgi_matcher *in, tg_outlet x, int *budget, line *found) {
    const tg_node *node = tgi_maker(in, x);
    double value = 0;
    if (--*budget < 0 || !holds_indices(in, x))
        return false;
    if (tgi_is_uniform(in, x, &value) && fabs(value) < LARGEST_OFFSET && value == rint(value)) {
        found->least = found->most = tg_dim_of((int64_t)value);
        return true;
    }
    if (node->op == &tgi_op_iota) {
        const tg_dim *range = node->attrs[0].dims.dims;
        found->least = range[0];
        found->most = tg_dim_add(range[0], tg_dim_sub(range[1], tg_dim_of(1)));
        return true;
    }
    if (node->op == &tgi_op_reshape || node->op == &tgi_op_broadcast ||
        tgi_made_as(in, x, TGI_CAST))
        return find_bounds(in, node->inputs[0], budget, found);
    line other;
    if (!tgi_made_as(in, x, TGI_ADD) || !find_bounds(in, node->inputs[0], budget, found) ||
        !find_bounds(in, node->inputs[1], budget, &other))
        return false;
    found->least = tg_dim_add(found->least, other.least);
    found->most = tg_dim_add(found->most, other.most);
    return true;
}

static bool find_line(const tgi_matcher *in, tg_outlet x, int *budget, line *found) {
    const tg_node *node = tgi_maker(in, x);
    if (--*budget < 0 || !holds_indices(in, x))
        return false;
    if (tgi_dim_is(tgi_size_from_end(in, x, 1), 1)) {
        *found = (line){.rest = tg_cast(tgi_new_var(in, x), TG_I64)};
        found->is_bounded = find_bounds(in, x, &(int){2 * TGI_MATCH_DEPTH}, found);
        return found->is_bounded || tgi_old_fact(in, x)->dtype == TG_I64;
    }
    if (node->op == &tgi_op_iota) {
        *found = level_line(in, 1, node->attrs[0].dims.dims[0]);
        return true;
    }
    if (keeps_lines(in, x) || tgi_made_as(in, x, TGI_CAST))
        return find_line(in, node->inputs[0], budget, found);
    const bool subtracts = tgi_made_as(in, x, TGI_SUB);
    line other;
    if ((!subtracts && !tgi_made_as(in, x, TGI_ADD)) ||
        !find_line(in, node->inputs[0], budget, found) ||
        !find_line(in, node->inputs[1], budget, &other))
        return false;
    *found = add_lines(*found, other, subtracts);
    return true;
}

/* What each query sees. Either Var may be none. */
typedef struct sight {
    const tgi_scores *scores;
    tg_var positions; /* [batch or 1, 1, tokens or 1, 1] */
    bool sees_first_key;
    tg_var mask;
} sight;

/* Takes a comparison that equals `wanted` for just the keys up to some position. */
static bool take_positions(const tgi_matcher *in, tg_outlet comparison, bool wanted, sight *seen) {
    const bool is_strict = tgi_made_as(in, comparison, TGI_LESS);
    const tg_outlet *sides = tgi_maker(in, comparison)->inputs;
    line low, high;
    int budget = 2 * TGI_MATCH_DEPTH;
    if (!tg_is_none(seen->positions) ||
        (!is_strict && !tgi_made_as(in, comparison, TGI_LESS_EQUAL)) ||
        !find_line(in, sides[!wanted], &budget, &low) ||
        !find_line(in, sides[wanted], &budget, &high))
        return false;
    line room = add_lines(high, low, true);
    if (is_strict == wanted)
        room = add_lines(room, level_line(in, 0, tg_dim_of(1)), true);
    const tg_var positions = with_four_axes(in, seen->scores, seen->scores->changes, room.rest);
    if (room.slope != -1 || !tgi_dim_is(tg_var_dim(positions, 1), 1))
        return false;
    seen->positions = positions;
    seen->sees_first_key = room.is_bounded && tgi_dim_at_most(tg_dim_of(0), room.least);
    return true;
}

/* Narrows the sight to where the bools `x` equal `wanted`. */
static void require(const tgi_matcher *in, tg_outlet x, bool wanted, int *budget, sight *seen) {
    choice found;
    double value = 0;
    if (find_choice(in, x, TGI_MATCH_DEPTH, &found) && found.values[0] != found.values[1]) {
        x = found.condition;
        wanted = found.values[1] == wanted;
    }
    const tg_outlet *both = tgi_made_as(in, x, wanted ? TGI_AND : TGI_OR);
    if (both && --*budget >= 0) {
        require(in, both[0], wanted, budget, seen);
        require(in, both[1], wanted, budget, seen);
    } else if (!(tgi_is_uniform(in, x, &value) && value == wanted) &&
               !take_positions(in, x, wanted, seen)) {
        tg_var mask = wanted ? tgi_new_var(in, x) : tg_not(tgi_new_var(in, x));
        mask = with_four_axes(in, seen->scores, seen->scores->changes, mask);
        seen->mask = tg_is_none(seen->mask) ? mask : tg_and(seen->mask, mask);
    }
}

static tg_var find_blind_rows(const sight *seen) {
    if (tg_is_none(seen->mask))
        return tg_less(seen->positions, tg_number(0));
    if (tg_is_none(seen->positions))
        return tg_not(tg_any(seen->mask, TG_KEEP_AXES(-1)));
    tg_trace *trace = seen->mask.trace;
    const tg_var never = tg_dim_to_var(trace, tg_dim_of(INT64_MAX));
    const tg_var indices = tg_where(seen->mask, tg_iota(trace, TG_I64, seen->scores->keys), never);
    const tg_var padded = tg_pad(indices, -1, tg_dim_of(0), tg_dim_of(1), never);
    return tg_less(seen->positions, tg_min(padded, TG_KEEP_AXES(-1)));
}

static void open_blind_rows(sight *seen, double score, tg_attention_options *options) {
    tg_trace *trace = tg_is_none(seen->mask) ? seen->positions.trace : seen->mask.trace;
    const tg_var blind = find_blind_rows(seen);
    options->bias = tg_where(blind, tg_scalar(trace, seen->scores->dtype, score), tg_number(0));
    if (isnan(score) && tg_is_none(seen->mask)) {
        seen->positions = tg_maximum(seen->positions, tg_number(0));
        return;
    }
    if (!tg_is_none(seen->mask))
        seen->mask = tg_or(seen->mask, blind);
    if (!tg_is_none(seen->positions))
        seen->positions =
            tg_where(blind, tg_dim_to_var(trace, seen->scores->keys), seen->positions);
}

/* Expresses a lone change that hides keys by a condition. */
static bool express_as_mask(const tgi_matcher *in, const tgi_scores *scores,
                            tg_attention_options *options) {
    const tgi_score_change *change = scores->changes;
    choice found = {change->operand, {0, 0}};
    if (change->replaces)
        found.values[change->hides] = change->fill;
    else if (!find_choice(in, change->operand, TGI_MATCH_DEPTH, &found))
        return false;
    const bool shows = found.values[true] == 0;
    double score = found.values[!shows] * change->scale;
    if (scores->dtype != TG_F64 && score < -FLT_MAX)
        score = -INFINITY;
    if (found.values[shows] != 0 || !(score <= HIDING))
        return false;
    sight seen = {.scores = scores};
    require(in, found.condition, shows, &(int){TGI_MATCH_DEPTH}, &seen);
    if (change->replaces && isfinite(score))
        score = scores->dtype == TG_F64 ? -DBL_MAX : -FLT_MAX;
    const bool may_be_blind =
        !tg_is_none(seen.mask) || (!tg_is_none(seen.positions) && !seen.sees_first_key);
    if (may_be_blind && (isfinite(score) || !scores->zeroes_nan))
        open_blind_rows(&seen, isfinite(score) ? score : NAN, options);
    options->mask = seen.mask;
    if (!tg_is_none(seen.positions))
        options->positions = tg_reshape(
            seen.positions, TG_SHAPE(tg_var_dim(seen.positions, 0), tg_var_dim(seen.positions, 2)));
    return true;
}

/* The bias that all the changes add up to; none if there is none such. */
static tg_var sum_changes(const tgi_matcher *in, const tgi_scores *scores) {
    tg_var bias = tg_none();
    for (int i = scores->change_count - 1; i >= 0; i--) {
        const tgi_score_change *change = &scores->changes[i];
        const tg_var operand = with_four_axes(in, scores, change, tgi_new_var(in, change->operand));
        if (change->replaces) {
            const double score = change->fill * change->scale;
            if (!(score <= ABSORBING) || (scores->dtype == TG_F64 && isfinite(score)))
                return tg_none();
            const tg_var fill = tgi_rounded_scalar(in->trace, scores->dtype, score);
            const tg_var kept = tg_is_none(bias) ? tg_number(0) : bias;
            bias = change->hides ? tg_where(operand, fill, kept) : tg_where(operand, kept, fill);
            continue;
        }
        tg_var term = tg_cast(operand, scores->dtype);
        if (change->scale != 1)
            term = tg_mul(term, tg_number(change->scale));
        bias = tg_is_none(bias) ? term : tg_add(bias, term);
    }
    return bias;
}

bool tgi_express_changes(const tgi_matcher *in, const tgi_scores *scores,
                         tg_attention_options *options) {
    if (!scores->change_count ||
        (scores->change_count == 1 && express_as_mask(in, scores, options)))
        return true;
    const tg_var bias = sum_changes(in, scores);
    if (tg_is_none(bias))
        return false;
    const tg_var peak = tgi_peak(bias, TG_AXES(-1));
    options->bias = scores->zeroes_nan
                        ? bias
                        : tg_where(tg_equal(peak, tg_number(-INFINITY)), tg_number(NAN), bias);
    /* A bias that all heads share is a mask in all but name, and hidden keys can be skipped. */
    if (tgi_dim_is(tg_var_dim(bias, -HEADS_FROM_END), 1))
        options->mask = tg_not(tg_less(bias, tg_add(peak, tg_number(HIDING))));
    return true;
}
