core_sources += files('attention.c', 'layers.c')
