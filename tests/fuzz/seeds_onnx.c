/* A model for each ONNX operator, with known and with symbolic sizes. */
#include "onnx/builder.h"
#include "seeds.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_LIST = 32 };

typedef struct recipe {
    const char *operators; /* separated by spaces */
    /* As for `array`, separated by semicolons. One that starts with "=" is an initializer. */
    const char *operands;
    /* Such as "axis=1 alpha=0.5 mode=edge pads=[1,1]". */
    const char *attributes;
    int outputs; /* beyond the first */
    int opset;   /* if not the latest */
} recipe;

#define MATRIX "f32[3,4]"
#define IMAGE "f32[1,4,5,6]"
#define CHANNELS ";=f32[4]"
#define SCALE ";=f32[] 0.5;=u8[] 3"
#define WINDOW "kernel_shape=[3,2] strides=[2,1] pads=[1,0,1,1] dilations=[1,2] "
#define STEPS "hidden_size=2 layout=0 clip=3.0 direction="

static const recipe recipes[] = {
    {"Attention", "f32[2,4,3,8];f32[2,2,5,8];f32[2,2,5,8];bool[3,5]", "is_causal=1 softcap=2.0"},
    {"Attention", "f32[2,3,8];f32[2,3,8];f32[2,3,8];;f32[2,2,5,4];f32[2,2,5,4]",
     "q_num_heads=2 kv_num_heads=2 qk_matmul_output_mode=1 scale=0.5 left_window_size=2", 3},
    {"LinearAttention", "f32[2,3,8];f32[2,3,8];f32[2,3,8]",
     "q_num_heads=2 kv_num_heads=2 update_rule=linear", 1},
    {"RotaryEmbedding", "f32[2,2,3,8];=f32[100,2];=f32[100,2];i64[2,3]",
     "interleaved=1 rotary_embedding_dim=4 num_heads=2"},
    {"DepthToSpace SpaceToDepth", "f32[1,4,2,6]", "blocksize=2 mode=CRD"},
    {"Split", MATRIX ";=i64[2] 1 3", "axis=1", 1},
    {"Split", MATRIX, "axis=0 num_outputs=2", 1},
    {"Tile Expand Reshape CenterCropPad", "f32[2,3];=i64[2] 2 3"},
    {"Constant", "", "value_ints=[1,2]"},
    {"ConstantOfShape", "=i64[2] 2 3"},
    {"Range", "=i64[] 1;=i64[] 9;=i64[] 2"},
    {"Range", "=f32[] 1;=f32[] 9;=f32[] 2"},
    {"Shape", IMAGE, "start=1 end=-1"},
    {"Conv", IMAGE ";=f32[4,2,3,2]" CHANNELS, WINDOW "group=2"},
    {"Conv ConvTranspose", IMAGE ";=f32[4,4,3,3]", "auto_pad=SAME_UPPER strides=[1,1]"},
    {"ConvTranspose", IMAGE ";=f32[4,2,3,2]", WINDOW "group=2 output_padding=[1,0]"},
    {"CausalConvWithState", "f32[2,4,5];=f32[4,1,3]" CHANNELS ";f32[2,4,2]", "activation=silu", 1},
    {"DeformConv", "f32[1,1,3,3];=f32[1,1,2,2];f32[1,8,2,2]",
     "group=1 offset_group=1 pads=[0,0,0,0]"},
    {"Col2Im", "f32[1,5,5];=i64[2] 5 5;=i64[2] 1 5", "strides=[1,1] pads=[0,0,0,0]"},
    {"MaxPool", IMAGE, WINDOW "ceil_mode=1 storage_order=0", 1},
    {"MaxPool AveragePool LpPool GlobalLpPool", IMAGE,
     WINDOW "ceil_mode=0 count_include_pad=1 p=3"},
    {"MaxUnpool", "f32[1,1,2,2];i64[1,1,2,2]", "kernel_shape=[2,2] strides=[2,2]"},
    {"BitShift", "u8[3];u8[3]", "direction=LEFT"},
    {"Cast BitCast", "i32[3]", "to=12"},
    {"Clip", MATRIX ";=f32[] 0;=f32[] 1"},
    {"Mod Div Pow", "i64[3];i64[3]", "fmod=0"},
    {"Where", "bool[3,1];" MATRIX CHANNELS},
    {"Gather GatherElements", MATRIX ";i64[3,2]", "axis=1"},
    {"GatherND", "f32[2,3,4];i64[2,1]", "batch_dims=1"},
    {"ScatterElements", MATRIX ";i64[3,2];f32[3,2]", "axis=1 reduction=add"},
    {"Scatter", MATRIX ";i64[3,2];f32[3,2]", "axis=1", .opset = 10},
    {"ScatterND", MATRIX ";i64[2,1];f32[2,4]", "reduction=max"},
    {"TensorScatter", "f32[2,5,4];f32[2,3,4];i64[2]", "axis=1 mode=circular"},
    {"ReverseSequence", MATRIX ";i64[4]", "batch_axis=1 time_axis=0"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", MATRIX ";i64[3]" CHANNELS,
     "ignore_index=1 reduction=mean"},
    {"EyeLike", MATRIX, "k=1 dtype=7"},
    {"OneHot", "i64[3];=i64[] 4;=f32[2]", "axis=0"},
    {"Trilu CumSum CumProd", MATRIX ";=i64[] 1", "upper=0 exclusive=1 reverse=1"},
    {"TfIdfVectorizer", "i64[2,6]",
     "mode=TF min_gram_length=1 max_gram_length=2 max_skip_count=1 ngram_counts=[0,2] "
     "ngram_indexes=[0,1,2] pool_int64s=[0,1,1,0]"},
    {"BatchNormalization", IMAGE CHANNELS CHANNELS CHANNELS CHANNELS, "training_mode=0"},
    {"GroupNormalization InstanceNormalization", IMAGE CHANNELS CHANNELS, "num_groups=2"},
    {"LayerNormalization", MATRIX CHANNELS CHANNELS, "axis=-1 epsilon=0.1 stash_type=1", 2},
    {"com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
     "f32[2,3,4];f32[2,3,4]" CHANNELS CHANNELS},
    {"LRN", IMAGE, "size=3 beta=0.5"},
    {"Pad", MATRIX ";=i64[4] 1 2 0 -1;=f32[] 1", "mode=constant"},
    {"Pad", MATRIX ";=i64[2] 1 2;;=i64[1] 1", "mode=reflect"},
    {"Pad", MATRIX, "mode=edge pads=[1,0,2,1]", .opset = 10},
    {"Compress", MATRIX ";bool[4]", "axis=1"},
    {"TopK", MATRIX ";=i64[1] 2", "axis=1 largest=0", 1},
    {"Unique", MATRIX, "axis=0 sorted=0", 3},
    {"Det", "f32[2,3,3]"},
    {"Einsum", "f32[2,3,4];f32[4,4]", "equation=...ij,jj->i..."},
    {"Gemm MatMul", MATRIX ";=f32[4,4]", "transB=1 transA=0 alpha=0.5"},
    {"QuantizeLinear", MATRIX ";=f32[3,2];=u8[3,2]", "axis=1 block_size=2"},
    {"DequantizeLinear", "u8[3,4]" CHANNELS ";=u8[4]", "axis=1"},
    {"DynamicQuantizeLinear", MATRIX, "", 2},
    {"MatMulInteger", "u8[3,4];=i8[4,2];=u8[] 1"},
    {"ConvInteger", "u8[1,2,5,6];=u8[2,2,3,2];=u8[] 1", WINDOW},
    {"QLinearMatMul", "u8[3,4]" SCALE ";=u8[4,2]" SCALE SCALE},
    {"QLinearConv", "u8[1,2,5,6]" SCALE ";=u8[2,2,3,2]" SCALE SCALE ";=i32[2]", WINDOW},
    {"com.microsoft.MatMulNBits", "f32[3,32];=u8[2,1,16];=f32[2];=u8[2]",
     "K=32 N=2 bits=4 block_size=32"},
    {"Dropout", MATRIX ";=f32[] 0.5;=bool[] 1", "seed=1", 1},
    {"Multinomial", MATRIX, "sample_size=2 seed=1.0"},
    {"RandomNormal RandomUniform", "", "shape=[2,3] dtype=1 seed=1.0"},
    {"RNN", "f32[5,3,4];=f32[2,2,4];=f32[2,2,2];=f32[2,4];i32[3]", STEPS "bidirectional", 1},
    {"GRU", "f32[5,3,4];=f32[1,6,4];=f32[1,6,2];=f32[1,12]", STEPS "reverse linear_before_reset=1",
     1},
    {"LSTM", "f32[5,3,4];=f32[1,8,4];=f32[1,8,2];=f32[1,16];;f32[1,3,2];f32[1,3,2];=f32[1,6]",
     STEPS "forward", 2},
    {"ArgMax ArgMin Hardmax Softmax LogSoftmax Flatten LpNormalization", IMAGE,
     "axis=1 keepdims=0 select_last_index=1"},
    {"ReduceSum ReduceMax ReduceMean ReduceLogSumExp Squeeze Unsqueeze", IMAGE ";=i64[1] 0",
     "keepdims=0"},
    {"ReduceProd ReduceL2 Squeeze Unsqueeze", IMAGE, "axes=[0]", .opset = 11},
    {"Resize", IMAGE ";;=f32[4] 1 1 2 0.6", "mode=linear antialias=1"},
    {"Resize", IMAGE ";;;=i64[2] 3 9", "mode=cubic axes=[2,3] keep_aspect_ratio_policy=not_larger"},
    {"Resize", IMAGE ";=f32[2] 0.2 0.9;;=i64[1] 4",
     "axes=[3] nearest_mode=floor coordinate_transformation_mode=tf_crop_and_resize"},
    {"Upsample", IMAGE ";=f32[4] 1 1 2 3", "mode=nearest", .opset = 9},
    {"GridSample", IMAGE ";f32[1,3,3,2]", "mode=cubic padding_mode=reflection align_corners=1"},
    {"AffineGrid", "f32[1,2,3];=i64[4] 1 2 3 4", "align_corners=0"},
    {"RoiAlign", IMAGE ";f32[2,4];=i64[2] 0 0", "output_height=2 output_width=3 sampling_ratio=2"},
    {"Slice", IMAGE ";=i64[2] 1 -1;=i64[2] 3 0;=i64[2] 1 3;=i64[2] 1 -2"},
    {"Concat", MATRIX ";f32[3,2]", "axis=1"},
    {"Transpose", IMAGE, "perm=[0,3,1,2]"},
    {"BlackmanWindow HammingWindow HannWindow", "=i64[] 8", "periodic=0 output_datatype=1"},
    {"DFT", "f32[2,6,1];=i64[] 8;=i64[] 1", "onesided=1 inverse=0"},
    {"STFT", "f32[1,16,1];=i64[] 2;=f32[4];=i64[] 4", "onesided=1"},
    {"MelWeightMatrix", "=i64[] 4;=i64[] 16;=i64[] 8000;=f32[] 0;=f32[] 4000"},
    {"NonMaxSuppression", "f32[1,5,4];f32[1,2,5];=i64[1] 3;=f32[1] 0.5;=f32[1] 0",
     "center_point_box=0"},
    /* These have bodies, and so models of their own. */
    {"If Loop Scan"},
};

