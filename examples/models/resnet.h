/* ResNets, as transformers and timm save them. */
#ifndef EXAMPLES_RESNET_H
#define EXAMPLES_RESNET_H

#include "common/config.h"

#include <tgraph/tgraph.h>

typedef struct resnet {
    tg_tree *weights;
    bool is_from_timm;
    config settings;
} resnet;

resnet resnet_load(tg_arena *arena, const char *folder, tg_error *err);

/* Logits [batch, classes] for normalised `images [batch, 3, height, width]`. */
tg_var resnet_classify(const resnet *model, tg_var images);

#endif
