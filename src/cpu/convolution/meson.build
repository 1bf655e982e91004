core_sources += files('depthwise.c', 'epilogues.c', 'filters.c', 'forward.c', 'held_filters.c',
  'patches.c', 'planes.c', 'sweep.c', 'weight_gradient.c', 'windows.c')
tier_sources += files('loops.c')
