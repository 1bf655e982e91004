/* Reading C structs through their types. */
#include "tree/part.h"

_Static_assert(sizeof(tgi_struct_view) == sizeof(tg_tree), "a view fills a tg_tree");

struct tg_reporter {
    tgi_field_callback *callback;
    void *context;
    bool done;
    tg_error *err;
};

static void *read_pointer(const void *address) {
    void *pointer = NULL;
    memcpy(&pointer, address, sizeof pointer);
    return pointer;
}

static bool is_integer_size(size_t size) {
    return size == 1 || size == 2 || size == 4 || size == 8;
}

static int64_t read_integer(const void *address, size_t size, bool is_signed) {
    const int width = __builtin_ctz((unsigned)size);
    uint64_t aligned = 0; /* the struct may be packed */
    int64_t value = 0;
    memcpy(&aligned, address, size);
    if (size == sizeof value)
        return (int64_t)aligned;
    tgi_convert(&value, TG_I64, 1, &aligned, (is_signed ? TG_I8 : TG_U8) + width, 1, 1);
    return value;
}

tg_tree tg_struct_view(const tg_struct_type *type, void *object) {
    tg_tree tree = {0};
    const tgi_struct_view view = {
        .part = {.address = object, .type = type, .kind = TG_RECORD, .role = TG_ROLE_STRUCT},
        .root = object,
        .root_type = type};
    if (type && object)
        memcpy(&tree, &view, sizeof tree);
    return tree;
}

bool tgi_tree_open(const tg_tree *tree, tgi_struct_view *view, tg_error *err) {
    const tgi_subtree *node = read_pointer(tree);
    if (node) {
        *view = (tgi_struct_view){.part = tgi_part_of(node)};
        return true;
    }
    memcpy(view, tree, sizeof *view);
    if (view->root && !view->part.role)
        view->part = tgi_part_of(view->part.address);
    const bool is_pointer = tgi_kind_is_leaf(view->part.kind) ||
                            (view->part.kind == TG_STATIC && view->part.role == TG_ROLE_STRING);
    /* The member may have become NULL since it was found. */
    if (view->part.role && is_pointer && !read_pointer(view->part.address))
        view->part.kind = TG_OPTIONAL;
    return view->root ||
           tg_fail(err, TG_ERROR_ARGUMENT, "the tree is zeroed, or is a view of a NULL struct");
}

/* Makes `part`, which has its role and the address of one value, describe that value. */
static bool resolve(tgi_part *part, tg_error *err) {
    switch (part->role) {
    case TG_ROLE_STRUCT:
        part->kind = TG_RECORD;
        return true;
    case TG_ROLE_MODE:
        part->kind = TG_MODE;
        return true;
    case TG_ROLE_BOOL:
    case TG_ROLE_INT:
    case TG_ROLE_UNSIGNED:
    case TG_ROLE_FLOAT:
        part->kind = TG_STATIC;
        return true;
    default:
        break;
    }
    void *pointer = read_pointer(part->address);
    if (!pointer) {
        part->kind = TG_OPTIONAL;
    } else if (part->role == TG_ROLE_TREE) {
        tgi_struct_view view;
        if (!tgi_tree_open(pointer, &view, err))
            return false;
        *part = view.part;
    } else if (part->role == TG_ROLE_POINTER) {
        *part = (tgi_part){pointer, part->type, .kind = TG_RECORD, .role = TG_ROLE_STRUCT};
    } else {
        part->kind = part->role == TG_ROLE_STRING   ? TG_STATIC
                     : part->role == TG_ROLE_BUFFER ? TG_BUFFER
                     : part->role == TG_ROLE_ARRAY  ? TG_ARRAY
                                                    : TG_PARAMETER;
    }
    return true;
}

static bool size_suits(size_t size, tg_role role, const tg_struct_type *type) {
    switch (role) {
    case TG_ROLE_STRUCT:
        return type && size == type->size;
    case TG_ROLE_POINTER:
        return type && size == sizeof(void *);
    case TG_ROLE_MODE:
    case TG_ROLE_BOOL:
        return size == sizeof(bool);
    case TG_ROLE_INT:
    case TG_ROLE_UNSIGNED:
        return is_integer_size(size);
    case TG_ROLE_FLOAT:
        return size == sizeof(float) || size == sizeof(double);
    default:
        return role >= TG_ROLE_PARAMETER && role <= TG_ROLE_STRING && size == sizeof(void *);
    }
}

static bool check_name(const char *name, tg_error *err) {
    return (name && *name && !strchr(name, '.')) ||
           tg_fail(err, TG_ERROR_ARGUMENT, "the field name \"%s\" is empty or has a dot",
                   name ? name : "");
}

void tg_report(tg_reporter *reporter, const char *name, tg_field_form form, const void *address,
               size_t size, size_t count, tg_role role, const tg_struct_type *type) {
    if (!reporter || reporter->done)
        return;
    reporter->done = true;
    tg_error *err = reporter->err;
    tgi_part part = {(void *)address,         type, count, TG_LIST, (uint8_t)role, (uint8_t)size,
                     form == TG_FORM_OPTIONAL};
    const bool is_list = form == TG_FORM_ARRAY || form == TG_FORM_LIST;
    if (!check_name(name, err))
        return;
    if (!size_suits(size, role, type))
        tg_fail(err, TG_ERROR_ARGUMENT, "the field %s, of %zu bytes, is not what its TG_AS_ says",
                name, size);
    else if (is_list && count > PTRDIFF_MAX / (size ? size : 1))
        tg_fail(err, TG_ERROR_ARGUMENT, "the count of the field %s is negative or too large", name);
    else if (!address && (!is_list || count))
        tg_fail(err, TG_ERROR_ARGUMENT, "the field %s is NULL, but its count is %zu", name, count);
    else if (is_list || resolve(&part, err))
        reporter->done = !reporter->callback(reporter->context, name, &part);
}

