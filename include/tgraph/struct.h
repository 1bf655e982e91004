/*
 * Your own C structs as trees.
 *
 *     typedef struct { tg_tensor *weight, *bias; } linear;
 *     typedef struct { linear layers[3]; float dropout; bool training; } mlp;
 *
 *     TG_STRUCT(linear_type, linear,
 *               TG_FIELD(linear, weight, TG_AS_PARAMETER),
 *               TG_OPTIONAL_FIELD(linear, bias, TG_AS_PARAMETER));
 *     TG_STRUCT(mlp_type, mlp,
 *               TG_ARRAY_FIELD(mlp, layers, TG_AS_STRUCT(linear_type)),
 *               TG_FIELD(mlp, dropout, TG_AS_FLOAT),
 *               TG_FIELD(mlp, training, TG_AS_MODE));
 *
 *     tg_tree view = tg_struct_view(&mlp_type, &model);
 *
 * A struct is a record, an array is a list, and a NULL pointer is an absent optional. Numbers that
 * lie in the struct itself, such as `float w[4][8]`, join through `tg_tensor_borrow`.
 */
#ifndef TGRAPH_STRUCT_H
#define TGRAPH_STRUCT_H

#include "tree.h"

TG_BEGIN_DECLS

typedef struct tg_struct_type tg_struct_type;

/** Written through the TG_AS_ macros. */
typedef enum tg_role {
    TG_ROLE_PARAMETER = 1,
    TG_ROLE_FROZEN,
    TG_ROLE_BUFFER,
    TG_ROLE_ARRAY,
    TG_ROLE_TREE,
    TG_ROLE_STRUCT,
    TG_ROLE_POINTER,
    TG_ROLE_MODE,
    TG_ROLE_BOOL,
    TG_ROLE_INT,
    TG_ROLE_UNSIGNED,
    TG_ROLE_FLOAT,
    TG_ROLE_STRING,
} tg_role;

/* What a member is, or what each of its items is. */
#define TG_AS_PARAMETER TG_ROLE_PARAMETER, NULL         /**< `tg_tensor *` */
#define TG_AS_FROZEN TG_ROLE_FROZEN, NULL               /**< `tg_tensor *`: a frozen parameter */
#define TG_AS_BUFFER TG_ROLE_BUFFER, NULL               /**< `tg_tensor *` */
#define TG_AS_ARRAY TG_ROLE_ARRAY, NULL                 /**< `tg_tensor *` */
#define TG_AS_TREE TG_ROLE_TREE, NULL                   /**< `tg_tree *` */
#define TG_AS_STRUCT(type) TG_ROLE_STRUCT, &(type)      /**< a struct */
#define TG_AS_POINTER_TO(type) TG_ROLE_POINTER, &(type) /**< a pointer to a struct */
#define TG_AS_MODE TG_ROLE_MODE, NULL                   /**< `bool`, true in training */
#define TG_AS_BOOL TG_ROLE_BOOL, NULL                   /**< `bool` */
#define TG_AS_INT TG_ROLE_INT, NULL                     /**< any signed integer or enum */
#define TG_AS_UNSIGNED TG_ROLE_UNSIGNED, NULL           /**< any unsigned integer */
#define TG_AS_FLOAT TG_ROLE_FLOAT, NULL                 /**< `float` or `double` */
#define TG_AS_STRING TG_ROLE_STRING, NULL               /**< `const char *` */

typedef enum tg_field_form {
    TG_FORM_SINGLE = 0,
    TG_FORM_OPTIONAL,
    TG_FORM_ARRAY,
    TG_FORM_LIST,
} tg_field_form;

/** Written through the _FIELD macros. */
typedef struct tg_field {
    const char *name;
    tg_field_form form;
    size_t offset;
    size_t size;       /**< of the member, or of one item */
    size_t count;      /**< an array's length, or the offset of a list's count */
    size_t count_size; /**< of a list's count */
    tg_role role;
    const tg_struct_type *type;
    void *reserved[2];
} tg_field;

#define TG_SIZE_IN(owner, member) sizeof(((owner *)0)->member)

// clang-format off
/** One member. */
#define TG_FIELD(owner, member, as) \
    {#member, TG_FORM_SINGLE, offsetof(owner, member), TG_SIZE_IN(owner, member), 0, 0, as, {NULL}}

/** A pointer that `tg_tree_load_into` may leave NULL. */
#define TG_OPTIONAL_FIELD(owner, member, as) \
    {#member, TG_FORM_OPTIONAL, offsetof(owner, member), TG_SIZE_IN(owner, member), 0, 0, as, \
     {NULL}}

/** An inline array, such as `block blocks[12]`. */
#define TG_ARRAY_FIELD(owner, member, as) \
    {#member, TG_FORM_ARRAY, offsetof(owner, member), TG_SIZE_IN(owner, member[0]), \
     TG_SIZE_IN(owner, member) / (TG_SIZE_IN(owner, member[0])), 0, as, {NULL}}

/** A pointer to as many items as the integer member `count` says. */
#define TG_LIST_FIELD(owner, member, count, as) \
    {#member, TG_FORM_LIST, offsetof(owner, member), TG_SIZE_IN(owner, member[0]), \
     offsetof(owner, count), TG_SIZE_IN(owner, count), as, {NULL}}

/** Initializes a `tg_struct_type` from an array of fields, or from a callback. */
#define TG_TYPE_OF_FIELDS(owner, fields) \
    {sizeof(owner), fields, sizeof(fields) / sizeof((fields)[0]), NULL, {NULL}}
#define TG_TYPE_OF_VISIT(owner, visit) {sizeof(owner), NULL, 0, visit, {NULL}}
// clang-format on

/** Defines `static const tg_struct_type name` for the struct `owner`. */
#define TG_STRUCT(name, owner, ...)                                                                \
    static const tg_field name##_fields[] = {__VA_ARGS__};                                         \
    static const tg_struct_type name = TG_TYPE_OF_FIELDS(owner, name##_fields)

/** Valid during one call of a type's `visit`. */
typedef struct tg_reporter tg_reporter;

/** Describes a struct, and must outlive its views. TG_STRUCT or a TG_TYPE_OF macro makes one. */
struct tg_struct_type {
    size_t size;
    const tg_field *fields;
    size_t field_count;
    /**
     * For what a table cannot say, such as a union or a `std::vector`: reports fields, after those
     * of the table, with the TG_REPORT macros. It is called often and must not change `object`.
     */
    void (*visit)(void *object, tg_reporter *reporter);
    void *reserved[4];
};

/** `member` must outlive the call of `visit`; `name` need not. */
#define TG_REPORT(reporter, name, member, as)                                                      \
    tg_report(reporter, name, TG_FORM_SINGLE, &(member), sizeof(member), 0, as)
#define TG_REPORT_OPTIONAL(reporter, name, member, as)                                             \
    tg_report(reporter, name, TG_FORM_OPTIONAL, &(member), sizeof(member), 0, as)
#define TG_REPORT_LIST(reporter, name, items, count, as)                                           \
    tg_report(reporter, name, TG_FORM_ARRAY, items, sizeof *(items), count, as)

/** Called through the TG_REPORT macros. */
TG_API void tg_report(tg_reporter *reporter, const char *name, tg_field_form form,
                      const void *address, size_t size, size_t count, tg_role role,
                      const tg_struct_type *type);

/**
 * A live view of `object`, which it borrows: each use reads the struct as it then is. It can be
 * copied, and is never freed. A fault in `type` is reported by the first call that meets it.
 */
TG_API tg_tree tg_struct_view(const tg_struct_type *type, void *object);

TG_END_DECLS
#endif
