core_sources += files('depthwise.c', 'epilogues.c', 'filters.c', 'patches.c', 'windows.c')
tier_sources += files('loops.c')
