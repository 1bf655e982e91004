core_sources += files('choose.c', 'driver.c', 'lookup.c', 'matmul.c', 'packed.c', 'project.c')
tier_sources += files('activations.c', 'float_tiles.c', 'integer_tiles.c', 'pack.c')
