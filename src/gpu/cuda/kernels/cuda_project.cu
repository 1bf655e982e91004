/*
 * What all project kernels use. The host defines K, FORMAT, BITS (0 if dense), HAS_NORM,
 * IS_CONSTANT and the dtypes X and, if dense, WEIGHT. It also writes `extra_values`, `load_extras`
 * and `finish` from the step's formulas.
 */

/* Octet `index` of a row of x, times the norm's weight. It adds x's squares to `squares`. */
FUNCTION octet read_input(const tgi_project_args &args, int64_t row, int index, float &squares) {
    const TYPE(X) *from = (const TYPE(X) *)args.x + row * args.x_stride + 8 * index;
    octet x;
    if ((uint64_t)from % 16 == 0) {
        x = READ_OCTET(X)(from);
    } else {
        UNROLL
        for (int i = 0; i < 8; i++)
            x.at[i] = LOAD(X)(from[i]);
    }
    if (HAS_NORM) {
        const octet weight = read_octet_f32((const float *)args.norm + 8 * index);
        UNROLL
        for (int i = 0; i < 8; i++) {
            squares = fma(x.at[i], x.at[i], squares);
            x.at[i] *= weight.at[i];
        }
    }
    return x;
}

FUNCTION float norm_factor(const tgi_project_args &args, float squares) {
    return HAS_NORM ? rsqrtf(fma(squares, 1.0F / K, args.epsilon)) : 1;
}

/* The bits of the largest magnitude. NaN comes out on top. */
FUNCTION uint32_t peak_bits(const octet &x) {
    uint32_t peak = 0;
    UNROLL
    for (int i = 0; i < 8; i++)
        peak = max(peak, f32_bits(x.at[i]) & 0x7fffffff);
    return peak;
}

struct warp_work {
    int lane, g, t;
    int projection;
    int column; /* the tile's first */
    bool is_live;
};

/* A tile is 16 rows of weights: 16 columns of one product, or the same 8 of two. */
FUNCTION warp_work find_work(const tgi_project_args &args, int tile) {
    warp_work work;
    work.lane = threadIdx.x % TGI_WARP;
    work.g = work.lane / 4;
    work.t = work.lane % 4;
    work.projection = 0;
    int first_tile = 0;
    UNROLL
    for (int i = 0; i < PROJECTIONS - 1; i++) {
        if (tile >= args.projections[i].end) {
            work.projection = i + 1;
            first_tile = args.projections[i].end;
        }
    }
    const tgi_projection_args &projection = args.projections[work.projection];
    work.is_live = tile < projection.end;
    work.column = (tile - first_tile) * (projection.product_count == 2 ? 8 : TGI_TILE);
    return work;
}

/* The weight of a row of the tile, and that row's number in it. Rows past its end are its last. */
FUNCTION const char *find_row(const tgi_project_args &args, const warp_work &work, int &row) {
    const tgi_projection_args &projection = args.projections[work.projection];
    const bool is_paired = projection.product_count == 2;
    const tgi_address weight = projection.weights[is_paired ? row / 8 : 0];
    row = min(work.column + (is_paired ? row % 8 : row), projection.n - 1);
    return (const char *)weight;
}
