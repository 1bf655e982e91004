/* Changes one field of an ONNX file, and keeps the lengths of the messages around it right. */
#include "fuzz.h"

#include <string.h>

enum { MAX_FIELDS = 4096, MAX_DEPTH = 40, MAX_TEXT = 256 };
enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };
enum { TENSOR_DIMS = 1, TENSOR_TYPE = 2, TENSOR_DATA = 9, NODE_OPERATOR = 4 };

typedef enum kind {
    PLAIN,
    MODEL,
    OPSET,
    FUNCTION,
    GRAPH,
    NODE,
    ATTRIBUTE,
    TENSOR,
    ENTRY,
    SPARSE,
    PORT,
    TYPE,
    TENSOR_TYPE_OF,
    SHAPE,
    DIMENSION,
    KINDS
} kind;

/* By message and field number, as in onnx.proto. */
static const kind inner_kinds[KINDS][26] = {
    [MODEL] = {[7] = GRAPH, [8] = OPSET, [25] = FUNCTION},
    [FUNCTION] = {[7] = NODE, [9] = OPSET, [11] = ATTRIBUTE},
    [GRAPH] = {[1] = NODE, [5] = TENSOR, [11] = PORT, [12] = PORT, [13] = PORT, [15] = SPARSE},
    [NODE] = {[5] = ATTRIBUTE},
    [ATTRIBUTE] = {[5] = TENSOR, [6] = GRAPH, [22] = SPARSE},
    [TENSOR] = {[13] = ENTRY},
    [SPARSE] = {[1] = TENSOR, [2] = TENSOR},
    [PORT] = {[2] = TYPE},
    [TYPE] = {[1] = TENSOR_TYPE_OF},
    [TENSOR_TYPE_OF] = {[2] = SHAPE},
    [SHAPE] = {[1] = DIMENSION},
};

typedef struct field {
    size_t start, value, payload, end; /* a length lies between `value` and `payload` */
    uint64_t number, integer;
    int type, parent;
    kind owner, own;
} field;

typedef struct field_list {
    field items[MAX_FIELDS];
    int count;
} field_list;

static void list_fields(field_list *list, bytes message, size_t at, int parent, int depth) {
    uint64_t tag = 0;
    while (list->count < MAX_FIELDS && depth < MAX_DEPTH) {
        field own = {at, .parent = parent, .owner = parent < 0 ? MODEL : list->items[parent].own};
        if (!read_varint(message, &at, &tag))
            return;
        own.number = tag >> 3;
        own.type = (int)(tag & 7);
        own.value = at;
        if ((own.type == VARINT || own.type == BYTES) && !read_varint(message, &at, &own.integer))
            return;
        const uint64_t size = own.type == BYTES     ? own.integer
                              : own.type == FIXED32 ? 4
                              : own.type == FIXED64 ? 8
                                                    : 0;
        if (size > message.size - at)
            return;
        own.payload = own.type == BYTES ? at : own.value;
        own.end = at += size;
        if (own.type == BYTES && own.number < COUNT(inner_kinds[0]))
            own.own = inner_kinds[own.owner][own.number];
        list->items[list->count++] = own;
        if (own.own)
            list_fields(list, (bytes){message.data, own.end}, own.payload, list->count - 1,
                        depth + 1);
    }
}

/* The field `index` and those around it held `old_size - input->size` more bytes. */
static bool mend_lengths(buffer *input, const field_list *list, int index, size_t old_size) {
    for (; index >= 0; index = list->items[index].parent) {
        const field *own = &list->items[index];
        if (!replace_by_varint(input, own->value, own->payload - own->value,
                               own->integer + input->size - old_size))
            return false;
    }
    return true;
}

/* Makes the raw data of a tensor as long as its header says. */
static void mend_tensor(buffer *input, field_list *list, int tensor) {
    static const uint8_t widths[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2};
    list->count = 0;
    list_fields(list, (bytes){input->data, input->size}, 0, -1, 0);
    uint64_t size = 1;
    int data = -1;
    for (int i = tensor + 1; i < list->count; i++) {
        const field *own = &list->items[i];
        if (own->parent == tensor && own->number == TENSOR_DIMS)
            size *= own->integer;
        if (own->parent == tensor && own->number == TENSOR_TYPE)
            size *= own->integer < COUNT(widths) ? widths[own->integer] : 1;
        if (own->parent == tensor && own->number == TENSOR_DATA && own->type == BYTES)
            data = i;
    }
    const size_t old_size = input->size;
    if (data < 0 || size > 4096)
        return;
    const field *own = &list->items[data];
    const size_t kept = size < own->integer ? size : own->integer;
    if (replace(input, own->payload + kept, own->integer - kept, (bytes){NULL, size - kept}))
        mend_lengths(input, list, data, old_size);
}