/* Several nodes that the importer takes as one. */
typedef struct chain {
    const char *operands;
    const char *nodes; /* each an operator, inputs, outputs and attributes. The result is y */
} chain;

static const chain chains[] = {
    {MATRIX CHANNELS CHANNELS ";=f32[] 2;=f32[] 0.01",
     "ReduceMean a m axes=[-1];Sub a,m n;Pow n,d o;ReduceMean o p axes=[-1];Add p,e q;Sqrt q r;"
     "Div n,r s;Mul s,b t;Add t,c y"},
    {MATRIX ";=f32[] 1.41421356;=f32[] 1;=f32[] 0.5",
     "Div a,b m;Erf m n;Add n,c o;Mul a,o p;Mul p,d y"},
    {"f32[1,2,3,4];f32[1,2,5,4];f32[1,2,5,4];bool[3,5];=f32[] 2;=f32[] -inf",
     "Transpose b m perm=[0,1,3,2];MatMul a,m n;Div n,e o;Where d,o,f p;Softmax p q;MatMul q,c y"},
    {"f32[1,2,3,4];f32[1,1,3,2];=i64[1] 0;=i64[1] 2;=i64[1] 4;=i64[1] 3",
     "Concat b,b m axis=3;Cos m n;Sin m o;Slice a,c,d,f p;Slice a,d,e,f q;Neg q r;"
     "Concat r,p s axis=3;Mul a,n t;Mul s,o u;Add t,u y"},
    {"f32[3,32];=u8[32,2]" SCALE ";=f32[2]", "DequantizeLinear b,c,d m;MatMul a,m n;Add n,e y"},
    {"f32[3,32];=i8[32,2];=f32[] 0.5",
     "DynamicQuantizeLinear a m,n,o;MatMulInteger m,b,o p;Cast p q to=1;Mul n,c r;Mul q,r y"},
    {IMAGE ";=u8[4,4,3,3]" SCALE,
     "QuantizeLinear a,c,d m;DequantizeLinear m,c,d n;DequantizeLinear b,c,d o;Conv n,o y"},
    {"i64[3];=u8[100,32]" SCALE, "Gather b,a m;DequantizeLinear m,c,d y"},
    {IMAGE ";=f32[4,1,3,3];=f32[4,4,1,1]" CHANNELS,
     "Conv a,b m group=4 pads=[1,1,1,1];BatchNormalization m,d,d,d,d n;Relu n o;Conv o,c,d p;"
     "Add p,a q;MaxPool q y kernel_shape=[2,2]"},
};

