/* Views, and the public face of tensors. */
#include "support/support.h"

#include "tensor/view.h"

#include <math.h>

static const float six[] = {1, 2, 3, 4, 5, 6};

static void views_count_and_index(void **state) {
    (void)state;
    assert_int_equal(tg_view_count(tg_view_of(six, TG_F32, 0, NULL)), 1);
    assert_int_equal(tg_view_count(TG_VIEW(NULL, TG_F32, 2, 0)), 0);
    assert_int_equal(tg_view_count(TG_VIEW(NULL, TG_F32, 1 << 30, 2)), 2147483648);
    const tg_view view = TG_VIEW(six, TG_F32, 2, 3);
    assert_true(tg_view_get(view, 4) == 5);
    assert_true(isnan(tg_view_get(view, 6)) && isnan(tg_view_get(view, -1)));
    const tg_view column = TG_VIEW(six, TG_F32, 2, 1);
    assert_values(tgi_view_broadcast(&column, &view), 0, 1, 1, 1, 2, 2, 2);
}

static void bad_views_are_refused(void **state) {
    const struct {
        tg_view view;
        tg_code code;
        const char *text;
    } cases[] = {
        {TG_VIEW(six, TG_NO_DTYPE, 1), TG_ERROR_ARGUMENT, "not a dtype"},
        {TG_VIEW(six, TG_F32, 1, 1, 1, 1, 1, 1, 1, 1, 1), TG_ERROR_LIMIT, "rank 9"},
        {tg_view_of(six, TG_F32, 2, NULL), TG_ERROR_LIMIT, "rank"},
        {TG_VIEW(six, TG_F32, 2, -3), TG_ERROR_SHAPE, "f32[2,-3] has a negative size"},
        {TG_VIEW(six, TG_F32, 0, INT64_MAX, 4), TG_ERROR_LIMIT, "too large"},
        {TG_VIEW((const char *)six + 1, TG_F32, 1), TG_ERROR_ARGUMENT, "not aligned"},
        {TG_VIEW(NULL, TG_F32, 1), TG_ERROR_ARGUMENT, "is NULL"},
    };
    tg_error err = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_null(tg_tensor_constant(*state, cases[i].view, &err));
        assert_error(&err, cases[i].code, cases[i].text);
    }
    float out[6];
    assert_false(tg_view_copy(TG_VIEW(out, TG_F32, 3, 2), TG_VIEW(six, TG_F32, 2, 3), &err));
    assert_error(&err, TG_ERROR_SHAPE, "cannot copy f32[2,3] to f32[3,2]");
}

/* A view of that shape whose axes lie in memory in any order and direction. */
static tg_view scrambled(tg_arena *arena, uint64_t *seed, tg_dtype dtype, const tg_view *like) {
    tg_view view = random_view(arena, seed, tg_view_of(NULL, dtype, like->rank, like->shape));
    const int64_t first = random_between(seed, 0, 7);
    int64_t stride = 1;
    for (int i = 0; i < view.rank && tgi_view_count(like); i++) {
        const int axis = (int)((first + view.rank - i) % view.rank);
        const bool reversed = !random_between(seed, 0, 3);
        view.strides[axis] = reversed ? -stride : stride;
        if (reversed)
            view.data = tgi_view_at(&view, stride * (view.shape[axis] - 1));
        stride *= view.shape[axis];
    }
    return view;
}

static void copies_follow_any_strides(void **state) {
    uint64_t seed = 1;
    tg_error err = {0};
    for (int turn = 0; turn < 300; turn++) {
        tg_view like = {.rank = (int)random_between(&seed, 0, 4)};
        for (int axis = 0; axis < like.rank; axis++)
            like.shape[axis] = random_between(&seed, turn % 10 ? 1 : 0, 4);
        const tg_view source = scrambled(*state, &seed, TG_F32, &like);
        const tg_view copied = scrambled(*state, &seed, turn % 2 ? TG_F64 : TG_F32, &like);
        const tg_view read = scrambled(*state, &seed, turn % 2 ? TG_F64 : TG_F32, &like);
        tg_view_copy(copied, source, &err);
        tg_tensor_read(tg_tensor_constant(*state, source, &err), read, &err);
        assert_ok(&err);
        assert_close(copied, source, 0);
        assert_close(read, source, 0);
    }
}

static void long_tensors_convert_as_they_are_read(void **state) {
    uint64_t seed = 1;
    const tg_view source = random_view(*state, &seed, TG_VIEW(NULL, TG_BF16, 3, 9001));
    const tg_view read = random_view(*state, &seed, TG_VIEW(NULL, TG_F32, 3, 9001));
    assert_true(tg_tensor_read(tg_tensor_constant(*state, source, NULL), read, NULL));
    assert_close(read, source, 0);
}

static void only_mutable_tensors_are_written(void **state) {
    tg_error err = {0};
    const tg_view values = TG_VIEW(six, TG_F32, 3);
    tg_tensor *tensor = tg_tensor_mutable(*state, TG_VIEW(NULL, TG_I32, 3), &err);
    assert_values(tg_tensor_view(tensor, &err), 0, 0, 0, 0);
    assert_true(tg_tensor_write(tensor, values, &err));
    assert_values(tg_tensor_view(tensor, &err), 0, 1, 2, 3);
    assert_true(tg_tensor_write(tensor, tg_tensor_info(tensor), &err));
    assert_values(tg_tensor_view(tensor, &err), 0, 0, 0, 0);
    assert_false(tg_tensor_write(tensor, TG_VIEW(six, TG_F32, 4), &err));
    assert_error(&err, TG_ERROR_SHAPE, "the tensor is i32[3] but the view is f32[4]");
    assert_false(tg_tensor_write(tg_tensor_constant(*state, values, &err), values, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "constant");
}

static void a_borrowed_tensor_is_live_and_can_take_its_own_transpose(void **state) {
    tg_error err = {0};
    float memory[] = {0, 2, 3, 4};
    tg_view view = TG_VIEW(memory, TG_F32, 2, 2);
    tg_tensor *tensor = tg_tensor_borrow(*state, view, &err);
    memory[0] = 1;
    assert_true(tg_tensor_write(tensor, view, &err));
    view.strides[0] = 1;
    view.strides[1] = 2;
    assert_true(tg_tensor_write(tensor, view, &err));
    assert_values(tg_tensor_view(tensor, &err), 0, 1, 3, 2, 4);
    assert_null(tg_tensor_borrow(*state, view, &err));
    assert_error(&err, TG_ERROR_ARGUMENT, "not row-major");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_count_and_index),
        arena_test(bad_views_are_refused),
        arena_test(copies_follow_any_strides),
        arena_test(long_tensors_convert_as_they_are_read),
        arena_test(only_mutable_tensors_are_written),
        arena_test(a_borrowed_tensor_is_live_and_can_take_its_own_transpose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