static void change_word(buffer *input, const field *own) {
    const size_t size = own->end - own->payload;
    const size_t width = size % 8 || !pick(input, 3) ? 4 : 8;
    uint8_t *word = input->data + own->payload + pick(input, size / width) * width;
    int64_t integer = 0;
    memcpy(&integer, word, width);
    integer = pick_number(input, integer);
    const float real = (float)pick_real(input);
    memcpy(word, width == 4 && pick(input, 4) ? (const void *)&real : &integer, width);
}

static bool change_text(buffer *input, const field *own) {
    uint8_t text[MAX_TEXT];
    bytes with = {text, own->integer < MAX_TEXT ? own->integer : MAX_TEXT};
    int operators = 0;
    if (own->owner == NODE && own->number == NODE_OPERATOR) {
        while (tg_onnx_operator_at(operators))
            operators++;
        const char *name = tg_onnx_operator_at(operators ? (int)pick(input, (size_t)operators) : 0);
        name = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
        with = (bytes){(const uint8_t *)name, strlen(name)};
    } else {
        memcpy(text, input->data + own->payload, with.size);
        with.size = pick(input, 2) ? LLVMFuzzerMutate(text, with.size, MAX_TEXT) : 0;
    }
    return replace(input, own->payload, own->integer, with);
}

/* Puts a field of the donor that could stand there in place of `own`, or after it. */
static bool borrow(buffer *input, const field *own) {
    static field_list others;
    others.count = 0;
    list_fields(&others, input->donor, 0, -1, 0);
    const bool adds = !pick(input, 3);
    const field *found = NULL;
    size_t seen = 0;
    for (const field *other = others.items; other < others.items + others.count; other++)
        if (other->owner == own->owner && (other->number == own->number || (adds && other->own)) &&
            !pick(input, ++seen))
            found = other;
    return found && replace(input, adds ? own->end : own->start, adds ? 0 : own->end - own->start,
                            (bytes){input->donor.data + found->start, found->end - found->start});
}

/* Numbers get most of the turns, since a changed name seldom gets far. */
static int pick_field(buffer *input, const field_list *list) {
    int index = 0;
    for (int tries = 0; tries < 4; tries++) {
        index = (int)pick(input, (size_t)list->count);
        const field *own = &list->items[index];
        if (own->owner == ATTRIBUTE ? own->type != BYTES && own->number != 20
                                    : own->owner == TENSOR || own->owner == DIMENSION)
            break;
    }
    return index;
}

bool mutate_onnx(buffer *input) {
    static field_list list;
    list.count = 0;
    list_fields(&list, (bytes){input->data, input->size}, 0, -1, 0);
    if (!list.count)
        return false;
    const int index = pick_field(input, &list);
    const field own = list.items[index];
    const size_t old_size = input->size;
    const size_t way = pick(input, 10);
    const bool is_data = own.owner == TENSOR && own.number == TENSOR_DATA;
    int mended = own.parent;
    if (way == 0) {
        replace(input, own.start, own.end - own.start, (bytes){0});
    } else if (way == 1 || own.own || (way < 7 && own.type == BYTES && !is_data)) {
        borrow(input, &own);
    } else if (own.type == VARINT) {
        replace_by_varint(input, own.value, own.end - own.value,
                          (uint64_t)pick_number(input, (int64_t)own.integer));
    } else if (own.end - own.payload >= 4 && (own.type != BYTES || is_data)) {
        change_word(input, &own);
    } else if (own.type == BYTES) {
        change_text(input, &own);
        mended = index;
    }
    if (mend_lengths(input, &list, mended, old_size) && own.owner == TENSOR && pick(input, 8))
        mend_tensor(input, &list, own.parent);
    return true;
}