/* An operator without a recipe takes the first of these that suits it. */
static const char *const plain_operands[] = {
    IMAGE,    MATRIX,    MATRIX CHANNELS,    MATRIX ";" MATRIX, "i32[3];i32[3]", "bool[3];bool[3]",
    "i32[3]", "bool[3]", MATRIX ";=i64[] 1",
};

static proto attribute(const char *name, char *value) {
    int64_t items[8];
    int count = 0;
    if (*value == '[') {
        while (*value != ']')
            items[count++] = strtoll(value + 1, &value, 10);
        return onnx_integers(name, TG_VIEW(items, TG_I64, count));
    }
    if (!strchr("-0123456789", *value))
        return onnx_string(name, value);
    return strchr(value, '.') ? onnx_real(name, strtof(value, NULL))
                              : onnx_integer(name, strtoll(value, NULL, 10));
}

static proto attributes_of(const char *text) {
    char copy[256];
    snprintf(copy, sizeof copy, "%s", text ? text : "");
    proto fields = NOTHING;
    for (char *rest = copy; rest && *rest;) {
        char *value = strsep(&rest, " ");
        const char *name = strsep(&value, "=");
        fields = JOIN(fields, attribute(name, value));
    }
    return fields;
}

#define APPEND(text, ...) snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

