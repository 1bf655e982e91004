/* Where the windows of convolution and pooling lie along one axis. Both give -1 for nothing. */

FUNCTION int64_t element_met(ARGS const tgi_window_axis *axis, int64_t place, int64_t tap) {
    const int64_t at = place * axis->stride + tap * axis->dilation - axis->padding;
    return at >= 0 && at < axis->size ? at : -1;
}

FUNCTION int64_t place_meeting(ARGS const tgi_window_axis *axis, int64_t element, int64_t tap) {
    int64_t place = element + axis->padding - tap * axis->dilation;
    if (place < 0 || (axis->stride > 1 && split_off(&place, axis->stride)))
        return -1;
    return place < axis->places ? place : -1;
}
