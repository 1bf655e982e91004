/* Needs `formula`, RESULT, INPUT_COUNT and INPUTS. */

#define INPUT(type, i) POINTER(const type, inputs[i])[offsets[1 + i]]

KERNEL(map, tgi_map_arguments) {
    const int64_t index = GLOBAL_INDEX;
    if (index >= args.walk.count)
        return;
    int64_t offsets[1 + INPUT_COUNT];
    locate(&args.walk, args.strides, 1 + INPUT_COUNT, index, offsets);
    POINTER(RESULT, result)[offsets[0]] = formula(INPUTS);
}