static proto operand(const char *name, const char *text, bool is_symbolic) {
    const tg_view values = array(text + (*text == '='));
    if (*text == '=')
        return onnx_initializer(name, values);
    char sizes[64] = "";
    for (int axis = 0; axis < values.rank; axis++)
        APPEND(sizes, "%s%s%d", axis ? "," : "", is_symbolic && values.shape[axis] > 1 ? "n" : "",
               (int)values.shape[axis]);
    return onnx_input(name, values.dtype, sizes);
}

/* They are called a, b, c and so on. `inputs` gets that list. */
static proto operands_of(const char *list, bool is_symbolic, char inputs[LONGEST_LIST]) {
    char copy[256], names[LONGEST_LIST] = "";
    snprintf(copy, sizeof copy, "%s", list);
    proto fields = NOTHING;
    char name[] = "a";
    for (char *rest = *copy ? copy : NULL; rest; name[0]++) {
        const char *text = strsep(&rest, ";");
        APPEND(names, "%s%s", *text ? name : "", rest ? "," : "");
        fields = *text ? JOIN(fields, operand(name, text, is_symbolic)) : fields;
    }
    memcpy(inputs, names, sizeof names);
    return fields;
}

static proto model_of(const char *op, const recipe *own, bool is_symbolic) {
    char inputs[LONGEST_LIST], outputs[LONGEST_LIST] = "";
    proto graph = operands_of(own->operands, is_symbolic, inputs);
    for (char name[] = "u"; name[0] <= 'u' + own->outputs; name[0]++) {
        APPEND(outputs, "%s%s", *outputs ? "," : "", name);
        graph = JOIN(graph, onnx_output(name, TG_F32, NULL));
    }
    return onnx_model(own->opset ? own->opset : 28,
                      JOIN(graph, onnx_node(op, inputs, outputs, attributes_of(own->attributes))));
}

