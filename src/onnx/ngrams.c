/* TfIdfVectorizer, on integers. */
#include "onnx/movement.h"

/*
 * How often each of `grams [count, length]` occurs in each row of `tokens`, with gaps of up to
 * `skip`. The steps work on [row, gap, start, gram, item].
 */
static tg_var count_grams(tg_var tokens, tg_var grams, int64_t skip) {
    tg_trace *trace = tokens.trace;
    const tg_dim size = tg_var_dim(tokens, 1);
    const tg_dim gaps = tg_dim_min(tg_dim_of(tgi_min(skip, INT32_MAX) + 1), size);
    const tg_var steps = tg_add(tgi_onnx_positions(trace, gaps, 0, 4), tg_number(1));
    const tg_var places =
        tg_add(tgi_onnx_positions(trace, size, 1, 4),
               tg_mul(steps, tgi_onnx_positions(trace, tg_var_dim(grams, 1), 3, 4)));
    const tg_var is_inside = tg_less(places, tg_dim_to_var(trace, size));
    const tg_var items = tg_take(tokens, tg_where(is_inside, places, tg_number(0)), 1);
    return tg_sum(tg_all(tg_and(tg_equal(items, grams), is_inside), TG_AXES(4)), TG_AXES(1, 2));
}

static int64_t output_width(const tgi_onnx_call *call, tgi_onnx_integers columns) {
    int64_t width = 0;
    for (int i = 0; i < columns.count; i++)
        if (columns.items[i] < 0 || columns.items[i] == INT64_MAX)
            tgi_onnx_fail(call, "ngram_indexes holds %lld", (long long)columns.items[i]);
        else
            width = tgi_max(width, columns.items[i] + 1);
    return width;
}

/* `counts` are of the n-grams of the pool from `first` on. */
static tg_var weighted(const tgi_onnx_call *call, tg_var counts, int64_t first) {
    enum { TF, IDF, TFIDF };
    static const char *const modes[] = {[TF] = "TF", [IDF] = "IDF", [TFIDF] = "TFIDF", NULL};
    const int mode = tgi_onnx_choice(call, "mode", modes);
    const tgi_onnx_reals weights = tgi_onnx_real_list(call, "weights");
    const int64_t count = tg_var_dim(counts, 1).value;
    counts = tg_cast(mode == IDF ? tg_sign(counts) : counts, TG_F32);
    if (mode == TF || !weights.count)
        return counts;
    if (first + count > weights.count)
        return tgi_onnx_fail(call, "there are fewer weights than n-grams");
    return tg_mul(
        counts,
        tg_cast(tg_constant(call->trace, TG_VIEW(weights.items + first, TG_F64, count)), TG_F32));
}

static tg_var frequencies(const tgi_onnx_call *call, tg_var tokens) {
    const tgi_onnx_integers pool = tgi_onnx_integer_list(call, "pool_int64s");
    const tgi_onnx_integers starts = tgi_onnx_integer_list(call, "ngram_counts");
    const tgi_onnx_integers columns = tgi_onnx_integer_list(call, "ngram_indexes");
    const int64_t shortest = tgi_onnx_integer(call, "min_gram_length", 0);
    const int64_t longest = tgi_onnx_integer(call, "max_gram_length", 0);
    const int64_t skip = tgi_onnx_integer(call, "max_skip_count", 0);
    if (!pool.items)
        return tgi_onnx_refuse(call, "only a pool of integers is supported");
    if (shortest < 1 || longest < shortest || skip < 0)
        return tgi_onnx_fail(call, "the lengths of n-grams or skips are out of range");
    tg_var totals = tg_full(call->trace, TG_F32,
                            TG_SHAPE(tg_var_dim(tokens, 0), output_width(call, columns)), 0);
    for (int64_t length = 1, first = 0; length <= starts.count && tgi_onnx_ok(call); length++) {
        const int64_t start = starts.items[length - 1];
        const int64_t end = length < starts.count ? starts.items[length] : pool.count;
        if (start < 0 || end < start || end > pool.count || (end - start) % length ||
            first + (end - start) / length > columns.count)
            return tgi_onnx_fail(call, "ngram_counts does not fit the pool and ngram_indexes");
        const int64_t count = (end - start) / length;
        if (count && length >= shortest && length <= longest) {
            const tg_var grams =
                tg_constant(call->trace, TG_VIEW(pool.items + start, TG_I64, count, length));
            const tg_var places =
                tg_constant(call->trace, TG_VIEW(columns.items + first, TG_I64, 1, count));
            totals = tg_scatter_add(
                totals, places,
                weighted(call, count_grams(tokens, grams, length > 1 ? skip : 0), first), 1);
        }
        first += count;
    }
    return totals;
}

static void lower_tf_idf(const tgi_onnx_call *call) {
    const tg_var x = call->inputs[0];
    if (!tgi_onnx_check_rank(call, "the input", x, 1, 2))
        return;
    const tg_var result =
        frequencies(call, tgi_onnx_as_matrix(tg_cast(x, TG_I64), tg_var_rank(x) - 1));
    call->outputs[0] = tg_var_rank(x) == 1 ? tg_squeeze(result, 0) : result;
}

TGI_ONNX_FAMILY(tgi_onnx_ngrams) = {
    {"TfIdfVectorizer", lower_tf_idf, 1},
    {0},
};
