/* Many maps in one launch. The host writes a function for each kind of chain, and CHAINS. */

#define CHAIN(kind)                                                                                \
    case kind:                                                                                     \
        return chain##kind(args.addresses + args.chains[own].first_address, index);

KERNEL(maps, tgi_maps_args) {
    int own = 0;
    for (int step = TGI_MAX_CHAINS / 2; step; step /= 2)
        own += blockIdx.x >= args.chains[own + step - 1].end ? step : 0;
    const int64_t block = blockIdx.x - (own ? args.chains[own - 1].end : 0);
    const int64_t index = block * TGI_GROUP_SIZE + threadIdx.x;
    if (index < args.chains[own].count)
        switch (args.chains[own].kind) { CHAINS }
}