static proto model_of_chain(const chain *own, bool is_symbolic) {
    char inputs[LONGEST_LIST], copy[512];
    proto graph = operands_of(own->operands, is_symbolic, inputs);
    snprintf(copy, sizeof copy, "%s", own->nodes);
    for (char *rest = copy; rest;) {
        char *words = strsep(&rest, ";");
        const char *op = strsep(&words, " ");
        const char *reads = strsep(&words, " ");
        const char *writes = strsep(&words, " ");
        graph = JOIN(graph, onnx_node(op, reads, writes, attributes_of(words)));
    }
    return onnx_model(17, JOIN(graph, onnx_output("y", TG_F32, NULL)));
}

static bool write_if_imported(proto model, tg_error *err) {
    tg_graph *graph = tg_onnx_import_memory(model.bytes, model.size, NULL, err);
    if (graph)
        write_file(seed_path("onnx"), model.bytes, model.size);
    tg_graph_free(graph);
    return graph != NULL;
}

static bool lists(const char *names, const char *name) {
    char all[256], one[256];
    snprintf(all, sizeof all, " %s ", names);
    snprintf(one, sizeof one, " %s ", name);
    return strstr(all, one) != NULL;
}

static bool write_operator(const char *op) {
    tg_error err = {0};
    bool is_covered = false;
    for (const recipe *own = recipes; own < recipes + COUNT(recipes); own++) {
        if (!lists(own->operators, op))
            continue;
        is_covered = true;
        if (own->operands && write_if_imported(model_of(op, own, false), &err))
            write_if_imported(model_of(op, own, true), NULL);
    }
    for (size_t i = 0; !is_covered && i < COUNT(plain_operands); i++)
        is_covered = write_if_imported(model_of(op, &(recipe){op, plain_operands[i]}, true), NULL);
    if (err.code || !is_covered)
        fprintf(stderr, "%s needs a recipe that imports. %s\n", op, err.message);
    return is_covered && !err.code;
}

