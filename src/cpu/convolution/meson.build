core_sources += files('depthwise.c', 'epilogues.c', 'filters.c', 'forward.c', 'patches.c',
  'planes.c', 'weight_gradient.c', 'windows.c')
tier_sources += files('loops.c')