static size_t read_count(const char *object, const tg_field *field) {
    if (!is_integer_size(field->count_size))
        return SIZE_MAX;
    return (size_t)read_integer(object + field->count, field->count_size,
                                field->count_size >= sizeof(int));
}

bool tgi_part_fields(const tgi_part *record, tgi_field_callback *callback, void *context,
                     tg_error *err) {
    tg_reporter reporter = {callback, context, false, err};
    const tg_struct_type *type = record->type;
    char *object = record->address;
    for (size_t i = 0; i < type->field_count && !reporter.done; i++) {
        const tg_field *field = &type->fields[i];
        const bool indirect = field->form == TG_FORM_LIST;
        tg_report(&reporter, field->name, field->form,
                  indirect ? read_pointer(object + field->offset) : object + field->offset,
                  field->size, indirect ? read_count(object, field) : field->count, field->role,
                  field->type);
    }
    if (type->visit && !reporter.done)
        type->visit(object, &reporter);
    return !err->code;
}

static bool count_field(void *count, const char *name, const tgi_part *field) {
    (void)name, (void)field;
    ++*(size_t *)count;
    return true;
}

size_t tgi_part_count(const tgi_part *part, tg_error *err) {
    const tgi_subtree *node = tgi_part_node(part);
    if (node)
        return node->kind <= TG_VARIANT ? node->count : 0;
    size_t count = part->kind == TG_LIST ? part->count : 0;
    if (part->kind == TG_RECORD && !part->type->visit)
        return part->type->field_count;
    if (part->kind == TG_RECORD)
        tgi_part_fields(part, count_field, &count, err);
    return count;
}

tg_leaf tgi_part_leaf(const tgi_part *part) {
    if (!part->role)
        return tgi_part_node(part)->leaf;
    return (tg_leaf){part->kind, part->role == TG_ROLE_FROZEN, read_pointer(part->address)};
}

static double read_real(const void *address, size_t size) {
    union {
        float narrow;
        double wide;
    } value = {0};
    memcpy(&value, address, size);
    return size == sizeof(float) ? value.narrow : value.wide;
}

tg_static tgi_part_value(const tgi_part *part) {
    switch (part->role) {
    case 0:
        return tgi_part_node(part)->value;
    case TG_ROLE_INT:
    case TG_ROLE_UNSIGNED:
        return (tg_static){TG_STATIC_INT, .integer = read_integer(part->address, part->size,
                                                                  part->role == TG_ROLE_INT)};
    case TG_ROLE_FLOAT:
        return (tg_static){TG_STATIC_FLOAT, .real = read_real(part->address, part->size)};
    case TG_ROLE_STRING:
        return (tg_static){TG_STATIC_STRING, .string = read_pointer(part->address)};
    default:
        return (tg_static){TG_STATIC_BOOL, .boolean = *(const unsigned char *)part->address != 0};
    }
}

bool tgi_part_item(const tgi_part *list, size_t index, tgi_part *item, tg_error *err) {
    if (!list->role) {
        *item = tgi_part_of(tgi_part_node(list)->items[index]);
        return true;
    }
    const size_t size = list->role == TG_ROLE_STRUCT ? list->type->size : list->size;
    *item = (tgi_part){(char *)list->address + index * size, list->type, .role = list->role,
                       .size = list->size};
    return resolve(item, err);
}

bool tgi_part_unwrap(tgi_part *part) {
    while (tgi_kind_is_wrapper(part->kind)) {
        const tgi_subtree *node = tgi_part_node(part);
        if (!node || !node->content)
            return false;
        *part = tgi_part_of(node->content);
    }
    return true;
}

typedef struct field_search {
    tgi_key key;
    size_t ordinal;
    tgi_part found;
} field_search;

static bool match_field(void *context, const char *name, const tgi_part *field) {
    field_search *search = context;
    if (!strncmp(name, search->key.text, search->key.length) && !name[search->key.length]) {
        search->found = *field;
        return false;
    }
    search->ordinal++;
    return true;
}

bool tgi_part_enter(tgi_part *part, tgi_key key, size_t *ordinal, tg_error *err) {
    if (tgi_kind_is_indexed(part->kind))
        return tgi_key_index(key, ordinal) && *ordinal < tgi_part_count(part, err) &&
               tgi_part_item(part, *ordinal, part, err);
    if (!tgi_kind_is_keyed(part->kind))
        return false;
    if (!part->role) {
        const tgi_subtree *node = tgi_subtree_find(tgi_part_node(part), key);
        if (node)
            *part = tgi_part_of(node);
        return node != NULL;
    }
    field_search search = {.key = key};
    if (!tgi_part_fields(part, match_field, &search, err) || !search.found.kind)
        return false;
    *part = search.found;
    *ordinal = search.ordinal;
    return true;
}