static void write_models_with_bodies(void) {
    const proto x = onnx_input("x", TG_F32, "n3,4");
    const proto y = onnx_output("y", TG_F32, NULL);
    const proto z = onnx_output("z", TG_F32, NULL);
    const proto result = onnx_output("r", TG_F32, NULL);
    const proto branch = JOIN(onnx_node("Relu", "x", "r", NOTHING), result);
    const proto step = JOIN(onnx_node("Add", "s,s", "r", NOTHING), result, result);
    const proto state = onnx_input("s", TG_F32, NULL);
    const proto loop_body =
        JOIN(onnx_input("i", TG_I64, ""), onnx_input("go", TG_BOOL, ""), state,
             onnx_node("Identity", "go", "on", NOTHING), onnx_output("on", TG_BOOL, ""), step);
    const proto graphs[] = {
        JOIN(onnx_input("c", TG_BOOL, ""),
             onnx_node("If", "c", "y",
                       JOIN(onnx_body("then_branch", branch), onnx_body("else_branch", branch)))),
        JOIN(z, operand("n", "=i64[] 3", false), operand("c", "=bool[] 1", false),
             onnx_node("Loop", "n,c,x", "y,z", onnx_body("body", loop_body))),
        JOIN(z, operand("a", "=f32[4]", false),
             onnx_node("Scan", "a,x", "y,z",
                       JOIN(onnx_body("body", JOIN(state, onnx_input("e", TG_F32, NULL), step)),
                            attributes_of("num_scan_inputs=1 scan_input_directions=[1] "
                                          "scan_input_axes=[0] scan_output_axes=[1]")))),
        JOIN(onnx_node("Shape", "x", "s", NOTHING), ONNX_LIST("k", 2, 1),
             onnx_node("Mul", "s,k", "t", NOTHING),
             onnx_node("ConstantOfShape", "t", "c", onnx_values("value", ONNX_F32S(1))),
             onnx_node("Concat", "x,c", "y", onnx_integer("axis", 0))),
        onnx_node("own.Scaled", "x", "y", onnx_real("slope", 2)),
    };
    const proto function =
        onnx_function("own.Scaled", 21, "a", "b",
                      onnx_node("LeakyRelu", "a", "b", onnx_reference("alpha", "slope")));
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(graphs); i++)
        write_if_imported(JOIN(onnx_model(21, JOIN(x, y, graphs[i])),
                               i + 1 == COUNT(graphs) ? function : NOTHING),
                          &err);
    assert_ok(&err);
    const proto stored = onnx_external_tensor("w", array("f32[4]"), "weights.bin", "8", "16");
    const proto external =
        onnx_model(21, JOIN(x, y, onnx_stored(stored), onnx_node("Add", "x,w", "y", NOTHING)));
    write_file(seed_path("onnx"), external.bytes, external.size);
}

/* Tensors that are stored in other ways than as raw bytes. */
static void write_models_with_odd_tensors(void) {
    enum { UINT4 = 21, INT32_DATA = 5, SPARSE_INITIALIZER = 15 };
    const proto y = onnx_output("y", TG_F32, NULL);
    const proto sparse =
        JOIN(proto_message(1, onnx_tensor("w", ONNX_F32S(1, 2))),
             proto_message(2, onnx_tensor("", ONNX_I64S(0, 3))), proto_integer(3, 4));
    const proto nibbles = JOIN(onnx_tensor_header("w", UINT4, TG_VIEW(NULL, TG_U8, 3)),
                               proto_integer(INT32_DATA, 0x21), proto_integer(INT32_DATA, 3));
    tg_error err = {0};
    write_if_imported(onnx_model(21, JOIN(y, proto_message(SPARSE_INITIALIZER, sparse),
                                          onnx_node("Neg", "w", "y", NOTHING))),
                      &err);
    write_if_imported(onnx_model(21, JOIN(y, onnx_stored(nibbles), operand("s", "f32[]", false),
                                          onnx_node("DequantizeLinear", "w,s", "y", NOTHING))),
                      &err);
    assert_ok(&err);
}

void write_onnx_seeds(void) {
    bool is_complete = true;
    for (int i = 0; tg_onnx_operator_at(i); i++)
        is_complete &= write_operator(tg_onnx_operator_at(i));
    tg_error err = {0};
    for (size_t i = 0; i < 2 * COUNT(chains); i++)
        write_if_imported(model_of_chain(&chains[i / 2], i % 2), &err);
    assert_ok(&err);
    write_models_with_bodies();
    write_models_with_odd_tensors();
    assert_true(is_complete);
}
