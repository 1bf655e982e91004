/* Our declarations of the driver, NVRTC and cuBLASLt against the toolkit's headers. */
#include "gpu/cuda/api.h"
#include "support/support.h"

#ifdef HAS_TOOLKIT
#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

static void constants_agree(void **state) {
    (void)state;
#define CHECK_CONSTANT(name, value) assert_int_equal(name, TGI_##name);
    TGI_CUDA_CONSTANTS(CHECK_CONSTANT)
}

#define CHECK_FIELD(ours, field, theirs, their_field)                                              \
    assert_int_equal(offsetof(ours, field), offsetof(theirs, their_field))

static void structs_agree(void **state) {
    (void)state;
    assert_int_equal(sizeof(tgi_cu_launch_attribute), sizeof(CUlaunchAttribute));
    CHECK_FIELD(tgi_cu_launch_attribute, id, CUlaunchAttribute, id);
    CHECK_FIELD(tgi_cu_launch_attribute, value, CUlaunchAttribute,
                value.programmaticStreamSerializationAllowed);
    assert_int_equal(sizeof(tgi_cu_launch), sizeof(CUlaunchConfig));
    CHECK_FIELD(tgi_cu_launch, grid, CUlaunchConfig, gridDimX);
    CHECK_FIELD(tgi_cu_launch, block, CUlaunchConfig, blockDimX);
    CHECK_FIELD(tgi_cu_launch, shared_bytes, CUlaunchConfig, sharedMemBytes);
    CHECK_FIELD(tgi_cu_launch, stream, CUlaunchConfig, hStream);
    CHECK_FIELD(tgi_cu_launch, attributes, CUlaunchConfig, attrs);
    CHECK_FIELD(tgi_cu_launch, attribute_count, CUlaunchConfig, numAttrs);
    CHECK_FIELD(tgi_cu_launch_attribute, value[2], CUlaunchAttribute, value.clusterDim.z);
    assert_int_equal(sizeof(tgi_cu_tensor_map), sizeof(CUtensorMap));
    assert_true(_Alignof(tgi_cu_tensor_map) >= _Alignof(CUtensorMap));
    assert_int_equal(sizeof(tgi_lt_algorithm), sizeof(cublasLtMatmulAlgo_t));
    assert_int_equal(sizeof(tgi_lt_choice), sizeof(cublasLtMatmulHeuristicResult_t));
    CHECK_FIELD(tgi_lt_choice, algorithm, cublasLtMatmulHeuristicResult_t, algo);
    assert_true(sizeof(tgi_lt_operation) >= sizeof(cublasLtMatmulDescOpaque_t));
    assert_true(sizeof(tgi_lt_layout) >= sizeof(cublasLtMatrixLayoutOpaque_t));
    assert_true(sizeof(tgi_lt_preference) >= sizeof(cublasLtMatmulPreferenceOpaque_t));
}

/* The structs agree, so theirs stand for ours. In C, their enums are compatible with `unsigned`. */
#define tgi_cu_launch CUlaunchConfig
#define tgi_cu_tensor_map CUtensorMap
#define tgi_lt_algorithm cublasLtMatmulAlgo_t
#define tgi_lt_choice cublasLtMatmulHeuristicResult_t
#define tgi_lt_operation cublasLtMatmulDescOpaque_t
#define tgi_lt_layout cublasLtMatrixLayoutOpaque_t
#define tgi_lt_preference cublasLtMatmulPreferenceOpaque_t

#define TEXT_OF(expanded) #expanded
/* The header renames a function that has a newer version, and we must load that one. */
#define CHECK_FUNCTION(name, symbol, ...)                                                          \
    assert_string_equal(#symbol, TEXT_OF(symbol));                                                 \
    if (!__builtin_types_compatible_p(__typeof__(symbol), unsigned(__VA_ARGS__)))                  \
        fail_msg("%s has another type", #symbol);

static void functions_agree(void **state) {
    (void)state;
    TGI_CU_FUNCTIONS(CHECK_FUNCTION)
    TGI_NVRTC_FUNCTIONS(CHECK_FUNCTION)
    TGI_LT_FUNCTIONS(CHECK_FUNCTION)
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(constants_agree),
                                          cmocka_unit_test(structs_agree),
                                          cmocka_unit_test(functions_agree)};
#else
static void declarations_agree(void **state) {
    (void)state;
    print_message("This needs the CUDA toolkit's headers, beside an nvcc on PATH.\n");
    skip();
}

static const struct CMUnitTest tests[] = {cmocka_unit_test(declarations_agree)};
#endif

int main(void) {
    return cmocka_run_group_tests(tests, NULL, NULL);
}
