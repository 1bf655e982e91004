/* Trees: building them and finding things in them. */
#ifndef TGRAPH_TREE_H
#define TGRAPH_TREE_H

#include "tensor.h"
#include "var.h"

TG_BEGIN_DECLS

/*
 * A path joins keys and indices with dots: "layers.3.weight". "" and NULL name the tree itself.
 *
 * A pattern is a path in which `*` matches any characters within one segment, a segment `**`
 * matches any number of segments, and `|` separates alternatives. A pattern selects what it
 * matches and all that lies below: "layers.*.mlp|**.bias". One that selects nothing is an error.
 *
 * Several threads may read one tree while none changes it.
 */

/** Trees nest at most this deep. */
#define TG_MAX_TREE_DEPTH 256

typedef enum tg_kind {
    TG_NO_KIND = 0,
    TG_RECORD,    /**< named children, in the order they were added */
    TG_MAP,       /**< named children, sorted by their bytes */
    TG_LIST,      /**< children by index */
    TG_TUPLE,     /**< a list whose length is fixed when it is made */
    TG_OPTIONAL,  /**< one child or none; adds no path segment */
    TG_VARIANT,   /**< a tag and one child; adds no path segment */
    TG_MODE,      /**< a train or eval flag */
    TG_STATIC,    /**< a value that is part of the structure */
    TG_ARRAY,     /**< a leaf of plain data */
    TG_PARAMETER, /**< a trainable leaf, which can be frozen */
    TG_BUFFER,    /**< a leaf of a model that is never trained */
} tg_kind;

typedef enum tg_static_type {
    TG_STATIC_BOOL = 1,
    TG_STATIC_INT,
    TG_STATIC_FLOAT,
    TG_STATIC_STRING,
    TG_STATIC_QUANT,
    TG_STATIC_INTS,
    TG_STATIC_FLOATS,
    TG_STATIC_STRINGS,
} tg_static_type;

/** Many values in one static field, such as a vocabulary. The field's type says which they are. */
typedef struct tg_static_array {
    size_t count;
    union {
        const int64_t *integers;
        const double *reals;
        const tg_text *strings; /**< any bytes */
    };
} tg_static_array;

/** The value of a static field. */
typedef struct tg_static {
    tg_static_type type;
    union {
        bool boolean;
        int64_t integer;
        double real;
        const char *string;
        tg_quant quant;
        tg_static_array array;
    };
} tg_static;

/** What a leaf holds: a tensor or, in a trace, a Var. */
typedef struct tg_leaf {
    tg_kind kind;
    bool frozen;
    tg_tensor *tensor;
    tg_var var;
} tg_leaf;

/** An arena owns it, so nobody frees it. Its size is public so that struct views need no arena. */
typedef struct tg_tree {
    void *private_[10];
} tg_tree;

/** A record of the static field `quant`, and its mode's buffers: `weight`, `scales`, `biases`. */
typedef tg_tree tg_quantized;

/*
 * Building. These make the nodes that `tg_kind` describes; a record, a map or a list starts empty.
 * A node has one parent: adding a node that already has one, a node that another arena owns, or a
 * view of a C struct adds a copy of its structure as it then is, which shares its tensors. One
 * tensor under two paths is a tie.
 */

TG_API tg_tree *tg_record(tg_arena *arena, tg_error *err);
TG_API tg_tree *tg_sorted_map(tg_arena *arena, tg_error *err);
TG_API tg_tree *tg_list(tg_arena *arena, tg_error *err);
TG_API tg_tree *tg_tuple(tg_arena *arena, tg_tree *const *items, size_t count, tg_error *err);
/** `value` is NULL for an absent optional. */
TG_API tg_tree *tg_optional(tg_arena *arena, tg_tree *value, tg_error *err);
TG_API tg_tree *tg_variant(tg_arena *arena, const char *tag, tg_tree *value, tg_error *err);
TG_API tg_tree *tg_mode(tg_arena *arena, bool training, tg_error *err);
/** Copies a string or an array. */
TG_API tg_tree *tg_static_field(tg_arena *arena, tg_static value, tg_error *err);
TG_API tg_tree *tg_array(tg_arena *arena, tg_tensor *tensor, tg_error *err);
TG_API tg_tree *tg_parameter(tg_arena *arena, tg_tensor *tensor, tg_error *err);
TG_API tg_tree *tg_buffer(tg_arena *arena, tg_tensor *tensor, tg_error *err);
/** Any leaf, such as one that holds a Var. */
TG_API tg_tree *tg_leaf_node(tg_arena *arena, tg_leaf leaf, tg_error *err);

/** Puts `value` at `path`, replacing what is there. Missing parents are made as records. */
TG_API bool tg_tree_set(tg_tree *tree, const char *path, tg_tree *value, tg_error *err);
/** Only for a TG_LIST. */
TG_API bool tg_tree_append(tg_tree *list, tg_tree *item, tg_error *err);
/** In a list, the later items move down. What is removed stays in the arena until that is reset. */
TG_API bool tg_tree_remove(tg_tree *tree, const char *path, tg_error *err);

/* Finding. Optionals and variants on the way, and at the end, are looked through. */

/** The subtree at `path`. Inside a C struct there is no node to return: use `tg_tree_find`. */
TG_API tg_tree *tg_tree_get(const tg_tree *tree, const char *path, tg_error *err);

/**
 * The subtree at `path` of any tree, or NULL. A part of a C struct is described in `*scratch`,
 * which the result then points to.
 */
TG_API const tg_tree *tg_tree_find(const tg_tree *tree, const char *path, tg_tree *scratch);

/** What lies at `path`, or TG_NO_KIND. */
TG_API tg_kind tg_tree_kind(const tg_tree *tree, const char *path);
/** The number of children at `path`; 0 if nothing is there. */
TG_API size_t tg_tree_count(const tg_tree *tree, const char *path);
/** Nothing at `path` is TG_ERROR_NOT_FOUND, and a node of another kind TG_ERROR_ARGUMENT. */
TG_API tg_leaf tg_tree_leaf(const tg_tree *tree, const char *path, tg_error *err);
/** Likewise, for a leaf that holds a tensor. */
TG_API tg_tensor *tg_tree_tensor(const tg_tree *tree, const char *path, tg_error *err);
/**
 * Likewise, for a static field, whose strings and arrays stay the tree's. A mode flag reads as a
 * bool that is true in training.
 */
TG_API tg_static tg_tree_static(const tg_tree *tree, const char *path, tg_error *err);
/**
 * One of a static field's strings, or with an `index` of 0 its only one. On failure it is "", so it
 * can be used before the check.
 */
TG_API tg_text tg_tree_text(const tg_tree *tree, const char *path, size_t index, tg_error *err);

/** Writes the path from the root down to `tree`, as `snprintf` does. */
TG_API size_t tg_tree_path(const tg_tree *tree, char *buffer, size_t size);

/** Whether `pattern` selects `path`. */
TG_API bool tg_pattern_selects(const char *pattern, const char *path);

TG_END_DECLS
#endif
