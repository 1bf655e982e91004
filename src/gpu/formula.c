/* Writes fused elementwise ops as source, from the table that the reference kernels use. */
#include "gpu/shared.h"

#include "ops/formulas.h"

#include <inttypes.h>
#include <stdio.h>

/* The kernels' compiler must see these, and not what the host's headers make of them. */
#undef isnan
#undef isinf

#define TEXT(formula) #formula
#define TEXTS(id, name, arity, traits, on_reals, on_signed, on_unsigned)                           \
    [TGI_##id] = {TEXT(on_reals), TEXT(on_signed), TEXT(on_unsigned)},
static const struct {
    const char *on_reals, *on_signed, *on_unsigned;
} texts[TGI_ELEMENTWISE_COUNT] = {TGI_FORMULAS(TEXTS)};

static int result_register(const tgi_formula *formula) {
    return formula->term_count ? formula->input_count + formula->term_count - 1 : 0;
}

static const char *value_type(tg_dtype dtype) {
    if (tg_dtype_is_float(dtype))
        return dtype == TG_F64 ? "double" : "float";
    return tgi_dtype_is_signed(dtype) ? "int64_t" : "uint64_t";
}

/* Gives each fraction a suffix, without which it would make the arithmetic double. */
static void write_in_f32(tgi_writer *writer, const char *text) {
    for (const char *point = NULL; (point = strchr(text, '.'));) {
        const char *end = point + 1 + strspn(point + 1, "0123456789");
        tgi_write(writer, "%.*sF", (int)(end - text), text);
        text = end;
    }
    tgi_write(writer, "%s", text);
}

/* As `tgi_convert`. */
static void write_cast(tgi_writer *writer, tg_dtype from, tg_dtype to) {
    const char *source = value_type(from), *target = value_type(to);
    if (to == TG_BOOL) {
        tgi_write(writer, "a != 0");
    } else if (tg_dtype_is_float(from) && !tg_dtype_is_float(to)) {
        const bool is_signed = tgi_dtype_is_signed(to);
        const uint64_t largest = UINT64_MAX >> (64 - 8 * tg_dtype_size(to) + is_signed);
        char high[48], low[48];
        snprintf(high, sizeof high, "(%s)0x%" PRIx64, target, largest);
        snprintf(low, sizeof low, "(%s)0x%" PRIx64, target, is_signed ? ~largest : 0);
        tgi_write(writer, "isnan(a) ? 0 : a >= (%s)%s ? %s : a <= (%s)%s ? %s : (%s)a", source,
                  high, high, source, low, low, target);
    } else if ((to == TG_F16 || to == TG_BF16) && strcmp(source, "float") != 0) {
        tgi_write(writer, "narrow_%s(a)", source);
    } else {
        tgi_write(writer, "a");
    }
}

static void write_term(tgi_writer *writer, const tgi_formula *formula, int index) {
    const tgi_term *term = &formula->terms[index - formula->input_count];
    const char *name = tg_dtype_name(term->dtype);
    if (term->op == TGI_WHERE) {
        tgi_write(writer, "    const type_%s r%d = r%d ? r%d : r%d;\n", name, index,
                  term->operands[0], term->operands[1], term->operands[2]);
        return;
    }
    const tg_dtype dtype = tgi_register_dtype(formula, term->operands[0]);
    const bool is_real = tg_dtype_is_float(dtype);
    const bool is_signed =
        tgi_dtype_is_signed(dtype) && !(tgi_elementwise_traits(term->op) & TGI_IGNORES_SIGN);
    const char *type = is_real || is_signed ? value_type(dtype) : "uint64_t";
    /* Its formula rounds several times, which shows in f32 once the quotient is large. */
    if (term->op == TGI_FLOOR_DIV && is_real)
        type = "widest_real";
    const char *sign = dtype == TG_BOOL && term->op != TGI_CAST ? "-" : "";
    tgi_write(writer, "    type_%s r%d;\n    {\n", name, index);
    for (int i = 0; i < term->arity; i++)
        tgi_write(writer, "        const %s %c = %s(%s)load_%s(r%d);\n", type, 'a' + i, sign, type,
                  tg_dtype_name(dtype), term->operands[i]);
    tgi_write(writer, "        r%d = store_%s((value_%s)(", index, name, name);
    if (term->op == TGI_CAST)
        write_cast(writer, dtype, term->dtype);
    else if (is_real && dtype != TG_F64)
        write_in_f32(writer, texts[term->op].on_reals);
    else
        tgi_write(writer, "%s",
                  is_real     ? texts[term->op].on_reals
                  : is_signed ? texts[term->op].on_signed
                              : texts[term->op].on_unsigned);
    tgi_write(writer, "));\n    }\n");
}

void tgi_gpu_write_formula(tgi_writer *writer, const char *name, const tgi_formula *formula) {
    const int result = result_register(formula);
    tgi_write(writer, "FUNCTION type_%s %s(", tg_dtype_name(tgi_register_dtype(formula, result)),
              name);
    for (int i = 0; i < formula->input_count; i++)
        tgi_write(writer, "%stype_%s r%d", i ? ", " : "", tg_dtype_name(formula->input_dtypes[i]),
                  i);
    tgi_write(writer, ") {\n");
    for (int i = 0; i < formula->term_count; i++)
        write_term(writer, formula, formula->input_count + i);
    tgi_write(writer, "    return r%d;\n}\n", result);
}

bool tgi_gpu_define_formula(tgi_writer *writer, const tgi_gpu *gpu, const tgi_formula *formula,
                            int product_count, tg_error *err) {
    for (int i = 0; i < formula->input_count + formula->term_count; i++)
        if (tgi_register_dtype(formula, i) == TG_F64 && !gpu->has_f64)
            return tg_fail(err, TG_ERROR_UNSUPPORTED, "%s has no f64 arithmetic",
                           gpu->device.description);
    tgi_gpu_write_formula(writer, "formula", formula);
    tgi_write(writer, "#define RESULT type_%s\n#define INPUT_COUNT %d\n#define INPUTS",
              tg_dtype_name(tgi_register_dtype(formula, result_register(formula))),
              formula->input_count);
    for (int i = 0; i < formula->input_count; i++)
        if (i < product_count)
            tgi_write(writer, "%s PRODUCT(%d)", i ? "," : "", i);
        else
            tgi_write(writer, "%s INPUT(type_%s, %d)", i ? "," : "",
                      tg_dtype_name(formula->input_dtypes[i]), i - product_count);
    tgi_write(writer, "\n");
    return writer->length < writer->size ||
           tg_fail(err, TG_ERROR_LIMIT, "the source of a fused kernel is too long");
}
